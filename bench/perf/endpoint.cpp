#include "bench/perf/endpoint.h"

#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <random>
#include <system_error>

namespace roced::perf {
namespace {

constexpr uint32_t kQkey = 0x11111111;

// The attributes that each transition takes, beside the state.
struct TransportRules {
  ibv_qp_type type;
  int to_init, to_rtr, to_rts;
};

TransportRules rules_of(Transport transport) {
  constexpr int kPort = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  constexpr int kPath = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  if (transport == Transport::kUd) return {IBV_QPT_UD, kPort | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN};
  if (transport == Transport::kUc) return {IBV_QPT_UC, kPort | IBV_QP_ACCESS_FLAGS, kPath, IBV_QP_SQ_PSN};
  return {IBV_QPT_RC, kPort | IBV_QP_ACCESS_FLAGS, kPath | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
          IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC};
}

unsigned remote_access(const Options& options) {
  if (options.atomic()) return IBV_ACCESS_REMOTE_ATOMIC;
  return IBV_ACCESS_REMOTE_WRITE | (options.transport == Transport::kRc ? IBV_ACCESS_REMOTE_READ : 0);
}

class DeviceList {
 public:
  DeviceList() : list_(ibv_get_device_list(&count_), ibv_free_device_list) {}

  ibv_device* at(int index) const { return list_.get()[index % count_]; }
  int find(const std::string& name) const {
    for (int index = 0; index < count_; index++) {
      if (name.empty() || name == ibv_get_device_name(at(index))) return index;
    }
    throw std::runtime_error(name.empty() ? "there is no RDMA device; try roce run --private -- roce-perf ..."
                                          : "there is no device called " + name);
  }

