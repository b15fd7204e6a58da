#include "tests/support/verbs.h"

#include <fcntl.h>

#include <system_error>

namespace roced::test {
namespace {

// Throws instead of using REQUIRE, so that threads and children can use this layer too.
void must(bool succeeded, const char* what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), what);
}

template <class Object>
Object* must(Object* object, const char* what) {
  must(object != nullptr, what);
  return object;
}

ibv_context* open_device(int number) {
  int count = 0;
  ibv_device** list = must(ibv_get_device_list(&count), "ibv_get_device_list");
  ibv_context* context = number < count ? ibv_open_device(list[number]) : nullptr;
  ibv_free_device_list(list);
  return must(context, "ibv_open_device");
}

}  // namespace

Buffer Buffer::fill(uint32_t salt) const {
  std::ranges::copy(pattern(bytes.size(), salt), bytes.begin());
  return *this;
}

Qp::Qp(ibv_pd* pd, ibv_comp_channel* channel) {
  ibv_qp_init_attr_ex wanted{};
  wanted.send_cq = must(ibv_create_cq(pd->context, 256, nullptr, nullptr, 0), "ibv_create_cq");
  wanted.recv_cq = must(ibv_create_cq(pd->context, 256, this, channel, 0), "ibv_create_cq");
  wanted.cap = {256, 256, 8, 8, 512};
  wanted.qp_type = IBV_QPT_RC;
  wanted.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  wanted.pd = pd;
  wanted.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_BIND_MW;
  qp = must(ibv_create_qp_ex(pd->context, &wanted), "ibv_create_qp_ex");
}

int Qp::move_to(ibv_qp_state state) const {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  return ibv_modify_qp(qp, &attributes, IBV_QP_STATE);
}

void Qp::connect(const Qp& peer, const Path& path) const {
  must(move_to(IBV_QPS_RESET) == 0, "RESET");
  ibv_qp_attr to{};
  to.port_num = to.ah_attr.port_num = to.ah_attr.is_global = 1;
  to.qp_access_flags = kRemote;
  to.path_mtu = path.mtu;
  to.dest_qp_num = peer.qp->qp_num;
  to.rq_psn = to.sq_psn = path.psn;
  to.max_rd_atomic = to.max_dest_rd_atomic = 16;
  to.min_rnr_timer = 12;
  to.timeout = path.timeout;
  to.retry_cnt = path.retries;
  to.rnr_retry = path.rnr_retries;
  must(ibv_query_gid(peer.qp->context, 1, 0, &to.ah_attr.grh.dgid) == 0, "ibv_query_gid");
  const auto step = [&](ibv_qp_state state, int mask) {
    to.qp_state = state;
    must(ibv_modify_qp(qp, &to, mask | IBV_QP_STATE) == 0, "ibv_modify_qp");
  };
  step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  step(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                        IBV_QP_MIN_RNR_TIMER);
  step(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

void connect(const Qp& a, const Qp& b, const Path& path) {
  a.connect(b, path);
  b.connect(a, path);
}

ibv_qp_state Qp::state() const {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr created{};
  must(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &created) == 0, "ibv_query_qp");
  return attributes.qp_state;
}

int Qp::post(ibv_send_wr wr, std::vector<ibv_sge> local) const {
  wr.sg_list = local.data();
  wr.num_sge = static_cast<int>(local.size());
  wr.send_flags |= IBV_SEND_SIGNALED;
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(qp, &wr, &bad);
}

int Qp::post(ibv_wr_opcode opcode, const std::vector<ibv_sge>& local, const ibv_sge& remote, unsigned flags) const {
  ibv_send_wr wr{};
  wr.opcode = opcode;
  wr.send_flags = flags;
  wr.imm_data = opcode == IBV_WR_LOCAL_INV || opcode == IBV_WR_SEND_WITH_INV ? remote.lkey : 0x11223344;
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    wr.wr.atomic = {remote.addr, 1, 0, remote.lkey};
  } else {
    wr.wr.rdma = {remote.addr, remote.lkey};
  }
  return post(wr, local);
}

void Qp::receive(std::vector<ibv_sge> buffers) const {
  ibv_recv_wr wr{0, nullptr, buffers.data(), static_cast<int>(buffers.size())};
  ibv_recv_wr* bad = nullptr;
  must(ibv_post_recv(qp, &wr, &bad) == 0, "ibv_post_recv");
}

ibv_wc Qp::wait(ibv_cq* cq) {
  ibv_wc wc{};
  int count = 0;
  must(eventually([&] { return (count = ibv_poll_cq(cq, 1, &wc)) != 0; }) && count == 1, "waiting for a completion");
  return wc;
}

bool Qp::quiet() const {
  state();  // a round trip through the worker, so that it has had its chance
  ibv_wc wc{};
  return ibv_poll_cq(qp->send_cq, 1, &wc) == 0 && ibv_poll_cq(qp->recv_cq, 1, &wc) == 0;
}

