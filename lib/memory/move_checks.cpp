#include "lib/memory/move_checks.h"

#include <linux/mempolicy.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>

#include "lib/memory/proc_files.h"

namespace roced::lib {
namespace {

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](std::string_view start) { return text.starts_with(start); });
}

// Only what is known to be harmless passes.
bool may_pin(int fd, std::string_view name) {
  if (name.starts_with("socket:")) {
    int domain = 0;
    socklen_t size = sizeof domain;
    return getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size) != 0 || domain == AF_XDP || domain == AF_RDS;
  }
  if (name.starts_with("anon_inode:")) {
    return !starts_with_any(name.substr(name.find(':') + 1),
                            {"[eventfd]", "[eventpoll]", "[timerfd]", "[signalfd]", "[pidfd]", "inotify"});
  }
  return name.starts_with("/dev/") &&
         !starts_with_any(name.substr(5),
                          {"null", "zero", "random", "urandom", "tty", "pts/", "ptmx", "console", "shm/", "hugepages"});
}

// Each flag is two letters and a blank.
std::optional<MappingFlags> parse_flags(std::string_view text) {
  MappingFlags flags;
  for (; text.size() >= 2; text.remove_prefix(std::min<size_t>(3, text.size()))) {
    flags.dont_fork |= text.starts_with("dc");
    if (!starts_with_any(text, {"rd", "wr", "mr", "mw", "me", "ac", "sd", "nr", "dc"})) return std::nullopt;
  }
  return flags;
}

}  // namespace

ProcessStatus read_process_status() {
  ProcessStatus status;
  for_each_line("/proc/thread-self/status", [&](std::string_view line) {
    const auto value = [&](std::string_view field) {
      std::string_view rest = line.substr(line.starts_with(field) ? field.size() : line.size());
      return take_number(rest);
    };
    status.has_pinned_pages |= value("VmPin:") != 0;
    status.resident_bytes += value("VmRSS:") << 10;
    status.single_threaded |= value("Threads:") == 1;
    return !line.starts_with("Threads:");
  });
  return status;
}

bool may_have_pins(const ProcessStatus& status, size_t most_descriptors) {
  bool found = status.has_pinned_pages;
  const auto check_descriptor = [&](int fd, std::string_view name) {
    return !(found = most_descriptors-- == 0 || may_pin(fd, name));
  };
  // These two can do without a descriptor.
  const auto check_mapping = [&](std::string_view line) {
    return !(found =
                 line.find("[io_uring]") != std::string_view::npos || line.find("/[aio]") != std::string_view::npos);
  };
  return found || !for_each_descriptor(check_descriptor) || found ||
         !for_each_line("/proc/thread-self/maps", check_mapping) || found;
}

std::optional<MappingFlags> read_mapping_flags(const Vma& vma) {
  int policy = MPOL_DEFAULT;
  syscall(SYS_get_mempolicy, &policy, nullptr, 0, vma.start, MPOL_F_ADDR);
  if (policy != MPOL_DEFAULT) return std::nullopt;

  std::optional<MappingFlags> flags;
  bool reached = false;
  for_each_line("/proc/thread-self/smaps", [&](std::string_view line) {
    constexpr std::string_view kKey = "ProtectionKey:", kFlags = "VmFlags: ";
    if (!reached) {
      // Fields start with a capital letter, and mappings with a small hexadecimal digit.
      reached = !line.empty() && std::isupper(line[0]) == 0 && parse_vma(line).end > vma.start;
      return true;
    }
    if (line.starts_with(kKey)) return take_number(line = line.substr(kKey.size())) == 0;
    if (!line.starts_with(kFlags)) return true;
    flags = parse_flags(line.substr(kFlags.size()));
    return false;
  });
  return flags;
}

bool overlaps_own_thread(uintptr_t start, uintptr_t end) {
  // Wider than the frames of this library, and than what glibc keeps at a thread's address.
  constexpr uintptr_t kFrames = 32 << 10, kThreadControlBlock = 2560;
  const auto frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  const auto error_number = reinterpret_cast<uintptr_t>(&errno);
  const uintptr_t thread = pthread_self();
  const auto overlaps = [&](uintptr_t from, uintptr_t to) { return from < end && start < to; };
  return overlaps(frame - kFrames, frame + kFrames) || overlaps(error_number, error_number + sizeof errno) ||
         overlaps(thread, thread + kThreadControlBlock);
}

}  // namespace roced::lib
