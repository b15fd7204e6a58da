// ibv_post_send, ibv_post_recv, ibv_post_srq_recv and ibv_bind_mw.
#include "lib/objects/send_work.h"
#include "lib/objects/srq.h"
#include "lib/system/ucx_flush.h"

namespace roced::lib {
namespace {

using ipc::Op;

Op op_for(ibv_wr_opcode opcode) {
  switch (opcode) {
    case IBV_WR_RDMA_WRITE: return Op::kWrite;
    case IBV_WR_RDMA_WRITE_WITH_IMM: return Op::kWriteImmediate;
    case IBV_WR_SEND: return Op::kSend;
    case IBV_WR_SEND_WITH_IMM: return Op::kSendImmediate;
    case IBV_WR_SEND_WITH_INV: return Op::kSendInvalidate;
    case IBV_WR_RDMA_READ: return Op::kRead;
    case IBV_WR_ATOMIC_CMP_AND_SWP: return Op::kCompareSwap;
    case IBV_WR_ATOMIC_FETCH_AND_ADD: return Op::kFetchAdd;
    case IBV_WR_ATOMIC_WRITE: return Op::kAtomicWrite;
    case IBV_WR_LOCAL_INV: return Op::kInvalidate;
    case IBV_WR_BIND_MW: return Op::kBind;
    default: return Op::kCount;
  }
}

int set_data(const Qp& qp, ipc::SendWqe& wqe, const ibv_send_wr& wr) {
  if ((wr.send_flags & IBV_SEND_INLINE) == 0) return set_buffers(qp, wqe, wr.sg_list, wr.num_sge);
  for (int i = 0; i < wr.num_sge; i++) {
    const ibv_sge& sge = wr.sg_list[i];
    if (const int error = append_inline(qp, wqe, reinterpret_cast<void*>(sge.addr), sge.length); error != 0)
      return error;
  }
  return wr.num_sge < 0 ? EINVAL : 0;
}

int fill(const Qp& qp, ipc::SendWqe& wqe, Op op, const ibv_send_wr& wr) {
  wqe.immediate = wr.imm_data;
  switch (op) {
    case Op::kBind: return set_bind(qp, wqe, wr.bind_mw.mw, IBV_MW_TYPE_2, wr.bind_mw.rkey, wr.bind_mw.bind_info);
    case Op::kInvalidate: wqe.key = wr.invalidate_rkey; return 0;
    case Op::kSendInvalidate: wqe.key = wr.invalidate_rkey; return set_data(qp, wqe, wr);
    case Op::kCompareSwap:
    case Op::kFetchAdd:
      set_remote(wqe, wr.wr.atomic.rkey, wr.wr.atomic.remote_addr);
      wqe.atomic = {op == Op::kFetchAdd ? wr.wr.atomic.compare_add : wr.wr.atomic.swap,
                    op == Op::kFetchAdd ? 0 : wr.wr.atomic.compare_add};
      return set_buffers(qp, wqe, wr.sg_list, wr.num_sge);
    case Op::kCount: return EINVAL;
    case Op::kSend:
    case Op::kSendImmediate:
      if (qp.is_datagram() && set_destination(qp, wqe, wr.wr.ud.ah, wr.wr.ud.remote_qpn, wr.wr.ud.remote_qkey) != 0)
        return EINVAL;
      return set_data(qp, wqe, wr);
    default:
      set_remote(wqe, wr.wr.rdma.rkey, wr.wr.rdma.remote_addr);
      if (op == Op::kRead && is_ucx_flush_without_key(wr)) return 0;
      return op == Op::kRead ? set_buffers(qp, wqe, wr.sg_list, wr.num_sge) : set_data(qp, wqe, wr);
  }
}

// Posts the requests of a list up to the first that stage(wr) refuses with an errno, or none if inspect() gives one.
template <class Wqe, class Wr, class Stage, class Inspect>
int post_list(RingWriter<Wqe>& ring, int error, Wr* const list, Wr** bad, Stage stage, Inspect inspect) {
  Wr* wr = list;
  if (error == 0) {
    const std::lock_guard lock(ring.lock);
    for (; wr != nullptr; wr = wr->next) {
      const uint32_t index = ring.staged();
      error = stage(*wr);
      if (error == 0) continue;
      ring.unstage_from(index);
      break;
    }
    if (const int injected = is_inspecting() ? inspect() : 0; injected != 0) [[unlikely]] {
      ring.unstage_from(ring.posted());
      error = injected;
      wr = list;
    }
    ring.commit();
  }
  if (error == 0) return 0;
  if (bad != nullptr) *bad = wr;
  return fail(error);
}

int post_send(ibv_qp* handle, ibv_send_wr* list, ibv_send_wr** bad) {
  Qp& qp = Qp::of(handle);
  return post_list(
      qp.sends, check_can_send(qp), list, bad,
      [&](const ibv_send_wr& wr) {
        const Op op = op_for(wr.opcode);
        ipc::SendWqe* wqe = stage_send(qp, op, wr.wr_id, wr.send_flags);
        const int error = wqe != nullptr ? fill(qp, *wqe, op, wr) : ENOMEM;
        return error == 0 && qp.is_xrc_sender() ? set_xrc_srq(qp, *wqe, wr.qp_type.xrc.remote_srqn) : error;
      },
      [&] { return inspect_sends(qp, ipc::call_number("ibv_post_send")); });
}

template <class Owner>
int post_receives(Owner& owner, uint32_t most_sges, int error, ibv_recv_wr* list, ibv_recv_wr** bad) {
  RingWriter<ipc::ReceiveWqe>& ring = owner.receives;
  return post_list(
      ring, error, list, bad,
      [&](const ibv_recv_wr& wr) {
        if (static_cast<uint32_t>(wr.num_sge) > most_sges) return EINVAL;
        ipc::ReceiveWqe* wqe = ring.stage();
        if (wqe == nullptr) return ENOMEM;
        wqe->wr_id = wr.wr_id;
        wqe->count = wr.num_sge;
        wqe->mark = 0;
        write_sges(*wqe, wr.sg_list, wr.num_sge);
        return 0;
      },
      [&] { return inspect_receives(owner); });
}

int post_recv(ibv_qp* handle, ibv_recv_wr* list, ibv_recv_wr** bad) {
  Qp& qp = Qp::of(handle);
  const bool has_queue = qp.state() != IBV_QPS_RESET && qp.has_receive_queue();
  const int error = Context::of(handle).inherited() ? ipc::kDaemonGone : has_queue ? 0 : EINVAL;
  return post_receives(qp, qp.shape.receive_sges, error, list, bad);
}

int post_srq_recv(ibv_srq* handle, ibv_recv_wr* list, ibv_recv_wr** bad) {
  Srq& srq = *static_cast<Srq*>(handle);
  return post_receives(srq, srq.sges, Context::of(handle).inherited() ? ipc::kDaemonGone : 0, list, bad);
}

int bind_mw(ibv_qp* qp, ibv_mw* window, ibv_mw_bind* bind) {
  if (!is_ours(qp)) return fail(EINVAL);
  return post_one(
      ipc::call_number("ibv_bind_mw"), Qp::of(qp), Op::kBind, bind->wr_id, bind->send_flags, [&](ipc::SendWqe& wqe) {
        return set_bind(Qp::of(qp), wqe, window, IBV_MW_TYPE_1, ibv_inc_rkey(window->rkey), bind->bind_info);
      });
}

}  // namespace

void install_post_ops(Context& context) {
  context.context.ops.post_send = post_send;
  context.context.ops.post_recv = post_recv;
  context.context.ops.post_srq_recv = post_srq_recv;
  context.context.ops.bind_mw = bind_mw;
}

}  // namespace roced::lib