ibv_wc_status Qp::run(ibv_wr_opcode opcode, const std::vector<ibv_sge>& local, const ibv_sge& remote) const {
  must(post(opcode, local, remote) == 0, "ibv_post_send");
  return sent().status;
}

ibv_wc_status Qp::bind(ibv_mw* window, const ibv_mw_bind_info& info, std::optional<uint32_t> key) const {
  if (window->type == IBV_MW_TYPE_1) {
    ibv_mw_bind bind{0, IBV_SEND_SIGNALED, info};
    must(ibv_bind_mw(qp, window, &bind) == 0, "ibv_bind_mw");
  } else {
    ibv_send_wr wr{};
    wr.opcode = IBV_WR_BIND_MW;
    wr.bind_mw = {window, key.value_or(ibv_inc_rkey(window->rkey)), info};
    must(post(wr) == 0, "posting a bind");
  }
  const ibv_wc wc = sent();
  must(wc.opcode == IBV_WC_BIND_MW, "the opcode of a bind's completion");
  return wc.status;
}

ibv_wc_status Qp::fast_register(ibv_mr* region, const std::vector<ibv_sge>& list, unsigned access, uint64_t iova,
                                std::optional<uint32_t> key) const {
  const roced_mapping mapping{list.data(), static_cast<uint32_t>(list.size()), nullptr, iova, access};
  must(roced_post_fast_register(qp, region, key.value_or(ibv_inc_rkey(region->rkey)), &mapping, 0, IBV_SEND_SIGNALED) ==
           0,
       "roced_post_fast_register");
  const ibv_wc wc = sent();
  must(wc.opcode == ROCED_WC_FAST_REGISTER, "the opcode of a fast registration's completion");
  return wc.status;
}

Device::Device(int number) : context(open_device(number)), pd(must(ibv_alloc_pd(context), "ibv_alloc_pd")) {
  fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
}

Device::~Device() { ibv_close_device(context); }

Buffer Device::buffer(size_t bytes, unsigned access, ibv_pd* in) {
  uint8_t* memory = memory_.emplace_back(ipc::Mapping::anonymous(bytes)).data();
  return {{memory, bytes}, must(ibv_reg_mr(in != nullptr ? in : pd, memory, bytes, access), "ibv_reg_mr")};
}

Buffer Device::adopt(void* memory, size_t bytes, unsigned access) const {
  return {{static_cast<uint8_t*>(memory), bytes}, must(ibv_reg_mr(pd, memory, bytes, access), "ibv_reg_mr")};
}

ibv_mw* Device::window(ibv_mw_type type, ibv_pd* in) const {
  return must(ibv_alloc_mw(in != nullptr ? in : pd, type), "ibv_alloc_mw");
}

ibv_mr* Device::fast_region(uint32_t segments, ibv_pd* in) const {
  return must(roced_alloc_mr(in != nullptr ? in : pd, segments), "roced_alloc_mr");
}

std::vector<int> Device::events() const {
  std::vector<int> types;
  for (ibv_async_event event{}; ibv_get_async_event(context, &event) == 0; ibv_ack_async_event(&event)) {
    types.push_back(event.event_type);
  }
  return types;
}

ibv_wc_status Link::probe(const ibv_sge& range, ibv_wr_opcode opcode, ibv_pd* pd) {
  const Qp &from = initiator.add_qp(), &to = target.add_qp(pd);
  connect(from, to);
  const ibv_wc_status status = from.run(opcode, {local.sge(0, range.length)}, range);
  must(ibv_destroy_qp(from.qp) == 0 && ibv_destroy_qp(to.qp) == 0, "ibv_destroy_qp");
  return status;
}

void Link::check_access_error(ibv_wr_opcode opcode, const ibv_sge& range) {
  CHECK(a.run(opcode, {local.sge(0, range.length)}, range) == IBV_WC_REM_ACCESS_ERR);
  CHECK(a.state() == IBV_QPS_ERR);
  CHECK(b.state() == IBV_QPS_ERR);
  CHECK(target.events() == std::vector<int>{IBV_EVENT_QP_ACCESS_ERR});
  CHECK(initiator.events().empty());
}

void Link::check_failed_on_target(ibv_wc_status status) const {
  CHECK(status == IBV_WC_MW_BIND_ERR);
  CHECK(b.state() == IBV_QPS_ERR);
  CHECK(a.state() == IBV_QPS_RTS);
  CHECK(target.events().empty());
}

void Link::check_remote_invalidate_fails(uint32_t key) {
  connect(a, b, {.timeout = 10});
  b.receive();
  CHECK(a.run(IBV_WR_SEND_WITH_INV, {}, {0, 0, key}) == IBV_WC_RETRY_EXC_ERR);
  CHECK(b.received().status == IBV_WC_LOC_ACCESS_ERR);
  CHECK(a.state() == IBV_QPS_ERR);
  CHECK(b.state() == IBV_QPS_ERR);
  CHECK(target.events().empty());
}

}  // namespace roced::test
