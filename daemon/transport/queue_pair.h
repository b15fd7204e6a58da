// The state of one RC queue pair. The roles that act on it are free functions, each in a file of its own:
// the requester sends requests, the completer takes responses, the responder takes requests, the replier answers.
#pragma once

#include <boost/circular_buffer.hpp>
#include <optional>

#include "daemon/transport/completion_queue.h"
#include "daemon/transport/context.h"
#include "daemon/transport/work_queues.h"
#include "daemon/wire/encode.h"

namespace roced::transport {

struct RequesterState {
  // Send queue positions: completed <= sending <= started <= fetched.
  uint32_t sending = 0, started = 0;
  // Packet numbers: unacknowledged <= next <= high <= assigned.
  uint64_t unacknowledged = 0;
  uint64_t next = 0;      // goes back when packets are lost
  uint64_t high = 0;      // one past the highest ever sent
  uint64_t assigned = 0;  // one past the last packet of the newest work started
  uint32_t awaiting_responses = 0;
  bool barrier = false;     // nothing more starts until all started work has completed
  bool recovering = false;  // gone back, with no progress since
  bool rnr_waiting = false;
  uint8_t retries_used = 0, rnr_retries_used = 0;
  Time deadline = kNever;  // of the ACK timeout, or the RNR wait
};

// A READ, atomic, FLUSH or ATOMIC WRITE, remembered so that a duplicate can be answered.
struct SavedRequest {
  wire::Operation operation{};
  wire::Psn psn{};
  uint32_t msn = 0;
  uint32_t packets = 1;
  uint32_t sent = 0;      // response packets; goes back for a duplicate
  uint32_t restart = 0;   // the packet that this run of responses begins with
  bool answered = false;  // in full, at least once
  keys::Access read{};
  uint64_t original = 0;  // an atomic's result
};

// How a responder ends a connection.
enum class Fault : uint8_t {
  kInvalidRequest,
  kMalformedAccess,  // a size, an alignment, or one READ too many
  kAccess,
  kAccessWithImmediate,
  kReceiveTooSmall,
  kBadReceiveBuffer,
  kBadInvalidate,
};

struct PendingFault {
  Fault fault;
  wire::Psn psn;
};

struct HeldCompletion {
  ipc::Completion completion;
  bool solicited;
  keys::Ticket ticket;
};

struct ResponderState {
  wire::Psn expected{};
  uint32_t msn = 0;
  bool nak_sent = false;               // for `expected`; stays set until that packet is executed
  std::optional<wire::Syndrome> owed;  // the ACK or NAK that has yet to go out
  std::optional<PendingFault> fault;   // takes effect once every earlier request is answered
  bool established = false;

  // The message that is arriving.
  wire::Operation open = wire::Operation::kUnknown;
  uint32_t received = 0;
  keys::Access write{};
  bool has_receive = false;
  ReceiveWork receive;

  // The last requests, by a running count; those from `replying` on may have responses to send.
  std::array<SavedRequest, ipc::kMaxReadsAndAtomics> saved{};
  uint64_t saved_count = 0, replying = 0;

  SavedRequest& saved_at(uint64_t count) { return saved[count % saved.size()]; }
};

struct QpSetup {
  keys::Actor actor;
  wire::Qpn number;
  uint32_t handle;  // names the QP in events
  bool signal_all;
  uint8_t* memory;
  ipc::QpShape shape;
  CompletionQueue& send_cq;
  CompletionQueue& receive_cq;
  EventSink& events;
};

struct QueuePair : QpSetup {
  explicit QueuePair(const QpSetup& setup)
      : QpSetup(setup), sends(memory, shape), receives(memory, shape), held(shape.receive_depth) {}

  ibv_qp_state state() const { return attributes.qp_state; }
  wire::Qpn peer() const { return wire::Qpn{attributes.dest_qp_num}; }
  uint32_t mtu() const { return 1U << mtu_shift(); }
  uint32_t mtu_shift() const { return attributes.path_mtu + 7; }
  uint32_t packets_for(uint32_t length) const { return length == 0 ? 1 : ((length - 1) >> mtu_shift()) + 1; }
  void raise(ibv_event_type event) const { events.raise({static_cast<uint32_t>(event), handle}); }

  SendQueue sends;
  ReceiveQueue receives;
  RequesterState requester;
  ResponderState responder;
  // Receive completions that wait for a send-with-invalidate to be complete on every worker.
  boost::circular_buffer<HeldCompletion> held;
  ibv_qp_attr attributes{};
  uint32_t link = 0;  // what frames leave and arrive by
  wire::Envelope envelope;
};

// What one turn of a QP came to. The order matters: a turn's result is the greatest of its parts.
enum class Progress : uint8_t {
  kIdle,     // only a doorbell, a frame or the deadline can give it more to do
  kBlocked,  // waiting for another worker, or for room to send
  kMade,
};

}  // namespace roced::transport
