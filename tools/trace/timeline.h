// Joins a trace's events into the life of each request and frame.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "ipc/trace.h"

namespace roced::tools::trace {

struct Request {
  const ipc::TraceEvent* post;
  const ipc::TraceEvent* poll = nullptr;  // of its own completion
  // 0 if that never came. A request that has no completion of its own completes with the next that has.
  int64_t sent = 0, completed = 0;
  uint64_t flow = 0;  // of its first frame
};

struct Frame {
  const ipc::TraceEvent* event;
  uint64_t flow;  // the same where it leaves and where it arrives, or 0
  bool begins_request = false;
};

struct Timeline {
  using QpName = std::pair<uint8_t, uint32_t>;  // its host and its number

  std::deque<Request> requests;  // in the order of their posts
  std::vector<Frame> frames;
  std::map<QpName, std::vector<const ipc::TraceEvent*>> states;
  std::map<QpName, uint32_t> owners;  // their pids
  std::vector<const ipc::TraceEvent*> others;
  int64_t start = INT64_MAX, end = 0;
};

// The events must outlast it. A program could have written anything in them.
Timeline build_timeline(std::span<const ipc::TraceEvent> events);

}  // namespace roced::tools::trace
