// What has become of registered memory: which the program has freed and not been given again, and which may fault.
#pragma once

#include <atomic>

#include "lib/check/reporter.h"
#include "lib/memory/process_maps.h"

namespace roced::lib::check {

class Heap {
 public:
  struct Freed {
    const Stack* stack;
    uint64_t owner;  // the id of a request that had it then, or 0
  };

  // A registration says that the memory is the program's, even if it came from no allocator.
  void add_region(const Range& range, bool may_fault) {
    allocate(range);
    regions_.fill(range, [](const Range& /*gap*/) { return Registered{}; });
    regions_.change(range, [&](const Range& /*part*/, Registered& registered) {
      registered.may_fault |= may_fault;
      return ++registered.count != 0;
    });
  }
  void remove_region(const Range& range) {
    regions_.change(range, [&](const Range& part, Registered& registered) {
      if (--registered.count == 0) allocate(part);
      return registered.count != 0;
    });
  }
  bool is_registered(const Range& range) { return regions_.overlaps(range); }

  void protect(const Range& range) {
    regions_.change(range, [](const Range& /*part*/, Registered& registered) { return registered.may_fault = true; });
  }
  // For an access that a key allows, to pages that are still attached. It asks the kernel only if it must.
  bool can_touch(const Range& range, bool writing, bool pinned) {
    size_t safe = 0;
    regions_.for_each(range, [&](const Range& part, const Registered& registered) {
      safe += registered.may_fault ? 0 : part.bytes();
    });
    return (pinned && safe == range.bytes()) ||
           is_accessible(page_floor(range.start), page_ceiling(range.end), writing);
  }

  void free(const Range& range, const Freed& freed) {
    regions_.for_each(range, [&](const Range& part, const Registered& /*registered*/) { freed_.assign(part, freed); });
    has_freed = !freed_.empty();
  }
  void allocate(const Range& range) {
    freed_.erase(range);
    has_freed = !freed_.empty();
  }

  // The first part of the range that has been freed.
  std::optional<std::pair<Range, Freed>> find_freed(const Range& range) {
    std::optional<std::pair<Range, Freed>> first;
    freed_.for_each(range, [&](const Range& part, const Freed& freed) {
      if (!first) first.emplace(part, freed);
    });
    return first;
  }

  std::atomic<bool> has_freed = false;  // may be read with no lock

 private:
  struct Registered {
    uint32_t count = 0;  // of regions
    bool may_fault = false;
  };

  RangeMap<Registered> regions_;
  RangeMap<Freed> freed_;
};

}  // namespace roced::lib::check
