// The ibv_wr_* calls. They cannot fail one by one: the first error is kept for ibv_wr_complete, which then posts
// nothing.
#include "lib/objects/send_work.h"

namespace roced::lib {
namespace {

using ipc::Op;

// Runs step(wqe), which returns an errno or nothing, on the request being built.
template <class Step>
void edit(ibv_qp_ex* handle, Step step) {
  Qp& qp = Qp::of(handle);
  if (qp.building_error != 0) return;
  if (qp.building == nullptr) {
    qp.building_error = EINVAL;
  } else if constexpr (std::is_void_v<decltype(step(*qp.building))>) {
    step(*qp.building);
  } else {
    qp.building_error = step(*qp.building);
  }
}

void begin(ibv_qp_ex* handle, Op op, uint32_t key = 0, uint64_t address = 0, uint32_t immediate = 0) {
  Qp& qp = Qp::of(handle);
  if (qp.building_error != 0) return;
  qp.building = stage_send(qp, op, qp.wr_id, qp.wr_flags);
  if (qp.building == nullptr) qp.building_error = ENOMEM;
  edit(handle, [&](ipc::SendWqe& wqe) {
    set_remote(wqe, key, address);
    wqe.immediate = immediate;
    wqe.datagram.address_handle = 0;  // so that a request that is given no address, or no XRC SRQ, fails
  });
}

void begin_atomic(ibv_qp_ex* qp, Op op, uint32_t rkey, uint64_t address, ipc::AtomicOperands operands) {
  begin(qp, op, rkey, address);
  edit(qp, [&](ipc::SendWqe& wqe) { wqe.atomic = operands; });
}

// The level is 0 for a range, and 1 for the whole region, when the length does not count.
void flush(ibv_qp_ex* qp, uint32_t rkey, uint64_t address, size_t length, uint8_t types, uint8_t level) {
  begin(qp, Op::kFlush, rkey, address);
  edit(qp, [&](ipc::SendWqe& wqe) {
    wqe.flush = {0, static_cast<uint32_t>(length), static_cast<uint32_t>(types | level << 4)};
    return types == 0 || types > 3 || level > 1 || (level == 0 && length > UINT32_MAX) ? EINVAL : 0;
  });
}

void set_sge_list(ibv_qp_ex* qp, size_t count, const ibv_sge* list) {
  edit(qp, [&](ipc::SendWqe& wqe) { return set_buffers(Qp::of(qp), wqe, list, count); });
}

void set_inline(ibv_qp_ex* qp, const void* data, size_t length) {
  edit(qp, [&](ipc::SendWqe& wqe) { return append_inline(Qp::of(qp), wqe, data, length); });
}

void start(ibv_qp_ex* handle) {
  Qp& qp = Qp::of(handle);
  qp.sends.lock.lock();
  qp.building = nullptr;
  qp.building_error = check_can_send(qp);
}

void abort(ibv_qp_ex* handle) {
  Qp& qp = Qp::of(handle);
  qp.sends.unstage_from(qp.sends.posted());
  qp.sends.lock.unlock();
}

int complete(ibv_qp_ex* handle) {
  Qp& qp = Qp::of(handle);
  int error = qp.building_error;
  if (error == 0 && is_inspecting()) error = inspect_sends(qp, ipc::call_number("ibv_wr_complete"));
  if (error == 0) qp.sends.commit();
  abort(handle);
  return error;
}

}  // namespace

void install_builder(Qp& qp) {
  qp.wr_start = start;
  qp.wr_complete = complete;
  qp.wr_abort = abort;
  qp.wr_send = [](ibv_qp_ex* q) { begin(q, Op::kSend); };
  qp.wr_send_imm = [](ibv_qp_ex* q, __be32 immediate) { begin(q, Op::kSendImmediate, 0, 0, immediate); };
  qp.wr_send_inv = [](ibv_qp_ex* q, uint32_t key) { begin(q, Op::kSendInvalidate, key); };
  qp.wr_local_inv = [](ibv_qp_ex* q, uint32_t key) { begin(q, Op::kInvalidate, key); };
  qp.wr_rdma_read = [](ibv_qp_ex* q, uint32_t rkey, uint64_t address) { begin(q, Op::kRead, rkey, address); };
  qp.wr_rdma_write = [](ibv_qp_ex* q, uint32_t rkey, uint64_t address) { begin(q, Op::kWrite, rkey, address); };
  qp.wr_rdma_write_imm = [](ibv_qp_ex* q, uint32_t rkey, uint64_t address, __be32 immediate) {
    begin(q, Op::kWriteImmediate, rkey, address, immediate);
  };
  qp.wr_atomic_cmp_swp = [](ibv_qp_ex* q, uint32_t rkey, uint64_t address, uint64_t compare, uint64_t swap) {
    begin_atomic(q, Op::kCompareSwap, rkey, address, {swap, compare});
  };
  qp.wr_atomic_fetch_add = [](ibv_qp_ex* q, uint32_t rkey, uint64_t address, uint64_t add) {
    begin_atomic(q, Op::kFetchAdd, rkey, address, {add, 0});
  };
  qp.wr_atomic_write = [](ibv_qp_ex* q, uint32_t rkey, uint64_t address, const void* value) {
    begin(q, Op::kAtomicWrite, rkey, address);
    set_inline(q, value, sizeof(uint64_t));
  };
  qp.wr_flush = flush;
  qp.wr_bind_mw = [](ibv_qp_ex* q, ibv_mw* window, uint32_t key, const ibv_mw_bind_info* bind) {
    begin(q, Op::kBind);
    edit(q, [&](ipc::SendWqe& wqe) { return set_bind(Qp::of(q), wqe, window, IBV_MW_TYPE_2, key, *bind); });
  };
  qp.wr_set_ud_addr = [](ibv_qp_ex* q, ibv_ah* address, uint32_t qpn, uint32_t qkey) {
    edit(q, [&](ipc::SendWqe& wqe) { return set_destination(Qp::of(q), wqe, address, qpn, qkey); });
  };
  qp.wr_set_xrc_srqn = [](ibv_qp_ex* q, uint32_t number) {
    edit(q, [&](ipc::SendWqe& wqe) { return set_xrc_srq(Qp::of(q), wqe, number); });
  };
  qp.wr_set_sge_list = set_sge_list;
  qp.wr_set_sge = [](ibv_qp_ex* q, uint32_t lkey, uint64_t address, uint32_t length) {
    const ibv_sge sge{address, length, lkey};
    set_sge_list(q, 1, &sge);
  };
  qp.wr_set_inline_data = [](ibv_qp_ex* q, void* data, size_t length) { set_inline(q, data, length); };
  qp.wr_set_inline_data_list = [](ibv_qp_ex* q, size_t count, const ibv_data_buf* list) {
    for (size_t i = 0; i < count; i++) set_inline(q, list[i].addr, list[i].length);
  };
  // What only other transports can do.
  constexpr auto kUnsupported = [](ibv_qp_ex* q, auto... /*arguments*/) { Qp::of(q).building_error = EOPNOTSUPP; };
  qp.wr_send_tso = kUnsupported;
}

}  // namespace roced::lib
