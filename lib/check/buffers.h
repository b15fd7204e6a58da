// The memory that requests own. For each byte it keeps what the program last left there, to see whether the program
// changes it, and what has arrived for it but not yet landed.
#pragma once

#include "lib/check/heap.h"
#include "lib/check/keys.h"
#include "lib/check/other_tools.h"

namespace roced::lib::check {

class Buffers {
 public:
  Buffers(const ipc::check::Settings& settings, Reporter& reporter, Heap& heap)
      : settings_(settings), reporter_(reporter), heap_(heap) {}

  // The request must then stay where it is until it is given back. It loses the buffers that cannot be read.
  void take(Request& request);

  enum class End {
    kPolled,     // the program must have left the buffers alone
    kAbandoned,  // its queue or its region has gone, or it has failed
  };
  // Lands what has arrived.
  void give_back(Request& request, End end);
  void end_region(const Region& region);
  // Before the program frees the range. Returns a request that owned some of it, or null.
  Request* free(const Range& range, const Stack* stack);
  // For a forked child, whose copy of the memory no device reaches.
  void abandon();

  bool is_owned(const Range& range) { return owned_.overlaps(range); }
  // Calls visit(part, request).
  template <class Visit>
  void for_each_owner(const Range& range, Visit visit) {
    owned_.for_each(range, [&](const Range& part, const Owned& owned) {
      for (Request* owner : owned.owners) visit(part, *owner);
    });
  }

  // Keeps the bytes of a receive or a response until its completion is polled. Returns false if they must land now.
  bool hold_back(const Range& range, const uint8_t* data);
  // The device sees its own writes, so this puts those that are held back over what it has read.
  void add_held_back(const Range& range, uint8_t* data);
  // Around any other change that the device makes. The range must be accessible.
  void before_device_write(const Range& range);
  void after_device_write(const Range& range);

 private:
  struct Owned {
    SavedBytes expected;
    Poison poison = {};
    std::vector<Request*> owners = {};  // oldest first
  };

  using Arrivals = std::vector<std::pair<Range, SavedBytes>>;

  bool can_reach(const Buffer& buffer, bool writing);
  void compare(const Range& range, bool in_call);
  Arrivals take_held_back(const Range& range);
  void land(const Arrivals& arrivals, bool by_program);
  void release(Request& request, const Buffer& buffer);

  const ipc::check::Settings& settings_;
  Reporter& reporter_;
  Heap& heap_;
  RangeMap<Owned> owned_;
  RangeMap<SavedBytes> held_back_;
};

// Reports the request once, however many of its bytes are reached.
void report_freed(Reporter& reporter, Request& request, const Range& bytes, const Stack* freed_by);

}  // namespace roced::lib::check
