#include "daemon/memory/protection.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <string_view>

#include "ipc/support/map_query.h"

namespace roced::memory {

bool AccessibleRange::covers(int maps_fd, uint64_t start, uint64_t end, bool writing) {
  if (start >= start_ && end <= end_) return true;
  while (start < end) {
    ipc::MapQuery query{};
    query.query_flags = writing ? PROT_WRITE : PROT_READ;
    query.address = start;
    if (!query.run(maps_fd)) return errno == ENOTTY && covers_by_text(maps_fd, start, end, writing);
    start_ = query.start;
    start = end_ = query.end;
  }
  return true;
}

// A line begins "start-end rwxp", and is shorter than the buffer.
bool AccessibleRange::covers_by_text(int maps_fd, uint64_t start, uint64_t end, bool writing) {
  std::array<char, 8192> buffer;
  for (off_t position = 0; start < end;) {
    const ssize_t size = pread(maps_fd, buffer.data(), buffer.size(), position);
    std::string_view text(buffer.data(), size > 0 ? size : 0);
    if (text.find('\n') == std::string_view::npos) return false;
    for (size_t length = 0; start < end && (length = text.find('\n') + 1) != 0; text.remove_prefix(length)) {
      position += static_cast<off_t>(length);
      uint64_t from = 0, to = 0;
      const char* last = text.data() + length - 1;
      const char* dash = std::from_chars(text.data(), last, from, 16).ptr;
      const char* space = dash == last ? last : std::from_chars(dash + 1, last, to, 16).ptr;
      if (to <= start) continue;
      if (from > start || last - space < 3 || space[writing ? 2 : 1] == '-') return false;
      start_ = from;
      start = end_ = to;
    }
  }
  return true;
}

bool may_be_shared(int maps_fd, uint64_t address) {
  ipc::MapQuery query{};
  query.address = address;
  return !query.run(maps_fd) || (query.flags & ipc::MapQuery::kShared) != 0;
}

}  // namespace roced::memory
