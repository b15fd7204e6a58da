#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "daemon/wire/encode.h"

namespace roced::transport {

// A batch of buffers for outgoing frames. The protocol fills them in order, the worker seals them, and the owner of the
// link sends them and supplies more. A full sink is back-pressure: the QP waits, and nothing is lost.
struct FrameSink {
  static constexpr uint32_t kCapacity = 32;
  // A batch of full-size frames is cut short, so that it is still in the cache when it is sealed and received.
  static constexpr uint32_t kLargeFrames = 8, kLargeFrameBytes = 4096;

  std::array<uint8_t*, kCapacity> buffers{};  // each of wire::kMaxFrame bytes
  std::array<uint16_t, kCapacity> lengths{};
  uint32_t supplied = 0, filled = 0, sealed = 0, bytes = 0;

  // How many frames of any size are sure to fit.
  uint32_t room() const {
    return std::min(supplied - filled, kLargeFrames - std::min(bytes / kLargeFrameBytes, kLargeFrames));
  }
  uint32_t room_for_small() const { return room() != 0 ? supplied - filled : 0; }
  // A buffer that is written but not committed is simply used again.
  uint8_t* next() const { return buffers[filled]; }
  void commit(uint32_t length) {
    lengths[filled++] = length;
    bytes += length;
  }
  void append(std::span<const uint8_t> frame) {
    std::ranges::copy(frame, next());
    commit(frame.size());
  }
  // Sealing a batch after it is written, rather than each frame at once, lets the stores retire before the CRC loads
  // them back.
  void seal() {
    for (; sealed < filled; sealed++) wire::seal(buffers[sealed], lengths[sealed]);
  }
  // Removes those of the sealed frames from `first` on that `unwanted` names.
  template <class Unwanted>
  void erase_if(uint32_t first, Unwanted unwanted) {
    uint32_t kept = first;
    for (uint32_t i = first; i < filled; i++) {
      if (unwanted(std::span(buffers[i], lengths[i]))) {
        bytes -= lengths[i];
        continue;
      }
      if (kept != i) std::copy_n(buffers[i], lengths[i], buffers[kept]);
      lengths[kept++] = lengths[i];
    }
    sealed = filled = kept;
  }
  // Returns how many frames there were.
  uint32_t clear() {
    sealed = bytes = 0;
    return std::exchange(filled, 0);
  }
};

}  // namespace roced::transport
