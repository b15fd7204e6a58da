#pragma once

#include <array>
#include <cstdint>

namespace roced::transport {

// A batch of buffers for outgoing frames. The protocol fills them in order; the owner of the link seals and sends the
// filled ones and supplies more. A full sink is back-pressure: the QP waits, and nothing is lost.
struct FrameSink {
  static constexpr uint32_t kCapacity = 32;

  std::array<uint8_t*, kCapacity> buffers{};  // each of wire::kMaxFrame bytes
  std::array<uint16_t, kCapacity> lengths{};
  uint32_t supplied = 0, filled = 0;

  uint32_t room() const { return supplied - filled; }
  // A buffer that is written but not committed is simply used again.
  uint8_t* next() const { return buffers[filled]; }
  void commit(uint32_t length) { lengths[filled++] = length; }
};

}  // namespace roced::transport
