#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "daemon/memory/copy.h"
#include "daemon/wire/encode.h"
#include "ipc/support/assert.h"

namespace roced::transport {

// A batch of buffers for outgoing frames. The protocol fills them in order, the worker seals them, and the owner of the
// link sends them and supplies more. A full sink is back-pressure: the QP waits, and nothing is lost.
struct FrameSink {
  static constexpr uint32_t kCapacity = 32;
  static constexpr uint32_t kLargeFrameBytes = 4096;

  std::array<uint8_t*, kCapacity> buffers{};  // each of wire::kMaxFrame bytes
  std::array<uint16_t, kCapacity> lengths{};
  uint32_t supplied = 0, filled = 0, sealed = 0, bytes = 0;
  uint32_t sealed_early = 0;  // a bit for each frame from `sealed` on that has its ICRC already
  // A batch of full-size frames is cut short, so that it is still in the cache when it is received in this process.
  uint32_t most_bytes = 8 * kLargeFrameBytes;
  // A QP is waiting for room, so a request that arrives is not answered ahead of it.
  bool contended = false;

  // For one more frame, of any size.
  bool has_room() const { return filled < supplied && bytes < most_bytes; }
  // How many frames of any size are sure to fit.
  uint32_t room() const {
    return has_room() ? std::min(supplied - filled, (most_bytes - bytes - 1) / kLargeFrameBytes + 1) : 0;
  }
  // A buffer that is written but not committed is simply used again.
  uint8_t* next() const { return buffers[filled]; }
  void commit(uint32_t length) {
    ROCED_ASSERT(filled < supplied && length <= wire::kMaxFrame);
    lengths[filled++] = length;
    bytes += length;
  }
  // With `rising` it reads the payload as memory::fetch does.
  void commit(const wire::Draft& draft, std::span<const uint8_t> payload, bool rising = false) {
    if (payload.size() >= wire::kLeastCopiedPayload && wire::fill_and_seal(next(), draft, payload)) {
      sealed_early |= 1U << filled;
    } else if (rising) {
      memory::fetch(draft.payload, payload.data(), payload.size());
    } else {
      memory::copy(draft.payload, payload.data(), payload.size());
    }
    commit(draft.frame_bytes);
  }
  // Takes back the frame just committed.
  void retract() {
    bytes -= lengths[--filled];
    sealed_early &= ~(1U << filled);
  }
  void append(std::span<const uint8_t> frame) {
    memory::copy(next(), frame.data(), frame.size());
    commit(frame.size());
  }
  // Sealing small frames as a batch, rather than each as it is written, lets the stores retire before the CRC loads
  // them back.
  void seal() {
    std::array<wire::Covered, kCapacity> packets;
    size_t count = 0;
    for (uint32_t i = std::exchange(sealed, filled), early = std::exchange(sealed_early, 0); i < filled; i++) {
      if ((early >> i & 1) == 0) packets[count++] = wire::covered_in(buffers[i], lengths[i]);
    }
    if (count == 0) return;
    std::array<uint32_t, kCapacity> icrcs;
    wire::icrc.many({packets.data(), count}, icrcs.data());
    for (size_t i = 0; i < count; i++)
      boost::endian::store_little_u32(const_cast<uint8_t*>(packets[i].ip) + packets[i].length, icrcs[i]);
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
    sealed = sealed_early = bytes = 0;
    return std::exchange(filled, 0);
  }
};

}  // namespace roced::transport
