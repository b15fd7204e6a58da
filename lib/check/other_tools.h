// What the checker tells ASan, TSan, MSan and valgrind. Each call does nothing unless its tool is in the process.
#pragma once

#include "lib/check/range_map.h"
#include "lib/check/saved_bytes.h"

namespace roced::lib::check {

// Keeps the checker's own accesses on this thread out of their reports.
void begin_own_work();
void end_own_work();

// A range that the program may not touch. Copies serve for its parts.
class Poison {
 public:
  void apply(const Range& range);
  void note_written(const Range& range) const;
  void lift(const Range& range) const;

 private:
  bool for_asan_ = false;
  SavedBytes validity_;  // valgrind's, from before
};

void mark_initialised(const void* data, size_t bytes);
// As a write by this thread. Due inside own work.
void mark_landed(const Range& range);

// Every post comes before the completions that are polled after it.
void order_post();
void order_completion();

// Has a sanitizer report its heap's blocks. Returns false if there is none.
bool watch_sanitizer_heap(void (*changed)(const void* block, size_t bytes, bool freed));

}  // namespace roced::lib::check
