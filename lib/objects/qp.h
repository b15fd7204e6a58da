#pragma once

#include <boost/container/deque.hpp>

#include "lib/objects/context.h"
#include "lib/objects/ring_writer.h"

namespace roced::lib {

// Later releases of rdma-core have one more call at the end of ibv_qp_ex.
using FlushCall = void (*)(ibv_qp_ex* qp, uint32_t rkey, uint64_t address, size_t length, uint8_t types, uint8_t level);
struct QpExWithFlush : ibv_qp_ex {
  FlushCall wr_flush;
};
template <class Base>
concept HasFlush = requires {
  &Base::wr_flush;
};
template <class Base = ibv_qp_ex>
using NewestQpEx = std::conditional_t<HasFlush<Base>, Base, QpExWithFlush>;

struct Qp : NewestQpEx<> {
  // A fast registration's share of the segment ring, which is free once the request has completed.
  struct ListInUse {
    uint32_t request, first_segment;
  };

  static Qp& of(ibv_qp* qp) { return of(reinterpret_cast<ibv_qp_ex*>(qp)); }
  static Qp& of(ibv_qp_ex* qp) { return *static_cast<Qp*>(qp); }

  // qp_base.state, which ibv_modify_qp and ibv_query_qp may change while another thread posts.
  ibv_qp_state state() { return std::atomic_ref(qp_base.state).load(std::memory_order_relaxed); }
  void set_state(ibv_qp_state state) { std::atomic_ref(qp_base.state).store(state, std::memory_order_relaxed); }

  bool is_datagram() const { return qp_base.qp_type == IBV_QPT_UD; }
  bool is_xrc_sender() const { return qp_base.qp_type == IBV_QPT_XRC_SEND; }
  bool has_send_queue() const { return qp_base.send_cq != nullptr; }
  bool has_receive_queue() const { return qp_base.recv_cq != nullptr && qp_base.srq == nullptr; }

  Block memory;
  ipc::QpShape shape{};
  uint32_t max_inline = 0;  // which the device may hold below what the ring has room for
  uint32_t nth = 0;         // among the process's QPs, from 1
  bool signal_all = false;
  bool strict = false;        // see strict_queues.h
  bool extended = false;      // made with send_ops_flags
  uint32_t async_events = 0;  // given to the program; guarded by the context's mutex

  alignas(64) RingWriter<ipc::SendWqe> sends;
  // These are guarded by the send queue's lock.
  ipc::SendWqe* building = nullptr;  // by ibv_wr_* calls
  int building_error = 0;
  uint32_t segments_posted = 0;
  boost::container::deque<ListInUse> lists;  // unlike the standard one, it takes no memory while it is empty

  alignas(64) RingWriter<ipc::ReceiveWqe> receives;
};

// Fills in the ibv_wr_* functions.
void install_builder(Qp& qp);

}  // namespace roced::lib
