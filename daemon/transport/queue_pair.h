// The state of one queue pair. The roles that act on it are free functions, each in a file of its own:
// the requester sends requests, the completer takes responses, the responder takes requests, the replier answers.
#pragma once

#include <type_traits>

#include "daemon/transport/address_book.h"
#include "daemon/transport/attributes.h"
#include "daemon/transport/queues/completion_queue.h"
#include "daemon/transport/queues/shared_receive_queue.h"
#include "daemon/transport/requester/state.h"
#include "daemon/transport/runtime.h"
#include "daemon/transport/scratch.h"
#include "daemon/wire/encode.h"

namespace roced::transport {

struct RateLimits {
  uint64_t bits_per_second() const { return uint64_t{kbps} * 1000; }

  uint32_t kbps = 0;    // the QP's own, or 0 for none
  uint16_t tenant = 0;  // its user, in Runtime::tenants
  bool any = false;     // whether it or its user has a limit
};

struct CongestionState {
  bool is_paced() const { return limits.any || pacer.is_limiting(); }

  Time paused_until = kNever;  // when the pacer lets the QP send again, or a repair is due
  RateLimits limits;
  Pacer pacer{};
  Time next_cnp{};
};

// Why a QP last stopped. It outlasts a reset, as its counters do.
struct Failure {
  enum Cause : uint8_t { kNone, kModified, kSendFailed, kReceiveFailed, kRequestRefused, kCqOverflow, kInjected };

  static Failure at(Time now, Cause cause, uint8_t detail) {
    return {cause, detail, static_cast<uint64_t>(now / std::chrono::microseconds(1))};
  }
  Time time() const { return std::chrono::microseconds(microseconds); }

  Cause cause = kNone;
  uint8_t detail = 0;  // an ibv_wc_status for a send or a receive, and a Fault for a request
  uint64_t microseconds : 48 = 0;
};

struct QpCounters {
  Traffic received, sent;  // ACKs that go out between turns, and multicast that comes in, are not counted
  uint32_t recoveries = 0, timeouts = 0, probes = 0, rnr_waits = 0;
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
  uint16_t tenant = 0, lane = 0;
};

// The work that a QP has pending. Whoever makes some sets its bit, and a step that must be tried again on the next pass
// sets its own. Work that waits for a packet, a copy or a timer has none: that event sets it.
constexpr uint8_t kRequests = 1 << 0;  // to start or send
constexpr uint8_t kReplies = 1 << 1;
constexpr uint8_t kUpkeep = 1 << 2;  // timers, recovery from loss, revocations, flushing
constexpr uint8_t kEverything = kRequests | kReplies | kUpkeep;
// These two last only until the end of the burst.
constexpr uint8_t kTouched = 1 << 3, kResponsesTaken = 1 << 4;

// All that a QP knows, apart from its scratch memory. It has no pointer, so its bytes can be kept or moved. What a
// steady QP needs comes first, grouped by role.
struct QpRecord {
  // Every role.
  wire::OuterHeaders outer_headers{};
  uint8_t pending = 0;
  uint8_t copying = 0;  // a bit for each Stream
  wire::Service service;
  bool signal_all;
  wire::BthTemplate bth_template{};  // of a packet that passed all checks; cleared when they may give another answer
  keys::Actor actor;
  wire::Qpn number;
  uint16_t link;
  uint16_t lane;  // of its context's CQs, copy rings and doorbells
  Attributes attributes{};

  ResponderState responder{};
  ReceivePosition receive_position{};
  QpCounters counters{};
  SendPosition send_position{};
  uint32_t handle;  // it fills a gap
  RequesterState requester{};
  CongestionState rate{};

  XrcDomainId xrc_domain;
  ipc::QpShape shape;
  Failure failure{};
  ibv_ah_attr address{};
};
static_assert(std::is_trivially_copyable_v<QpRecord>);

// A record with what its worker has mapped for it, all of which follows from the QP's setup and its path.
struct QueuePair : QpRecord {
  QueuePair(uint8_t* rings, const QpSetup& setup)
      : QpRecord{.service = setup.service,
                 .signal_all = setup.signal_all,
                 .actor = setup.actor,
                 .number = setup.number,
                 .link = static_cast<uint16_t>(setup.link),
                 .lane = setup.lane,
                 .handle = setup.handle,
                 .rate = {.limits = {.tenant = setup.tenant}},
                 .xrc_domain = setup.xrc_domain,
                 .shape = setup.shape},
        send_ring(rings, shape, setup.scratch->send_copies()),
        send_cq(setup.send_cq),
        scratch(setup.scratch),
        receive_ring(shape.receive_queue(rings)),
        receive_cq(setup.receive_cq),
        srq(setup.srq),
        engine(setup.engine),
        addresses(setup.addresses),
        events(setup.events),
        congestion(setup.congestion) {}

  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair() { Peers::stop_waiting(*this); }

