#include "lib/memory/libc_calls.h"

#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>
#include <valgrind/valgrind.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "lib/memory/blocked_signals.h"

namespace roced::lib {
namespace {

using Code = std::span<uint8_t>;

// The code of the loaded object that has this address.
Code code_around(const void* address) {
  struct Search {
    uintptr_t address;
    Code code;
  } search{reinterpret_cast<uintptr_t>(address), {}};
  const auto visit = [](dl_phdr_info* object, size_t /*size*/, void* data) {
    auto& [wanted, code] = *static_cast<Search*>(data);
    bool found = false;
    for (const ElfW(Phdr) & segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD) continue;
      const uintptr_t start = object->dlpi_addr + segment.p_vaddr;
      found |= wanted - start < segment.p_memsz;
      if ((segment.p_flags & PF_X) != 0) code = {reinterpret_cast<uint8_t*>(start), segment.p_filesz};
    }
    if (!found) code = {};
    return found ? 1 : 0;
  };
  dl_iterate_phdr(visit, &search);
  return search.code;
}

// Makes one store to code. Taking the right to write away again interrupts every core that runs this program, so all
// have seen the store on return. Where code may not be writable, a debugger's way may still be open.
template <class Word>
bool store(uint8_t* at, Word word) {
  const uintptr_t page = reinterpret_cast<uintptr_t>(at) / getpagesize() * getpagesize();
  const size_t bytes = reinterpret_cast<uintptr_t>(at) + sizeof word - page;
  bool stored = raw_call(SYS_mprotect, page, bytes, PROT_READ | PROT_WRITE | PROT_EXEC) == 0;
  if (stored) {
    using Unaligned [[gnu::aligned(1), gnu::may_alias]] = Word;
    *reinterpret_cast<volatile Unaligned*>(at) = word;
    raw_call(SYS_mprotect, page, bytes, PROT_READ | PROT_EXEC);
  } else if (const long fd = raw_call(SYS_openat, AT_FDCWD, "/proc/thread-self/mem", O_WRONLY | O_CLOEXEC); fd >= 0) {
    stored = raw_call(SYS_pwrite64, fd, &word, sizeof word, at) == sizeof word;
    raw_call(SYS_close, fd);
  }
  __builtin___clear_cache(reinterpret_cast<char*>(at), reinterpret_cast<char*>(at) + sizeof word);
  VALGRIND_DISCARD_TRANSLATIONS(at, sizeof word);
  return stored;
}

#if defined(__x86_64__)
constexpr size_t kStep = 1, kCallBytes = 5;
constexpr std::array<uint8_t, 4> kLandingPad{0xF3, 0x0F, 0x1E, 0xFA};
constexpr std::array<uint8_t, 7> kMunmap{0xB8, SYS_munmap, 0, 0, 0, 0x0F, 0x05};

// Where a call or a jump at that address would lead, or null.
const uint8_t* target_of(const uint8_t* at) {
  if ((at[0] & 0xFE) != 0xE8) return nullptr;
  int32_t distance = 0;
  std::memcpy(&distance, at + 1, sizeof distance);
  return at + kCallBytes + distance;
}

// Another core may fetch an instruction from two cache lines at different moments. If the distance lies in two, a jump
// to itself holds threads back while it changes.
bool retarget(uint8_t* at, const uint8_t* target) {
  constexpr uint16_t kJumpToItself = 0xFEEB;
  const ptrdiff_t distance = target - (at + kCallBytes);
  if (distance != static_cast<int32_t>(distance)) return false;
  const auto bits = static_cast<uint32_t>(distance);
  if (reinterpret_cast<uintptr_t>(at + 1) % 64 <= 60) return store(at + 1, bits);
  const auto start = static_cast<uint16_t>(at[0] | bits << 8);
  return store(at, kJumpToItself) && store(at + 2, static_cast<uint8_t>(bits >> 8)) &&
         store(at + 3, static_cast<uint16_t>(bits >> 16)) && store(at, start);
}
#elif defined(__aarch64__)
constexpr size_t kStep = 4, kCallBytes = 4;
constexpr std::array<uint8_t, 4> kLandingPad{0x5F, 0x24, 0x03, 0xD5};
constexpr std::array<uint8_t, 8> kMunmap{0xE8, 0x1A, 0x80, 0xD2, 0x01, 0x00, 0x00, 0xD4};
constexpr uint32_t kDistanceBits = (1U << 26) - 1;

const uint8_t* target_of(const uint8_t* at) {
  const uint32_t instruction = *reinterpret_cast<const uint32_t*>(at);
  return (instruction & 0x7C000000) == 0x14000000 ? at + (static_cast<int32_t>(instruction << 6) >> 4) : nullptr;
}

bool retarget(uint8_t* at, const uint8_t* target) {
  const ptrdiff_t distance = (target - at) / 4;
  if (distance < -(1 << 25) || distance >= 1 << 25) return false;
  return store(at, (*reinterpret_cast<const uint32_t*>(at) & ~kDistanceBits) |
                       (static_cast<uint32_t>(distance) & kDistanceBits));
}
#endif

bool starts_with(const uint8_t* at, std::span<const uint8_t> bytes) {
  return std::equal(bytes.begin(), bytes.end(), at);
}

// replacement_for(target) gives null for a call that is to stay.
template <class ReplacementFor>
bool redirect(Code code, ReplacementFor replacement_for) {
  constexpr size_t kLongestPattern = 16;
  bool all = !code.empty();
  for (size_t at = 0; at + kCallBytes <= code.size(); at += kStep) {
    const uint8_t* target = target_of(&code[at]);
    if (target < code.data() || target > code.data() + code.size() - kLongestPattern) continue;
    if (const void* replacement = replacement_for(target))
      all &= retarget(&code[at], static_cast<const uint8_t*>(replacement));
  }
  return all;
}

}  // namespace

bool redirect_libc_calls(std::span<const Redirection> redirections) {
  const Redirection& unmap = redirections.front();
  const Code libc = code_around(unmap.function), loader = code_around(reinterpret_cast<void*>(_r_debug.r_brk));
  const BlockedSignals or_a_handler_could_run_a_call_that_is_half_changed;
  const bool in_libc = redirect(libc, [&](const void* target) -> const void* {
    const auto found = std::ranges::find(redirections, target, &Redirection::function);
    return found != redirections.end() ? found->replacement : nullptr;
  });
  const bool in_loader = redirect(loader, [&](const uint8_t* target) {
    return starts_with(target + (starts_with(target, kLandingPad) ? kLandingPad.size() : 0), kMunmap)
               ? unmap.replacement
               : nullptr;
  });
  return in_libc && in_loader;
}

bool redirect_own_calls(const void* in_object, const void* (*replacement_for)(const void* target)) {
  const BlockedSignals or_a_handler_could_run_a_call_that_is_half_changed;
  return redirect(code_around(in_object), replacement_for);
}

}  // namespace roced::lib
