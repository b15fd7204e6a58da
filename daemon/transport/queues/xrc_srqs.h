#pragma once

#include <atomic>

#include "daemon/transport/queues/completion_queue.h"
#include "daemon/transport/queues/shared_receive_queue.h"
#include "daemon/wire/numbers.h"
#include "ipc/support/mapping.h"

namespace roced::transport {

class CopyEngine;

// Names an XRC domain for as long as it has a QP or an SRQ.
enum class XrcDomainId : uint32_t { kNone };

// What an XRC request names. It brings the receive, the CQ, and the PD that the request's keys must be of.
struct XrcSrq {
  uint32_t id;  // its number, under high bits that tell it from an earlier SRQ with that number
  XrcDomainId domain;
  SharedReceiveQueue& queue;
  CompletionQueue& cq;
  const CopyEngine& engine;

  uint32_t number() const { return id & wire::kMask24; }
};

// The XRC SRQs of all clients, as workers see them. A receive QP and an SRQ may be of different processes, and either
// may go first, so a QP looks its SRQ up for every packet. Like a grant, what it finds may be used until the worker
// next announces quiescence.
class XrcSrqs {
 public:
  static constexpr uint32_t kSlots = 4 * ipc::kMaxSrqs;

  // Whichever has the slot of that number or id.
  const XrcSrq* occupant(uint32_t number) const { return slot(number).load(std::memory_order_acquire); }
  const XrcSrq* find(XrcDomainId domain, uint32_t number) const {
    const XrcSrq* srq = occupant(number);
    return srq != nullptr && srq->number() == number && srq->domain == domain ? srq : nullptr;
  }
  // These are for the control thread.
  void add(const XrcSrq& srq) { slot(srq.id).store(&srq, std::memory_order_release); }
  void remove(const XrcSrq& srq) { slot(srq.id).store(nullptr, std::memory_order_release); }

 private:
  using Slot = std::atomic<const XrcSrq*>;
  Slot& slot(uint32_t number) const { return reinterpret_cast<Slot*>(slots_.data())[number % kSlots]; }

  ipc::Mapping slots_ = ipc::Mapping::anonymous(kSlots * sizeof(Slot));
};

}  // namespace roced::transport