  // Like spans, these are no more constant than what they show.
  SendQueue sends() const { return {const_cast<SendRing&>(send_ring), const_cast<SendPosition&>(send_position)}; }
  ReceiveQueue receives() { return {receive_ring, receive_position}; }

  static constexpr uint8_t bit_of(Stream role) { return 1U << static_cast<unsigned>(role); }

  bool is_reliable() const { return service == wire::Service::kRc || service == wire::Service::kXrc; }
  bool is_xrc_target() const { return xrc_domain != XrcDomainId::kNone; }
  // When it needs a turn, if nothing else brings one.
  Time wake_time() const { return earlier(earlier(requester.deadline, requester.probe.due()), rate.paused_until); }
  // Whether the send queue is being flushed.
  bool is_stopped() const { return state() >= IBV_QPS_SQE; }
  // The buffers of a receive belong to the PD of its queue.
  keys::Actor receiving_actor() const { return {srq != nullptr ? srq->pd() : actor.pd, actor.qp}; }
  ReceiveWork& receive() const { return scratch->message.receive; }
  SavedRequest& saved_at(uint64_t count) const { return scratch->history.saved[count % scratch->history.saved.size()]; }
  Reread& reread_at(uint8_t count) const { return scratch->recovery.rereads[count % scratch->recovery.rereads.size()]; }
  HeldCompletion& held_at(uint32_t count) const {
    return scratch->held(shape)[count & (Scratch::held_room(shape) - 1)];
  }
  CopyStream& stream(Stream role) const { return scratch->copies.streams[static_cast<size_t>(role)]; }
  uint8_t* assembly(Stream role) const {
    return (role == Stream::kSources ? scratch->copies.request_assembly : scratch->copies.response_assembly).data();
  }
  // If not, the stream is as if it had never been used, and need not be looked at.
  bool is_copying(Stream role) const { return (copying & bit_of(role)) != 0; }
  bool has_pending_copies(Stream role) const { return is_copying(role) && stream(role).has_pending(); }
  ibv_qp_state state() const { return attributes.qp_state; }
  wire::Qpn peer() const { return wire::Qpn{attributes.dest_qp_num}; }
  uint32_t mtu() const { return attributes.mtu_bytes; }
  uint32_t mtu_shift() const { return attributes.path_mtu + 7; }
  uint32_t packets_for(uint32_t length) const { return length == 0 ? 1 : ((length - 1) >> mtu_shift()) + 1; }
  // Apart from the PSNs.
  ibv_qp_attr all_attributes() const {
    ibv_qp_attr all = attributes;
    all.ah_attr = address;
    all.rate_limit = rate.limits.kbps;
    return all;
  }
  void raise(ibv_event_type event) const { events.raise({static_cast<uint32_t>(event), handle}); }

  SendRing send_ring;
  CompletionQueue& send_cq;
  Scratch* scratch;
  ipc::QueueView<ipc::ReceiveWqe> receive_ring;
  CompletionQueue& receive_cq;
  SharedReceiveQueue* srq;
  CopyEngine& engine;
  const AddressBook& addresses;
  EventSink& events;
  const CongestionSettings* congestion;
  [[no_unique_address]] PeerShare share;  // a derived class can use its padding
};

// Takes a packet for a QP. Returns false if it must wait for a copy, and be given again.
using PacketHandler = bool (*)(Runtime& runtime, QueuePair& qp, const wire::Packet& packet);

// What one turn of a QP came to. The order matters: a turn's result is the greatest of its parts.
enum class Progress : uint8_t {
  kIdle,     // only a doorbell, a frame or the deadline can give it more to do
  kBlocked,  // waiting for another worker, or for room to send
  kMade,
};

}  // namespace roced::transport
