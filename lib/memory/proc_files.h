// Reading /proc without allocating, as code that may be called from inside an allocator must.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>

#include <array>
#include <charconv>
#include <cstring>
#include <string_view>

#include "ipc/support/fd.h"

namespace roced::lib {

// Calls visit(line) until it returns false. A very long line is cut short. Returns false if the file cannot be read.
template <class Visit>
bool for_each_line(const char* path, Visit visit) {
  const ipc::Fd file(open(path, O_RDONLY | O_CLOEXEC));
  std::array<char, 2048> buffer;
  size_t held = 0;
  for (bool skipping = false;;) {
    const ssize_t size = TEMP_FAILURE_RETRY(read(file.get(), &buffer[held], buffer.size() - held));
    if (size <= 0) return size == 0;
    std::string_view text(buffer.data(), held + size);
    for (size_t end = 0; (end = text.find('\n')) != std::string_view::npos; text.remove_prefix(end + 1)) {
      if (!std::exchange(skipping, false) && !visit(text.substr(0, end))) return true;
    }
    if (text.size() == buffer.size()) {
      if (!std::exchange(skipping, true) && !visit(text)) return true;
      text = {};
    }
    held = text.size();
    if (held != 0) std::memmove(buffer.data(), text.data(), held);
  }
}

// Takes a number, after any blanks, and the character that ends it from the front of `text`.
inline uint64_t take_number(std::string_view& text, int base = 10) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  uint64_t value = 0;
  const char* end = std::from_chars(text.begin(), text.end(), value, base).ptr;
  text.remove_prefix(std::min<size_t>(end - text.begin() + 1, text.size()));
  return value;
}

// Calls visit(fd, the start of its name) for each of the process's descriptors, until it returns false. Returns false
// if they cannot be listed.
template <class Visit>
bool for_each_descriptor(Visit visit) {
  const ipc::Fd folder(open("/proc/thread-self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  alignas(dirent64) std::array<char, 2048> entries;
  std::array<char, 256> name;
  for (;;) {
    const ssize_t size = syscall(SYS_getdents64, folder.get(), entries.data(), entries.size());
    if (size <= 0) return size == 0;
    for (ssize_t at = 0; at < size;) {
      const auto& entry = *reinterpret_cast<const dirent64*>(&entries[at]);
      at += entry.d_reclen;
      const ssize_t length = readlinkat(folder.get(), entry.d_name, name.data(), name.size());
      std::string_view number(entry.d_name);
      if (length > 0 && !visit(static_cast<int>(take_number(number)), std::string_view(name.data(), length)))
        return true;
    }
  }
}

}  // namespace roced::lib
