#pragma once

#include <algorithm>
#include <array>
#include <bit>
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

  std::array<wire::Covered, kCapacity> packets{};  // in the buffers, as the ICRC needs them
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
  // It has wire::kMaxFrame bytes.
  void set_buffer(uint32_t index, uint8_t* buffer) { packets[index].ip = buffer + sizeof(wire::Ethernet); }
  uint8_t* buffer(uint32_t index) const { return const_cast<uint8_t*>(packets[index].ip) - sizeof(wire::Ethernet); }
  uint32_t length(uint32_t index) const { return sizeof(wire::Ethernet) + packets[index].length + wire::kIcrcBytes; }
  std::span<uint8_t> frame(uint32_t index) const { return {buffer(index), length(index)}; }

  // A buffer that is written but not committed is simply used again.
  uint8_t* next() const { return buffer(filled); }
  void commit(uint32_t length) {
    ROCED_ASSERT(filled < supplied && length <= wire::kMaxFrame);
    wire::Covered& packet = packets[filled++];
    const wire::Covered found = wire::covered_in(packet.ip - sizeof(wire::Ethernet), length);
    packet.length = found.length;
    packet.ipv6 = found.ipv6;
    bytes += length;
  }
  // With `rising` it reads the payload as memory::fetch does.
  void commit(const wire::Draft& draft, std::span<const uint8_t> payload, bool rising = false) {
    commit(draft.frame_bytes);
    if (payload.size() >= wire::kLeastCopiedPayload) return fill_large(draft.payload, payload, rising);
    rising ? memory::fetch(draft.payload, payload.data(), payload.size())
           : memory::copy(draft.payload, payload.data(), payload.size());
  }
  // Takes back the frame just committed.
  void retract() {
    bytes -= length(--filled);
    sealed_early &= ~(1U << filled);
  }
  void append(std::span<const uint8_t> frame) {
    memory::copy(next(), frame.data(), frame.size());
    commit(frame.size());
  }
  // Sealing small frames as a batch, rather than each as it is written, lets the stores retire before the CRC loads
  // them back.
  void seal() {
    const uint64_t early = std::exchange(sealed_early, 0) | UINT64_MAX << filled;
    while ((sealed = std::min<uint32_t>(sealed + std::countr_one(early >> sealed), filled)) != filled) {
      const std::span run(&packets[sealed], std::countr_zero(early >> sealed));
      std::array<uint32_t, kCapacity> icrcs;
      wire::icrc.many(run, icrcs.data());
#pragma GCC unroll 4
      for (size_t i = 0; i < run.size(); i++) store_icrc(run[i], icrcs[i]);
      sealed += run.size();
    }
  }
  // Removes those of the sealed frames from `first` on that `unwanted` names.
  template <class Unwanted>
  void erase_if(uint32_t first, Unwanted unwanted) {
    uint32_t kept = first;
    for (uint32_t i = first; i < filled; i++) {
      if (unwanted(frame(i))) {
        bytes -= length(i);
        continue;
      }
      if (kept != i) std::ranges::copy(frame(i), buffer(kept));
      packets[kept] = wire::covered_in(buffer(kept), length(i));
      kept++;
    }
    sealed = filled = kept;
  }
  // Returns how many frames there were.
  uint32_t clear() {
    sealed = sealed_early = bytes = 0;
    return std::exchange(filled, 0);
  }

 private:
  // For the frame just committed. Where a kernel can, it computes the ICRC as it copies.
  [[gnu::noinline]] void fill_large(uint8_t* to, std::span<const uint8_t> payload, bool rising) {
    if (wire::fill_and_seal(packets[filled - 1], to, payload)) {
      sealed_early |= 1U << (filled - 1);
    } else {
      (rising ? memory::fetch_any : memory::copy_bulk)(to, payload.data(), payload.size());
    }
  }
};

}  // namespace roced::transport
