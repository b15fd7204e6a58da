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

constexpr unsigned kRemoteAccess = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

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

// Only the window benchmarks bind, and a device without windows may refuse the flag.
unsigned region_access(ibv_context* context) {
  ibv_device_attr device{};
  check(ibv_query_device(context, &device), "ibv_query_device");
  return IBV_ACCESS_LOCAL_WRITE | kRemoteAccess | (device.max_mw > 0 ? IBV_ACCESS_MW_BIND : 0);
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
      half_(whole_pages(options.sizes.back())),
      buffer_(zeroed_pages(2 * half_), std::free),
      context_(open_device(device), ibv_close_device),
      pd_(checked(ibv_alloc_pd(context_.get()), "ibv_alloc_pd"), ibv_dealloc_pd),
      region_(checked(ibv_reg_mr(pd(), source(), 2 * half_, region_access(context_.get())), "ibv_reg_mr"),
              ibv_dereg_mr),
      send_cq_(create_cq(context_.get(), options.qps * options.tx_depth), ibv_destroy_cq),
      receive_cq_(create_cq(context_.get(), options.verb == Verb::kSend ? options.qps * options.rx_depth : 1),
                  ibv_destroy_cq) {
  ibv_device_attr limits{};
  ibv_port_attr port{};
  check(ibv_query_device(context_.get(), &limits), "ibv_query_device");
  check(ibv_query_port(context_.get(), options.port, &port), "ibv_query_port");
  choose_gid(port);
  address_.psn = std::random_device()() & 0xFFFFFF;
  address_.lid = port.lid;
  address_.mtu = options.mtu != 0 ? std::countr_zero(options.mtu) - 7 : port.active_mtu;
  address_.reads = options.outstanding_reads != 0
                       ? options.outstanding_reads
                       : std::min({limits.max_qp_rd_atom, limits.max_qp_init_rd_atom, int{UINT8_MAX}});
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
  const uint32_t receives = options_.verb == Verb::kSend ? options_.rx_depth : 0;
  ibv_qp_init_attr wanted{};
  wanted.send_cq = send_cq_.get();
  wanted.recv_cq = receive_cq_.get();
  wanted.cap = {options_.tx_depth, std::max(receives, 1U), 1, 1, options_.inline_size};
  wanted.qp_type = IBV_QPT_RC;
  qps_.emplace_back(checked(ibv_create_qp(pd(), &wanted), "ibv_create_qp"), ibv_destroy_qp);
  address_.qpns.push_back(qps_.back()->qp_num);

  ibv_qp_attr init{};
  init.qp_state = IBV_QPS_INIT;
  init.port_num = options_.port;
  init.qp_access_flags = kRemoteAccess;
  check(ibv_modify_qp(qps_.back().get(), &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
        "moving a QP to INIT");
  for (uint32_t i = 0; i < receives; i++) post_receive(qps_.size() - 1);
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
  for (uint32_t i = 0; i < qps_.size(); i++) {
    path.dest_qp_num = peer.qpns.at(i);
    path.qp_state = IBV_QPS_RTR;
    check(ibv_modify_qp(qp(i), &path,
                        IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
          "moving a QP to RTR");
    path.qp_state = IBV_QPS_RTS;
    check(ibv_modify_qp(qp(i), &path,
                        IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                            IBV_QP_MAX_QP_RD_ATOMIC),
          "moving a QP to RTS");
  }
}

ibv_send_wr Endpoint::request(uint32_t size, ibv_sge& sge) const {
  const bool read = options_.verb == Verb::kRead;
  sge = {read ? address_.target : address_.source, size, region_->lkey};
  ibv_send_wr wr{};
  wr.sg_list = &sge;
  wr.num_sge = 1;
  wr.opcode = read ? IBV_WR_RDMA_READ : options_.verb == Verb::kWrite ? IBV_WR_RDMA_WRITE : IBV_WR_SEND;
  wr.send_flags = !read && size <= options_.inline_size ? IBV_SEND_INLINE : 0;
  wr.wr.rdma = {read ? peer_.source : peer_.target, peer_.rkey};
  return wr;
}

void Endpoint::post(uint32_t qp, ibv_send_wr& list) const {
  ibv_send_wr* bad = nullptr;
  check(ibv_post_send(qps_[qp].get(), &list, &bad), "ibv_post_send");
}

void Endpoint::post_receive(uint32_t qp) const {
  ibv_sge sge{address_.target, options_.sizes.back(), region_->lkey};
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
