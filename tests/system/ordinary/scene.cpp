#include "tests/system/ordinary/scene.h"

#include <fcntl.h>

#include <algorithm>
#include <utility>

namespace roced::ordinary {
namespace {

ibv_sge sge_of(const Range& range) {
  return {address_of(range.bytes.data()), static_cast<uint32_t>(range.size()), range.lkey};
}

Kind prepare(Kind kind) {
  if (kind == kThreaded) start_idle_thread();
  return kind;
}

}  // namespace

End::End() {
  ibv_device** list = ibv_get_device_list(nullptr);
  NEED(list != nullptr);
  ibv_device** device = list;
  while (*device != nullptr && settings().device != ibv_get_device_name(*device)) device++;
  NEED(*device != nullptr);
  NEED((context = ibv_open_device(*device)) != nullptr);
  ibv_free_device_list(list);
  NEED((pd = ibv_alloc_pd(context)) != nullptr);
  ibv_qp_init_attr wanted{};
  NEED((wanted.send_cq = ibv_create_cq(context, kQueueDepth, nullptr, nullptr, 0)) != nullptr);
  NEED((wanted.recv_cq = ibv_create_cq(context, kQueueDepth, nullptr, nullptr, 0)) != nullptr);
  wanted.cap = {kQueueDepth, kQueueDepth, 1, 3, 64};
  wanted.qp_type = IBV_QPT_RC;
  NEED((qp = ibv_create_qp(pd, &wanted)) != nullptr);
}

void End::connect(uint32_t peer_qp) const {
  ibv_qp_attr to{};
  to.port_num = to.ah_attr.port_num = to.ah_attr.is_global = 1;
  to.qp_access_flags = kRemoteAccess;
  to.path_mtu = IBV_MTU_1024;
  to.dest_qp_num = peer_qp;
  to.max_rd_atomic = to.max_dest_rd_atomic = 4;
  to.min_rnr_timer = 12;
  to.timeout = 18;
  to.retry_cnt = to.rnr_retry = 7;
  to.ah_attr.grh.sgid_index = settings().gid_index;
  to.ah_attr.grh.hop_limit = 64;
  // Each connection starts far from the last, whose frames may still be on their way.
  to.rq_psn = to.sq_psn = first_psn_ = (first_psn_ + 0x10000) & 0xFFFFFF;
  NEED(ibv_query_gid(context, 1, settings().gid_index, &to.ah_attr.grh.dgid) == 0);
  const auto step = [&](ibv_qp_state state, int mask) {
    to.qp_state = state;
    NEED(ibv_modify_qp(qp, &to, mask | IBV_QP_STATE) == 0);
  };
  step(IBV_QPS_RESET, 0);
  for (ibv_wc flushed{}; ibv_poll_cq(qp->send_cq, 1, &flushed) > 0 || ibv_poll_cq(qp->recv_cq, 1, &flushed) > 0;) {
  }
  step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  step(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                        IBV_QP_MIN_RNR_TIMER);
  step(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

void End::close() const {
  ibv_cq *sends = qp->send_cq, *receives = qp->recv_cq;
  NEED(ibv_destroy_qp(qp) == 0 && ibv_destroy_cq(sends) == 0 && ibv_destroy_cq(receives) == 0);
  NEED(ibv_dealloc_pd(pd) == 0 && ibv_close_device(context) == 0);
}

Region End::enroll(Bytes bytes, unsigned access) const {
  ibv_mr* mr = nullptr;
  NEED((mr = ibv_reg_mr(pd, bytes.data(), bytes.size(), access)) != nullptr);
  return {{bytes, mr->lkey, mr->rkey}, mr};
}

void End::post(ibv_wr_opcode opcode, const Range& local, const Range& remote, unsigned flags) const {
  ibv_sge sge = sge_of(local);
  ibv_send_wr wr{}, *bad = nullptr;
  wr.opcode = opcode;
  wr.send_flags = flags;
  wr.sg_list = &sge;
  wr.num_sge = local.bytes.empty() ? 0 : 1;
  if (opcode == kFetchAdd) {
    wr.wr.atomic = {address_of(remote.bytes.data()), 1, 0, remote.rkey};
  } else {
    wr.wr.rdma = {address_of(remote.bytes.data()), remote.rkey};
  }
  NEED(ibv_post_send(qp, &wr, &bad) == 0);
}

void End::receive(const std::vector<Range>& buffers) const {
  std::vector<ibv_sge> list(buffers.size());
  std::ranges::transform(buffers, list.begin(), sge_of);
  ibv_recv_wr wr{0, nullptr, list.data(), static_cast<int>(list.size())}, *bad = nullptr;
  NEED(ibv_post_recv(qp, &wr, &bad) == 0);
}

ibv_wc_status End::wait(ibv_cq* cq) {
  ibv_wc wc{};
  const double began = seconds_now();
  while (ibv_poll_cq(cq, 1, &wc) != 1) {
    const double waited = seconds_now() - began;
    NEED(waited < 20);
    if (waited > 50e-6) usleep(20);
  }
  return wc.status;
}

Scene::Scene(const Run& run) : kind(prepare(run.kind)), scratch(peer.enroll(private_pages(2 * kSize, 0))) {
  reconnect();
}

Bytes Scene::allocate(uint8_t value) {
  if (kind == kMalloc) return fill({static_cast<uint8_t*>(std::malloc(1000)), 1000}, value);
  if ((kind & kShared) == 0) return private_pages(kSize, value);
  const size_t offset = kind == kShmFile ? shm_bytes_ : 0;
  shm_bytes_ += kSize;
  if (kind != kSharedAnon) {
    file = kind == kMemfd ? memfd_create("buffer", 0) : open(shm_path().c_str(), O_RDWR | O_CREAT, 0600);
    NEED(file >= 0 && ftruncate(file, offset + kSize) == 0);
  }
  const Bytes bytes = unused_range(kSize);
  const int flags = MAP_SHARED | MAP_FIXED_NOREPLACE | (kind == kSharedAnon ? MAP_ANONYMOUS : 0);
  NEED(mmap(bytes.data(), kSize, kReadWrite, flags, file, offset) == bytes.data());
  if (kind == kShmFile) close(std::exchange(file, -1));
  return fill(bytes, value);
}

Region Scene::enroll(Bytes bytes) {
  const Region region = own.enroll(bytes);
  if (kind == kThreadAfter && !std::exchange(has_thread_, true)) start_idle_thread();
  if (kind == kForkAfter) NEED(holds_in_child([] {}));
  return region;
}

void Scene::reconnect() const {
  own.connect(peer.qp->qp_num);
  peer.connect(own.qp->qp_num);
}

ibv_wc_status Scene::recover(ibv_wc_status status) const {
  if (status != kOk) reconnect();
  return status;
}

ibv_wc_status Scene::peer_runs(ibv_wr_opcode opcode, const Range& remote) const {
  return recover(peer.run(opcode, scratch.first(remote.size()), remote));
}

ibv_wc_status Scene::peer_writes(const Range& remote, uint8_t value) const {
  fill(peer_bytes(remote.size()), value);
  return peer_runs(kWrite, remote);
}

ibv_wc_status Scene::sends(const Range& source) const {
  peer.receive({scratch});
  const ibv_wc_status status = own.run(kSend, source);
  if (status == kOk) NEED(peer.received() == kOk);
  return recover(status);
}

ibv_wc_status Scene::receives(const Range& sink) const {
  own.receive({sink});
  peer.post(kSend, scratch.first(sink.size()));
  const ibv_wc_status status = own.received();
  if (status == kOk) NEED(peer.sent() == kOk);
  return recover(status);
}

ibv_wc_status Scene::reads_into(const Range& sink) const { return recover(own.run(kRead, sink, scratch)); }

bool Scene::write_lands(const Range& range, uint8_t value) const {
  return WANT(peer_writes(range, value) == kOk) && all_are(range.bytes, value);
}

bool Scene::read_gives(const Range& range, uint8_t value) const {
  const Bytes copy = fill(peer_bytes(range.size()), ~value);
  return WANT(peer_runs(kRead, range) == kOk) && all_are(copy, value);
}

bool Scene::works(const Range& range, uint8_t last) const {
  for (const Range& part : {range.first(std::min<size_t>(range.size(), 200)), range}) {
    const Bytes theirs = peer_bytes(part.size());
    if (!WANT(write_lands(part, 0xA1))) return false;
    fill(part.bytes, 0xA2);
    if (!WANT(read_gives(part, 0xA2))) return false;
    fill(part.bytes, 0xA3);
    if (!WANT(sends(part) == kOk && all_are(theirs, 0xA3))) return false;
    fill(theirs, 0xA4);
    if (!WANT(receives(part) == kOk && all_are(part.bytes, 0xA4))) return false;
    fill(theirs, last);
    if (!WANT(reads_into(part) == kOk && all_are(part.bytes, last))) return false;
  }
  return true;
}

}  // namespace roced::ordinary
