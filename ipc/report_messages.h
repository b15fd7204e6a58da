// The operator's requests for counters and for lists of objects. docs/observing.md describes the JSON.
#pragma once

#include "ipc/messages.h"

namespace roced::ipc {

struct Stats : Request<Type::kStats, Json> {};

// Which objects a page is drawn from, among those that the asker may see.
struct Selection {
  static constexpr uint32_t kAny = ~0U;

  uint64_t cursor = 0;  // 0, and then the "next" of the page before
  uint32_t device = kAny, pid = kAny, qpn = kAny, unused = 0;
};

// The reply is {"rows": [...], "next": a cursor or null}. A page that is not the last may be empty.
template <Type type>
struct List : Request<type, Json> {
  Selection selection;
};
using ListClients = List<Type::kListClients>;
using ListQps = List<Type::kListQps>;
using ListCqs = List<Type::kListCqs>;
using ListCmIds = List<Type::kListCmIds>;

struct QpSample {
  uint32_t client, qpn;
  uint64_t frames_sent, bytes_sent, frames_received, bytes_received, retransmits;
};

struct QpSamples {
  uint64_t next;  // 0 after the last page
  uint64_t count;
  std::array<QpSample, 256> samples;
};

// The counters alone, cheaply enough to ask for those of every QP each second.
struct SampleQps : Request<Type::kSampleQps, QpSamples> {
  Selection selection;
};

}  // namespace roced::ipc
