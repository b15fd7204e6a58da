// The state of one queue pair. The roles that act on it are free functions, each in a file of its own:
// the requester sends requests, the completer takes responses, the responder takes requests, the replier answers.
#pragma once

#include <optional>

#include "daemon/transport/address_book.h"
#include "daemon/transport/attributes.h"
#include "daemon/transport/congestion.h"
#include "daemon/transport/queues/completion_queue.h"
#include "daemon/transport/queues/shared_receive_queue.h"
#include "daemon/transport/requester/holes.h"
#include "daemon/transport/requester/loss_probe.h"
#include "daemon/transport/requester/read_cuts.h"
#include "daemon/transport/runtime.h"
#include "daemon/wire/encode.h"

namespace roced::transport {

enum class Flushing : uint8_t { kNotYet, kAwaitsRevocation, kFree };

struct RequesterState {
  // Send queue positions: completed <= sending <= started <= fetched.
  uint32_t sending = 0, started = 0;
  // Packet numbers: unacknowledged <= next <= high <= assigned.
  uint64_t unacknowledged = 0;
  uint64_t next = 0;      // goes back when packets are lost
  uint64_t high = 0;      // one past the highest ever sent
  uint64_t assigned = 0;  // one past the last packet of the newest work started
  uint32_t awaiting_responses = 0;
  bool barrier = false;     // the newest work started has failed, or has yet to finish revoking a key
  bool recovering = false;  // gone back, with no progress since
  bool rnr_waiting = false;
  Flushing flushing = Flushing::kNotYet;  // in ERR
  uint8_t retries_used = 0, rnr_retries_used = 0;
  uint8_t first_cut = 0, cuts = 0;  // in Scratch::read_cuts
  uint8_t reading = 0;              // of the last READ response accepted
  // Selective repeat.
  uint8_t offers = 0;
  bool offer_owed = false, peer_is_selective = false, has_request_holes = false;
  HeldPackets::Id held_responses{};
  uint16_t held_by_peer = 0;
  SendWindow window{};
  Time deadline = kNever;  // of the ACK timeout, or the RNR wait
  LossProbe probe{};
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
  bool running = false;   // an atomic that the copy engine has yet to do
  keys::Access read{};
  uint64_t original = 0;  // an atomic's result
  uint64_t place = 0;     // of a READ's first packet, as Reading counts them
  keys::PdId pd{};        // that a READ's key must be of
};

// Part of a READ that the peer has asked for again.
struct Reread {
  uint64_t of;  // the count of the saved request
  SavedRequest part;
};

struct HeldCompletion {
  ipc::Completion completion;
  bool solicited;
  bool copied;  // it waits until `after` of the responder's copy entries have finished
  uint32_t after;
  keys::Ticket ticket;
  wire::Psn psn;  // of its message's last packet
};

struct ResponderState {
  wire::Psn expected{};
  uint32_t msn = 0;
  bool nak_sent = false;  // for `expected`; stays set until that packet is executed
  uint8_t naks_left = 0;  // for `expected`, counting the last one sent
  bool peer_is_selective = false, selective_ack_owed = false;
  bool acknowledges_duplicate = false;  // the ACK that is owed may be for Scratch::duplicate
  HeldPackets::Id held_requests{};
  uint8_t first_reread = 0, rereads = 0;  // in Scratch::rereads
  bool established = false, last_receive_reported = false;
  std::optional<wire::Syndrome> owed;  // the ACK or NAK that has yet to go out

  // The message that is arriving; the rest of it is in the scratch memory.
  wire::Operation open = wire::Operation::kUnknown;
  bool has_receive = false;
  uint8_t carried = 0;    // bytes of a WRITE that land with its next packet
  bool revoking = false;  // a held completion waits for a send-with-invalidate to be complete
  uint32_t received = 0;

  std::optional<PendingFault> fault;  // takes effect once every earlier request is answered
  // Running counts of saved requests; those from `replying` on may have responses to send.
  uint64_t saved_count = 0, replying = 0;
  // Running counts of the receive completions that wait for a copy or a revocation.
  uint32_t held = 0, released = 0;

  bool holds_completions() const { return held != released; }
};

struct CongestionState {
  Time paused_until = kNever;  // when the pacer lets the QP send again, or a repair is due
  Time next_cnp{};
  [[no_unique_address]] Pacer pacer;  // the next three fit in its padding
  bool cnp_owed = false;
  bool has_lost_packets = false;  // that the peer sent
  uint8_t turns = 0;              // those with both requests and replies to send, which get an odd packet by turns
};

// Why a QP last stopped. It outlasts a reset, as its counters do.
struct Failure {
  enum Cause : uint8_t { kNone, kModified, kSendFailed, kReceiveFailed, kRequestRefused, kCqOverflow, kInjected };

  Cause cause = kNone;
  uint8_t detail = 0;  // an ibv_wc_status for a send or a receive, and a Fault for a request
  Time time{};
};

struct QpCounters {
  Traffic sent, received;  // ACKs that go out between turns, and multicast that comes in, are not counted
  uint32_t recoveries = 0, timeouts = 0, probes = 0, rnr_waits = 0;
};

// The larger parts of a QP's state. They lie in private memory that takes no room until the QP uses them, and
// that an idle QP gives back.
struct Scratch {
  // A receive from the QP's own ring keeps its slot while it is held; an SRQ sets no such bound.
  static uint32_t held_room(const ipc::QpShape& shape) { return std::max(shape.receive_depth, 256U); }
  static size_t bytes(const ipc::QpShape& shape) {
    return sizeof(Scratch) + SendQueue::private_bytes(shape) + held_room(shape) * sizeof(HeldCompletion);
  }
  uint8_t* send_copies() { return reinterpret_cast<uint8_t*>(this + 1); }
  HeldCompletion* held(const ipc::QpShape& shape) {
    return reinterpret_cast<HeldCompletion*>(send_copies() + SendQueue::private_bytes(shape));
  }

