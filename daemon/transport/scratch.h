// The larger parts of a QP's state. They lie in private memory that takes no room until the QP uses them, and that an
// idle QP gives back, so zeroes are the first state of each.
#pragma once

#include "daemon/transport/copies/stream.h"
#include "daemon/transport/queues/work_queues.h"
#include "daemon/transport/requester/holes.h"
#include "daemon/transport/requester/peers.h"
#include "daemon/transport/requester/read_cuts.h"
#include "daemon/transport/responder/readings.h"
#include "daemon/transport/responder/state.h"

namespace roced::transport {

// What answers a duplicate. It is the only part that matters between messages.
struct ReplyHistory {
  std::array<SavedRequest, ipc::kMaxReadsAndAtomics + 1> saved;  // the last requests, and room for the next
  Reading reading;
};

// Where the message that the responder is taking goes.
struct ArrivingMessage {
  keys::Access write;
  std::array<uint8_t, memory::kWordBytes> carried;
  uint32_t xrc_srq;  // the id of the one that it named
  ReceiveWork receive;
  std::array<LocalBuffer, ipc::kMaxSges> receive_buffers;
};

// What a QP needs only after loss, congestion or an error.
struct Recovery {
  struct Overrun {
    uint64_t quiet_until_frame;
    uint32_t sent, run;  // CNPs
  };

  // The duplicates that have come since the last new request.
  struct Repeats {
    Time since;
    wire::Psn expected, last;
  };

  std::array<Reread, 64> rereads;
  Repeats repeats;
  Holes missing_requests, missing_responses;
  ReadCuts read_cuts;
  Overrun overrun;
  Time first_nak, next_nak;
  uint32_t last_ahead;  // of the expected PSN, since that NAK
  wire::Psn duplicate;
  uint8_t held_since_reading;  // the requester's, when it began to hold responses
  keys::Ticket withdrawal;     // of the keys of flushed requests
};

// See rate_limits.h.
struct LimitClocks {
  Time paid_until;  // under the QP's own limit
  Time place;       // in its user's line
};

struct Copies {
  std::array<CopyStream, kStreams> streams;
  // Where a payload is put together, if the copy engine reads only part of it.
  std::array<uint8_t, wire::kMaxPayload> request_assembly, response_assembly;
};

// Lays those out. The copies of the send requests follow, and then the completions that are held.
struct Scratch {
  // A receive from the QP's own ring keeps its slot while it is held; an SRQ sets no such bound.
  static uint32_t held_room(const ipc::QpShape& shape) { return std::max(shape.receive_depth, 256U); }
  static size_t bytes(const ipc::QpShape& shape) {
    return sizeof(Scratch) + SendRing::private_bytes(shape) + held_room(shape) * sizeof(HeldCompletion);
  }
  uint8_t* send_copies() { return reinterpret_cast<uint8_t*>(this + 1); }
  HeldCompletion* held(const ipc::QpShape& shape) {
    return reinterpret_cast<HeldCompletion*>(send_copies() + SendRing::private_bytes(shape));
  }

  ReplyHistory history;
  ArrivingMessage message;
  Recovery recovery;
  PeerWaiter peer_waiter;
  LimitClocks limit_clocks;
  Copies copies;
};

}  // namespace roced::transport
