#pragma once

#include <array>
#include <cstdint>

#include "daemon/keys/event_log.h"
#include "daemon/keys/table.h"
#include "daemon/transport/copies/copy_queues.h"
#include "daemon/transport/frame_sink.h"
#include "daemon/transport/held_packets.h"
#include "daemon/transport/path.h"
#include "daemon/transport/queues/completion_batch.h"
#include "daemon/transport/queues/xrc_srqs.h"
#include "daemon/transport/requester/peers.h"
#include "daemon/transport/responder/readings.h"
#include "daemon/transport/tenant.h"
#include "daemon/transport/time.h"
#include "daemon/wire/drop.h"

namespace roced::transport {

struct QueuePair;

// Frames that were impaired on purpose.
struct FaultCounts {
  uint64_t dropped = 0, duplicated = 0, reordered = 0, corrupted = 0, marked = 0;
};

struct Traffic {
  uint64_t frames = 0, bytes = 0;  // whole frames, from the Ethernet header through the ICRC

  void add(uint32_t more_frames, uint32_t more_bytes) {
    frames += more_frames;
    bytes += more_bytes;
  }
};

struct ProtocolCounts {
  uint64_t duplicate_requests = 0, sequence_naks_sent = 0, rnr_naks_sent = 0, timeouts = 0, recoveries = 0;
  uint64_t probes = 0, repairs = 0, cnps_sent = 0, cnps_received = 0;
  std::array<uint64_t, static_cast<size_t>(wire::Drop::kCount)> drops{};
};

struct Counters : ProtocolCounts {
  uint64_t passes = 0, useful_passes = 0;  // of the worker's loop
  Time busy{}, asleep{};                   // in useful passes, and in sleep
  std::array<Traffic, ipc::kMaxDevices> sent{}, received{};
  uint64_t frames_received = 0, frames_sent = 0;
  uint64_t qp_errors = 0, stalled_clients = 0;
  FaultCounts injected;
  std::array<ProtocolCounts, ipc::kMaxDevices> by_device{};  // of the drops, only those whose link was given
};

// What the protocol needs of the worker, or simulator, that runs it.
struct Runtime {
  keys::Table& keys;
  keys::EventLog key_events;
  uint32_t worker;
  Time now{};
  Counters counters{};
  std::span<FrameSink* const> sinks{};  // by link
  const XrcSrqs* xrc_srqs = nullptr;    // a worker with an XRC receive QP needs them
  ModerationTimers moderation_timers{};
  uint64_t backlog = 0;  // frames received since a burst last left the ring empty
  RecoverySettings recovery{};
  Peers peers{};
  CompletionBatch completions{};
  CopyQueues copy_queues{};
  std::function<void(const QueuePair&)> on_qp_failure{};  // if set, it hears of each QP that stops
  HeldPackets held_packets{};
  Backlogs backlogs{};
  KeptResponses kept_responses{};
  std::span<Tenant> tenants{&sole_tenant, 1};

  // A simulation may have more devices than a daemon can, and those share counts.
  ProtocolCounts& counts_of(uint32_t link) { return counters.by_device[device_of(link) % ipc::kMaxDevices]; }
  void count(uint64_t ProtocolCounts::*what, uint32_t link, uint64_t more = 1) {
    counters.*what += more;
    counts_of(link).*what += more;
  }
  void drop(wire::Drop reason, uint32_t link) {
    drop(reason);
    counts_of(link).drops[static_cast<size_t>(reason)]++;
  }
  void drop(wire::Drop reason) { counters.drops[static_cast<size_t>(reason)]++; }
  // Whether no byte can still move through a key that was revoked before the ticket, in that engine's context.
  bool passed(keys::Ticket ticket, const CopyEngine& engine) const {
    return ticket == keys::Ticket::kNone || (keys.quiescence().passed(ticket, worker) && engine.passed(ticket));
  }
};

}  // namespace roced::transport
