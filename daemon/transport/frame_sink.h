#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

namespace roced::transport {

// A batch of buffers for outgoing frames. The protocol fills them in order; the owner of the link seals and sends the
// filled ones and supplies more. A full sink is back-pressure: the QP waits, and nothing is lost.
struct FrameSink {
  static constexpr uint32_t kCapacity = 32;
  // A batch of full-size frames is cut short, so that it is still in the cache when it is sealed and received.
  static constexpr uint32_t kLargeFrames = 8, kLargeFrameBytes = 4096;

  std::array<uint8_t*, kCapacity> buffers{};  // each of wire::kMaxFrame bytes
  std::array<uint16_t, kCapacity> lengths{};
  uint32_t supplied = 0, filled = 0, bytes = 0;

  uint32_t room() const {
    return std::min(supplied - filled, kLargeFrames - std::min(bytes / kLargeFrameBytes, kLargeFrames));
  }
  // A buffer that is written but not committed is simply used again.
  uint8_t* next() const { return buffers[filled]; }
  void commit(uint32_t length) {
    lengths[filled++] = length;
    bytes += length;
  }
  // Returns how many frames there were.
  uint32_t clear() {
    bytes = 0;
    return std::exchange(filled, 0);
  }
};

}  // namespace roced::transport