 private:
  int count_ = 0;
  std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list_;
};

ibv_context* open_device(const std::string& name) {
  const DeviceList devices;
  return checked(ibv_open_device(devices.at(devices.find(name))), "ibv_open_device");
}

size_t whole_pages(size_t bytes) {
  const size_t page = sysconf(_SC_PAGESIZE);
  return (bytes + page - 1) / page * page;
}

uint8_t* zeroed_pages(size_t bytes) {
  void* memory = checked(std::aligned_alloc(whole_pages(1), bytes), "allocating the buffer");
  return static_cast<uint8_t*>(std::memset(memory, 0, bytes));
}

ibv_device_attr limits_of(ibv_context* context) {
  ibv_device_attr limits{};
  check(ibv_query_device(context, &limits), "ibv_query_device");
  return limits;
}

// Only the window benchmarks bind, and a device without windows may refuse the flag.
unsigned region_access(const Options& options, const ibv_device_attr& limits) {
  return IBV_ACCESS_LOCAL_WRITE | remote_access(options) | (limits.max_mw > 0 ? IBV_ACCESS_MW_BIND : 0);
}

uint32_t depth_that_fits(uint32_t wanted, uint32_t qps, const ibv_device_attr& limits) {
  return std::clamp(static_cast<uint32_t>(limits.max_cqe) / qps, 1U, wanted);
}

ibv_cq* create_cq(ibv_context* context, uint32_t entries) {
  return checked(ibv_create_cq(context, static_cast<int>(entries), nullptr, nullptr, 0), "ibv_create_cq");
}

}  // namespace

void check(int error, const char* what) {
  if (error != 0) throw std::system_error(error, std::generic_category(), what);
}

std::string Endpoint::device_after(const std::string& name) {
  const DeviceList devices;
  return ibv_get_device_name(devices.at(devices.find(name) + 1));
}

Endpoint::Endpoint(const Options& options, const std::string& device)
    : options_(options),
      headroom_(options.transport == Transport::kUd ? sizeof(ibv_grh) : 0),
      half_(whole_pages(size_t{options.sizes.back()} + headroom_)),
      buffer_(zeroed_pages(2 * half_), std::free),
      context_(open_device(device), ibv_close_device),
      limits_(limits_of(context_.get())),
      tx_depth_(depth_that_fits(options.tx_depth, options.qps, limits_)),
      rx_depth_(options.verb == Verb::kSend ? depth_that_fits(options.rx_depth, options.qps, limits_) : 0),
      pd_(checked(ibv_alloc_pd(context_.get()), "ibv_alloc_pd"), ibv_dealloc_pd),
      region_(checked(ibv_reg_mr(pd(), source(), 2 * half_, region_access(options, limits_)), "ibv_reg_mr"),
              ibv_dereg_mr),
      send_cq_(create_cq(context_.get(), options.qps * tx_depth_), ibv_destroy_cq),
      receive_cq_(create_cq(context_.get(), std::max(options.qps * rx_depth_, 1U)), ibv_destroy_cq) {
  if (options.post_list > tx_depth_) throw std::runtime_error("the device has no CQ for that many QPs with that -l");
  ibv_port_attr port{};
  check(ibv_query_port(context_.get(), options.port, &port), "ibv_query_port");
  choose_gid(port);
  address_.psn = std::random_device()() & 0xFFFFFF;
  address_.lid = port.lid;
  address_.mtu = options.mtu != 0 ? std::countr_zero(options.mtu) - 7 : port.active_mtu;
  address_.reads = options.outstanding_reads != 0
                       ? options.outstanding_reads
                       : std::min({limits_.max_qp_rd_atom, limits_.max_qp_init_rd_atom, int{UINT8_MAX}});
  address_.rkey = region_->rkey;
  address_.source = reinterpret_cast<uint64_t>(source());
  address_.target = reinterpret_cast<uint64_t>(target());
  for (uint32_t i = 0; i < options.qps; i++) create_qp();
}

void Endpoint::choose_gid(const ibv_port_attr& port) {
  ethernet_ = port.link_layer == IBV_LINK_LAYER_ETHERNET;
  gid_index_ = options_.gid_index.value_or(0);
  for (int index = 0; ethernet_ && !options_.gid_index && index < port.gid_tbl_len; index++) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(context_.get(), options_.port, index, &entry, 0) != 0) continue;
    const auto address = std::bit_cast<in6_addr>(entry.gid);
    if (entry.gid_type != IBV_GID_TYPE_ROCE_V2 || !IN6_IS_ADDR_V4MAPPED(&address)) continue;
    gid_index_ = index;
    break;
  }
  ibv_gid gid{};
  if (ibv_query_gid(context_.get(), options_.port, static_cast<int>(gid_index_), &gid) != 0)
    check(errno, "ibv_query_gid");
  std::ranges::copy(gid.raw, address_.gid.begin());
}

void Endpoint::create_qp() {
  const TransportRules rules = rules_of(options_.transport);
  ibv_qp_init_attr wanted{};
  wanted.send_cq = send_cq_.get();
  wanted.recv_cq = receive_cq_.get();
  wanted.cap = {tx_depth_, std::max(rx_depth_, 1U), 1, 1, options_.inline_size};
  wanted.qp_type = rules.type;
  qps_.emplace_back(checked(ibv_create_qp(pd(), &wanted), "ibv_create_qp"), ibv_destroy_qp);
  address_.qpns.push_back(qps_.back()->qp_num);

  ibv_qp_attr init{};
  init.qp_state = IBV_QPS_INIT;
  init.port_num = options_.port;
  init.qp_access_flags = remote_access(options_);
  init.qkey = kQkey;
  check(ibv_modify_qp(qps_.back().get(), &init, IBV_QP_STATE | rules.to_init), "moving a QP to INIT");
  for (uint32_t i = 0; i < rx_depth_; i++) post_receive(qps_.size() - 1);
}

