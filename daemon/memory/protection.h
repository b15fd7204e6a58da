// /proc/PID/mem ignores page protection, as a debugger needs it to. An ordinary region's pages are checked when it is
// registered; an on-demand region's can be anything, so they are checked here at each access.
#pragma once

#include <cstdint>

namespace roced::memory {

// Asks a /proc/PID/maps whether that process may itself read, or write, a range. It remembers the last mappings that
// it found, so one of these must serve only one transfer. Allocates nothing.
class AccessibleRange {
 public:
  bool covers(int maps_fd, uint64_t start, uint64_t end, bool writing);
  // The same from the file's text, which is far slower, and all that kernels before 6.11 offer.
  bool covers_by_text(int maps_fd, uint64_t start, uint64_t end, bool writing);

 private:
  uint64_t start_ = 0, end_ = 0;
};

// False only if the address is known to be in private memory.
bool may_be_shared(int maps_fd, uint64_t address);

}  // namespace roced::memory
