// When the kernel's copies go one byte after another, which is slow and tears words.
#pragma once

#include <cstddef>
#include <cstdint>

namespace roced::memory {

struct KernelCopyFlaws {
  // Without fast short strings, a copy of a few bytes by process id. One through the descriptor is whole.
  bool when_short = false;
  // On AMD's processors, any copy whose target lies 1 to 31 bytes further into its page than its source does. A copy
  // through the descriptor has the start of one of the kernel's pages at its near end.
  bool when_close = false;
};
// This processor's. Tests change it.
extern KernelCopyFlaws kernel_copy_flaws;

constexpr size_t kCopyPageBytes = 4096, kCloseBytes = 32;

inline bool is_copied_bytewise(uint64_t to, uint64_t from) {
  return kernel_copy_flaws.when_close && (to - from - 1) % kCopyPageBytes < kCloseBytes - 1;
}

}  // namespace roced::memory
