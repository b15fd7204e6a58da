#pragma once

#include <vector>

#include "lib/check/reporter.h"

namespace roced::lib::check {

struct Region;
class WorkQueue;

// Memory that a request owns.
struct Buffer {
  Range range;
  const Region* region;
};

using BufferList = std::vector<Buffer>;

// A work request, from its post until its completion, or a later one of its send queue, is polled.
struct Request {
  Finding finding(Kind kind, std::string sentence, const Range& bytes = {}, Finding::Cause other = {}) const {
    return {kind, std::move(sentence), qpn, operation, wr_id, bytes, {{{"posted by", posted}, other}}};
  }

  uint64_t id;  // what the daemon has for its wr_id
  uint64_t wr_id;
  WorkQueue* queue;
  uint32_t qpn;  // 0 in an SRQ
  const char* operation;
  const Stack* posted;
  bool is_destination = false;  // the device writes to its buffers
  // Bytes for a fast region cannot wait for the poll, since any QP may revoke that meanwhile.
  bool lands_at_poll = true;
  uint32_t binds = 0;  // the index of the key that it binds or registers, or 0
  BufferList buffers = {};

  // Once the program has freed one of its buffers.
  Range freed = {};
  const Stack* freed_by = nullptr;
  bool free_reported = false;
};

}  // namespace roced::lib::check