  Reading reading;
  std::array<SavedRequest, ipc::kMaxReadsAndAtomics + 1> saved;  // the last requests, and room for the next
  // From here on, nothing matters between messages.
  std::array<Reread, 64> rereads;
  Holes missing_requests, missing_responses;
  ReadCuts read_cuts;
  PeerWaiter peer_waiter;
  struct Overrun {
    uint64_t quiet_until_frame;
    uint32_t sent, run;  // CNPs
  } overrun;
  Time first_nak, next_nak;
  uint32_t last_ahead;  // of the expected PSN, since that NAK
  wire::Psn duplicate;
  keys::Access write;
  std::array<uint8_t, memory::kWordBytes> carried;
  keys::Ticket withdrawal;  // of the keys of flushed requests
  uint32_t xrc_srq;         // the id of the one that the message named
  ReceiveWork receive;
  std::array<LocalBuffer, ipc::kMaxSges> receive_buffers;
  std::array<CopyStream, kStreams> streams;
  // Where a payload is put together, if the copy engine reads only part of it.
  std::array<uint8_t, wire::kMaxPayload> request_assembly, response_assembly;
};

struct QpSetup {
  keys::Actor actor;
  wire::Qpn number;
  uint32_t handle;  // names the QP in events
  wire::Service service;
  bool signal_all;
  uint32_t link;  // what frames leave and arrive by; at first the device's wire
  Scratch* scratch;
  ipc::QpShape shape;        // with an SRQ, receive_sges is the SRQ's
  XrcDomainId xrc_domain{};  // of an XRC receive QP, whose `actor.pd` and `srq` change with each request
  CompletionQueue& send_cq;
  CompletionQueue& receive_cq;
  SharedReceiveQueue* srq;  // or null
  const AddressBook& addresses;
  EventSink& events;
  CopyEngine& engine;                              // of its context
  const CongestionSettings* congestion = nullptr;  // null: no DCQCN
};

struct QueuePair : QpSetup {
  QueuePair(uint8_t* rings, const QpSetup& setup)
      : QpSetup(setup), sends(rings, shape, scratch->send_copies()), receives(rings, shape) {}

  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair() { Peers::stop_waiting(*this); }

  static constexpr uint8_t bit_of(Stream role) { return 1U << static_cast<unsigned>(role); }

  bool is_reliable() const { return service == wire::Service::kRc || service == wire::Service::kXrc; }
  bool is_xrc_target() const { return xrc_domain != XrcDomainId::kNone; }
  // When it needs a turn, if nothing else brings one.
  Time wake_time() const { return std::min({requester.deadline, requester.probe.due(), rate.paused_until}); }
  // Whether the send queue is being flushed.
  bool is_stopped() const { return state() >= IBV_QPS_SQE; }
  // The buffers of a receive belong to the PD of its queue.
  keys::Actor receiving_actor() const { return {srq != nullptr ? srq->pd() : actor.pd, actor.qp}; }
  ReceiveWork& receive() const { return scratch->receive; }
  SavedRequest& saved_at(uint64_t count) const { return scratch->saved[count % scratch->saved.size()]; }
  Reread& reread_at(uint8_t count) const { return scratch->rereads[count % scratch->rereads.size()]; }
  HeldCompletion& held_at(uint32_t count) const {
    return scratch->held(shape)[count & (Scratch::held_room(shape) - 1)];
  }
  CopyStream& stream(Stream role) const { return scratch->streams[static_cast<size_t>(role)]; }
  uint8_t* assembly(Stream role) const {
    return (role == Stream::kSources ? scratch->request_assembly : scratch->response_assembly).data();
  }
  // If not, the stream is as if it had never been used, and need not be looked at.
  bool is_copying(Stream role) const { return (copying & bit_of(role)) != 0; }
  bool has_pending_copies(Stream role) const { return is_copying(role) && stream(role).has_pending(); }
  ibv_qp_state state() const { return attributes.qp_state; }
  wire::Qpn peer() const { return wire::Qpn{attributes.dest_qp_num}; }
  uint32_t mtu() const { return 1U << mtu_shift(); }
  uint32_t mtu_shift() const { return attributes.path_mtu + 7; }
  uint32_t packets_for(uint32_t length) const { return length == 0 ? 1 : ((length - 1) >> mtu_shift()) + 1; }
  void raise(ibv_event_type event) const { events.raise({static_cast<uint32_t>(event), handle}); }

  SendQueue sends;
  ReceiveQueue receives;
  RequesterState requester;
  PeerShare share;
  ResponderState responder;
  CongestionState rate;
  QpCounters counters;
  Failure failure;
  Attributes attributes;
  wire::OuterHeaders outer_headers;
  wire::BthTemplate
      bth_template;     // of the last packet that passed all checks; cleared when they may give another answer
  uint8_t copying = 0;  // a bit for each Stream
};

// What one turn of a QP came to. The order matters: a turn's result is the greatest of its parts.
enum class Progress : uint8_t {
  kIdle,     // only a doorbell, a frame or the deadline can give it more to do
  kBlocked,  // waiting for another worker, or for room to send
  kMade,
};

}  // namespace roced::transport
