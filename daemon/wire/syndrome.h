// The first byte of an AETH.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>

namespace roced::wire {

enum class Syndrome : uint8_t {
  kAck = 0x1F,  // without credit information
  kSequenceError = 0x60,
  kInvalidRequest = 0x61,
  kRemoteAccess = 0x62,
  kRemoteOperation = 0x63,
};

constexpr bool is_ack(Syndrome syndrome) { return static_cast<uint8_t>(syndrome) >> 5 == 0; }
constexpr bool is_rnr(Syndrome syndrome) { return static_cast<uint8_t>(syndrome) >> 5 == 1; }
constexpr Syndrome rnr_syndrome(uint8_t timer) { return static_cast<Syndrome>(0x20 | (timer & 0x1F)); }

// From code 2 on the wait doubles every two codes, and code 0 stands for 32.
constexpr std::chrono::microseconds rnr_wait(Syndrome syndrome) {
  const unsigned field = static_cast<uint8_t>(syndrome) & 0x1FU;
  const unsigned code = field == 0 ? 32 : field;
  if (code == 1) return std::chrono::microseconds(10);
  return std::chrono::microseconds((code % 2 == 0 ? 10U : 15U) << (code / 2));
}

}  // namespace roced::wire
