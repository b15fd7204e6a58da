// Takes QPs from one daemon to the next, between two passes of their worker.
//
// What is only a means to speed is left behind: windows start small again, and packets that had come before their turn
// count as lost. Loading writes nothing that a client can see, so the daemon that saved may still be the one to go on.
#pragma once

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

// How much of its scratch memory a QP is using. Page faults would be most of the pause, so the next daemon takes them
// first.
struct ScratchInUse {
  static ScratchInUse of(const QueuePair& qp);
  // For a QP that has only been set up.
  void fault_in(const QueuePair& qp) const;

  uint32_t history_bytes, work_bytes;
};

// It is loaded into a QP that has only been set up. `cold` says that it has been idle for long enough to give back its
// scratch memory.
void carry_qp(state::Image& image, Runtime& runtime, QueuePair& qp, bool cold);
// After the QPs of its entries.
void carry_copies(state::Image& image, Runtime& runtime, CopyQueue& queue,
                  const std::function<QueuePair&(wire::Qpn)>& find);
// Keeps a time in which the daemon stood still from counting as a peer's silence, or an engine's.
void make_up_for(Time pause, QueuePair& qp);

}  // namespace roced::transport
