// The steps of writing a send request, shared by ibv_post_send, the ibv_wr_* calls and <roced/verbs.h>.
// The caller holds the send queue's lock. Those that can fail return an errno.
#pragma once

#include <cstring>

#include "lib/objects/inspection.h"
#include "lib/objects/regions.h"

namespace roced::lib {

inline int check_can_send(Qp& qp) {
  if (Context::of(&qp.qp_base).inherited()) return ipc::kDaemonGone;
  // A worker starts no request before RTS, so one that is posted early waits for that.
  return qp.state() != IBV_QPS_RESET && qp.has_send_queue() ? 0 : EINVAL;
}

// Null if the queue is full.
inline ipc::SendWqe* stage_send(Qp& qp, ipc::Op op, uint64_t wr_id, unsigned flags) {
  ipc::SendWqe* wqe = qp.sends.stage();
  if (wqe == nullptr) return nullptr;
  wqe->op = op;
  wqe->flags = flags & (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED);
  wqe->count = 0;
  wqe->wr_id = wr_id;
  return wqe;
}

template <class Wqe>
void write_sges(Wqe& wqe, const ibv_sge* list, size_t count) {
  auto* sges = reinterpret_cast<ipc::Sge*>(&wqe + 1);
  for (size_t i = 0; i < count; i++) sges[i] = {list[i].addr, list[i].length, list[i].lkey};
}

inline int set_buffers(const Qp& qp, ipc::SendWqe& wqe, const ibv_sge* list, size_t count) {
  if (count > qp.shape.send_sges) return EINVAL;
  write_sges(wqe, list, count);
  wqe.count = count;
  return 0;
}

inline int append_inline(const Qp& qp, ipc::SendWqe& wqe, const void* data, size_t length) {
  if (length > qp.max_inline - wqe.count) return EINVAL;
  if (qp.sends.watcher) [[unlikely]]
    qp.sends.watcher->copy_inline(data, length, wqe.count);
  if (length != 0) std::memcpy(reinterpret_cast<uint8_t*>(&wqe + 1) + wqe.count, data, length);
  wqe.flags |= IBV_SEND_INLINE;
  wqe.count += length;
  return 0;
}

inline void set_remote(ipc::SendWqe& wqe, uint32_t rkey, uint64_t address) {
  wqe.key = rkey;
  wqe.address = address;
}

inline int set_destination(const Qp& qp, ipc::SendWqe& wqe, const ibv_ah* address, uint32_t qpn, uint32_t qkey) {
  if (!qp.is_datagram() || address == nullptr || address->context != qp.qp_base.context) return EINVAL;
  wqe.datagram = {address->handle, qpn, qkey};
  return 0;
}

// Due after the rest of the request. Work on keys alone names no SRQ.
inline int set_xrc_srq(const Qp& qp, ipc::SendWqe& wqe, uint32_t number) {
  if (!qp.is_xrc_sender()) return EINVAL;
  if (wqe.op != ipc::Op::kBind && wqe.op != ipc::Op::kFastRegister) ipc::xrc_srq_of(wqe) = number;
  return 0;
}

// Also gives the window its new key, as the program may send that before the bind completes.
inline int set_bind(const Qp& qp, ipc::SendWqe& wqe, ibv_mw* window, ibv_mw_type type, uint32_t key,
                    const ibv_mw_bind_info& bind) {
  if (qp.is_datagram()) return EINVAL;
  // The key of another device's object could by chance be one of ours.
  if (window == nullptr || !is_ours(window) || window->type != type || (bind.mr != nullptr && !is_ours(bind.mr))) {
    return EINVAL;
  }
  if (type == IBV_MW_TYPE_1 && (bind.mw_access_flags & IBV_ACCESS_ZERO_BASED) != 0) return EINVAL;
  set_remote(wqe, key, bind.addr);
  wqe.target = window->handle;
  wqe.bind = {bind.length, bind.mr != nullptr ? bind.mr->lkey : 0, bind.mw_access_flags};
  window->rkey = key_with_tag(window->handle, key);
  return 0;
}

// Posts one request, which fill(wqe) completes or refuses with an errno. This takes the lock itself.
template <class Fill>
int post_one(uint32_t call, Qp& qp, ipc::Op op, uint64_t wr_id, unsigned flags, Fill fill) {
  if (const int error = check_can_send(qp); error != 0) return fail(error);
  const std::lock_guard lock(qp.sends.lock);
  ipc::SendWqe* wqe = stage_send(qp, op, wr_id, flags);
  int error = wqe != nullptr ? fill(*wqe) : ENOMEM;
  if (error == 0 && is_inspecting()) error = inspect_sends(qp, call);
  if (error != 0) {
    qp.sends.unstage_from(qp.sends.posted());
    return fail(error);
  }
  qp.sends.commit();
  return 0;
}

}  // namespace roced::lib
