// /proc/PID/mem ignores page protection, as a debugger needs it to. An ordinary region's pages are checked when it is
// registered; an on-demand region's can be anything, so they are checked here at each access.
#pragma once

#include <cstdint>

namespace roced::memory {

// Whether the process whose /proc/PID/maps this is may itself read, or write, the whole range. Allocates nothing.
bool is_accessible(int maps_fd, uint64_t start, uint64_t end, bool writing);
// The same from the file's text, which is far slower, and all that kernels before 6.11 offer.
bool is_accessible_by_text(int maps_fd, uint64_t start, uint64_t end, bool writing);

}  // namespace roced::memory