void Endpoint::connect(const Address& peer) {
  peer_ = peer;
  ibv_qp_attr path{};
  path.path_mtu = static_cast<ibv_mtu>(std::min(address_.mtu, peer.mtu));
  path.rq_psn = peer.psn;
  path.sq_psn = address_.psn;
  path.max_dest_rd_atomic = path.max_rd_atomic = std::min(address_.reads, peer.reads);
  path.min_rnr_timer = 12;
  path.timeout = options_.timeout;
  path.retry_cnt = path.rnr_retry = 7;
  path.ah_attr.port_num = options_.port;
  path.ah_attr.dlid = peer.lid;
  path.ah_attr.is_global = ethernet_ || options_.gid_index ? 1 : 0;
  path.ah_attr.grh = {std::bit_cast<ibv_gid>(peer.gid), 0, static_cast<uint8_t>(gid_index_), 64, 0};
  if (options_.transport == Transport::kUd) ah_.reset(checked(ibv_create_ah(pd(), &path.ah_attr), "ibv_create_ah"));
  const TransportRules rules = rules_of(options_.transport);
  for (uint32_t i = 0; i < qps_.size(); i++) {
    path.dest_qp_num = peer.qpns.at(i);
    path.qp_state = IBV_QPS_RTR;
    check(ibv_modify_qp(qp(i), &path, IBV_QP_STATE | rules.to_rtr), "moving a QP to RTR");
    path.qp_state = IBV_QPS_RTS;
    check(ibv_modify_qp(qp(i), &path, IBV_QP_STATE | rules.to_rts), "moving a QP to RTS");
  }
}

ibv_send_wr Endpoint::request(uint32_t size, ibv_sge& sge) const {
  sge = {options_.fetches() ? address_.target : address_.source, size, region_->lkey};
  ibv_send_wr wr{};
  wr.sg_list = &sge;
  wr.num_sge = 1;
  wr.send_flags = !options_.fetches() && size <= options_.inline_size ? IBV_SEND_INLINE : 0;
  switch (options_.verb) {
    case Verb::kWrite:
      wr.opcode = IBV_WR_RDMA_WRITE;
      wr.wr.rdma = {peer_.target, peer_.rkey};
      break;
    case Verb::kRead:
      wr.opcode = IBV_WR_RDMA_READ;
      wr.wr.rdma = {peer_.source, peer_.rkey};
      break;
    case Verb::kSend:
      wr.opcode = IBV_WR_SEND;
      wr.wr.ud = {ah_.get(), peer_.qpns.front(), kQkey};
      break;
    case Verb::kFetchAdd:
      wr.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
      wr.wr.atomic = {peer_.source, 1, 0, peer_.rkey};
      break;
    case Verb::kCompareSwap:  // of 0 for 0, so that every one swaps
      wr.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
      wr.wr.atomic = {peer_.source, 0, 0, peer_.rkey};
      break;
  }
  return wr;
}

void Endpoint::post(uint32_t qp, ibv_send_wr& list) const {
  ibv_send_wr* bad = nullptr;
  check(ibv_post_send(qps_[qp].get(), &list, &bad), "ibv_post_send");
}

void Endpoint::post_receive(uint32_t qp) const {
  ibv_sge sge{address_.target, options_.sizes.back() + headroom_, region_->lkey};
  ibv_recv_wr wr{qp, nullptr, &sge, 1};
  ibv_recv_wr* bad = nullptr;
  check(ibv_post_recv(qps_[qp].get(), &wr, &bad), "ibv_post_recv");
}

std::span<const ibv_wc> Endpoint::poll(ibv_cq* cq) {
  const int count = ibv_poll_cq(cq, static_cast<int>(completions_.size()), completions_.data());
  if (count < 0) check(EIO, "ibv_poll_cq");
  const std::span<const ibv_wc> done(completions_.data(), count);
  for (const ibv_wc& wc : done) {
    if (wc.status != IBV_WC_SUCCESS)
      throw std::runtime_error(std::string("work failed: ") + ibv_wc_status_str(wc.status));
  }
  return done;
}

}  // namespace roced::perf
