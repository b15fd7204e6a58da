#pragma once

#include <cstdint>

namespace roced::ipc {

// What to do to the frames that a device sends.
struct Faults {
  static constexpr uint64_t kLongestDelayNs = 10'000'000'000, kLowestRate = 1000;

  double drop = 0, duplicate = 0, reorder = 0, corrupt = 0, ecn = 0;  // each frame's chance
  uint64_t delay_ns = 0;
  uint64_t bits_per_second = 0;  // 0 is no limit
  uint64_t seed = 0;

  bool any() const { return drop + duplicate + reorder + corrupt + ecn > 0 || delay_ns != 0 || bits_per_second != 0; }
};

}  // namespace roced::ipc
