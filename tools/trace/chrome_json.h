// Writes a timeline in Chrome's trace-event format.
#pragma once

#include <string>

#include "tools/trace/timeline.h"

namespace roced::tools::trace {

struct RunFacts {
  bool is_cluster;
  std::map<uint32_t, std::string> rules;  // by id
  uint64_t left_out;                      // events
};

// `path` is for messages. Throws ipc::Error.
void write_chrome_json(const Timeline& timeline, const RunFacts& facts, int fd, const std::string& path);

}  // namespace roced::tools::trace
