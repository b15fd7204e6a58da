#include "daemon/wire/icrc_arm.h"

#if defined(__aarch64__)

#include <sys/auxv.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "daemon/wire/icrc_masks.h"
#include "ipc/support/copy_words.h"

namespace roced::wire {
namespace {

template <size_t size>
[[gnu::always_inline]] inline uint64_t bytes_at(const uint8_t* at) {
  uint64_t bytes = 0;
  std::memcpy(&bytes, at, size);
  return bytes;
}

// The intrinsics would need the extension in every function that these are inlined into.
template <size_t size>
[[gnu::always_inline]] inline void add_to_crc(uint32_t& crc, uint64_t bytes) {
  if constexpr (size == 8) asm(".arch_extension crc\ncrc32x %w0, %w0, %x1" : "+r"(crc) : "r"(bytes));
  if constexpr (size == 4) asm(".arch_extension crc\ncrc32w %w0, %w0, %w1" : "+r"(crc) : "r"(bytes));
  if constexpr (size == 2) asm(".arch_extension crc\ncrc32h %w0, %w0, %w1" : "+r"(crc) : "r"(bytes));
  if constexpr (size == 1) asm(".arch_extension crc\ncrc32b %w0, %w0, %w1" : "+r"(crc) : "r"(bytes));
}

uint32_t crc_through(uint32_t crc, const uint8_t* at, const uint8_t* end) {
#pragma GCC unroll 4
  for (; end - at >= 8; at += 8) add_to_crc<8>(crc, bytes_at<8>(at));
  if (end - at >= 4) add_to_crc<4>(crc, bytes_at<4>(std::exchange(at, at + 4)));
  for (; at != end; at++) add_to_crc<1>(crc, *at);
  return crc;
}

template <size_t size>
uint32_t crc_with_mask(const std::array<uint8_t, size>& mask, const uint8_t* start, const uint8_t* end) {
  static_assert(size % 4 == 0);
  uint32_t crc = ~0U;
  size_t at = 0;
#pragma GCC unroll 8
  for (; at + 8 <= size; at += 8) add_to_crc<8>(crc, bytes_at<8>(start + at) | bytes_at<8>(&mask[at]));
  if constexpr (size % 8 != 0) add_to_crc<4>(crc, bytes_at<4>(start + at) | bytes_at<4>(&mask[at]));
  return crc_through(crc, start + size, end);
}

// `end` is at or after the end of the BTH.
uint32_t crc_up_to(Covered packet, const uint8_t* end) {
  const uint8_t* start = packet.ip - kIcrcPrefix;
  return packet.ipv6 ? crc_with_mask(kIcrcMaskIpv6, start, end) : crc_with_mask(kIcrcMaskIpv4, start, end);
}

uint32_t by_crc32(Covered packet) { return ~crc_up_to(packet, packet.ip + packet.length); }

// The source may change meanwhile, so each piece is read once, and the CRC is of what was stored.
uint32_t copy_by_crc32(Covered packet, std::span<uint8_t> payload, const uint8_t* from) {
  uint32_t crc = crc_up_to(packet, payload.data());
  ipc::split_at_words<16>(
      reinterpret_cast<uintptr_t>(from), payload.size(), [&](size_t at, auto width) __attribute__((always_inline)) {
        constexpr size_t kBytes = decltype(width)::value;
        std::array<uint64_t, 2> words{};
        for (size_t word = 0; word * 8 < kBytes; word++) {
          constexpr size_t kPart = std::min<size_t>(kBytes, 8);
          words[word] = ipc::load_once<kPart>(from + at + word * 8);
          add_to_crc<kPart>(crc, words[word]);
        }
        ipc::order_loads();
        std::memcpy(&payload[at], words.data(), kBytes);
      });
  return ~crc_through(crc, payload.data() + payload.size(), packet.ip + packet.length);
}

}  // namespace

std::optional<IcrcKernel> arm_icrc_kernel() {
  if ((getauxval(AT_HWCAP) & HWCAP_CRC32) == 0) return std::nullopt;
  return IcrcKernel{"arm-crc32", by_crc32, one_by_one<by_crc32>, copy_by_crc32};
}

}  // namespace roced::wire

#else

std::optional<roced::wire::IcrcKernel> roced::wire::arm_icrc_kernel() { return std::nullopt; }

#endif
