// CRC-32 by folding with carry-less multiplication.
//
// ISA-L serves as the fallback and the tests' reference. These kernels exist because they mask the headers in
// registers, where a library needs a masked copy and a second call, and because ISA-L has no 256-bit kernel for
// processors without AVX-512.
#include "daemon/wire/icrc_x86.h"

#if defined(__x86_64__)
#include <immintrin.h>

#include "daemon/wire/icrc_masks.h"

#define ROCED_NARROW __attribute__((target("sse4.1,pclmul")))
#define ROCED_WIDE __attribute__((target("avx2,pclmul,vpclmulqdq")))

namespace roced::wire {
namespace {

// x^power modulo the CRC-32 polynomial, bit-reflected and placed for PCLMULQDQ.
constexpr int64_t remainder(unsigned power) {
  uint32_t value = 0x80000000;
  for (unsigned i = 0; i < power; i++) value = (value >> 1) ^ ((value & 1) != 0 ? 0xEDB88320 : 0);
  return int64_t{value} << 1;
}

// The factors that carry a 16-byte block `distance` bytes forward.
template <unsigned distance>
ROCED_NARROW inline __m128i factors() {
  constexpr int64_t kHigh = remainder(distance * 8 - 32), kLow = remainder(distance * 8 + 32);
  return _mm_set_epi64x(kHigh, kLow);
}

ROCED_NARROW inline __m128i load(const uint8_t* at) { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(at)); }

template <unsigned distance>
ROCED_NARROW inline __m128i fold(__m128i block, __m128i onto) {
  const __m128i by = factors<distance>();
  return _mm_clmulepi64_si128(block, by, 0x00) ^ _mm_clmulepi64_si128(block, by, 0x11) ^ onto;
}

// The prefix and the IPv4, UDP and BTH headers make exactly three blocks.
ROCED_NARROW inline __m128i fold_headers(const uint8_t* ip) {
  static_assert(kIcrcMaskIpv4.size() == 48);
  const uint8_t* start = ip - kIcrcPrefix;
  const uint8_t* mask = kIcrcMaskIpv4.data();
  const __m128i first = (load(start) | load(mask)) ^ _mm_cvtsi32_si128(-1);  // the CRC's initial value
  return fold<32>(first, fold<16>(load(start + 16) | load(mask + 16), load(start + 32) | load(mask + 32)));
}

// Loading at offset n gives a shuffle that moves bytes up by 16 - n, and at 16 + n one that moves them down by n.
constexpr auto kShifts = [] {
  std::array<uint8_t, 48> table{};
  for (size_t i = 0; i < table.size(); i++) table[i] = i >= 16 && i < 32 ? i - 16 : 0x80;
  return table;
}();

// From 96 bits to 32, by Barrett's method.
ROCED_NARROW inline uint32_t reduce(__m128i sum) {
  const __m128i low32 = _mm_cvtsi32_si128(-1);
  const __m128i barrett = _mm_set_epi64x(0x1DB710641, 0x1F7011641);  // the polynomial, and x^64 divided by it
  constexpr int64_t kTo32 = remainder(64);
  sum = _mm_srli_si128(sum, 4) ^ _mm_clmulepi64_si128(sum & low32, _mm_cvtsi64_si128(kTo32), 0x00);
  const __m128i quotient = _mm_clmulepi64_si128(sum & low32, barrett, 0x00) & low32;
  return ~static_cast<uint32_t>(_mm_extract_epi32(sum ^ _mm_clmulepi64_si128(quotient, barrett, 0x10), 1));
}

// Folds in the bytes that are left, and reduces.
ROCED_NARROW inline uint32_t finish(__m128i sum, const uint8_t* at, const uint8_t* end) {
  for (; end - at >= 16; at += 16) sum = fold<16>(sum, load(at));
  if (const ptrdiff_t rest = end - at; rest != 0) {
    const __m128i down = load(kShifts.data() + 16 + rest);
    const __m128i last = _mm_blendv_epi8(_mm_shuffle_epi8(sum, down), load(end - 16), down);
    sum = fold<16>(_mm_shuffle_epi8(sum, load(kShifts.data() + rest)), last);
  }
  constexpr int64_t kTo64 = remainder(96);
  return reduce(_mm_srli_si128(sum, 8) ^ _mm_clmulepi64_si128(sum, _mm_cvtsi64_si128(kTo64), 0x00));
}

constexpr size_t kHeaderBytes = kIcrcMaskIpv4.size() - kIcrcPrefix;

ROCED_NARROW uint32_t narrow(const uint8_t* ip, size_t length) {
  const uint8_t *at = ip + kHeaderBytes, *end = ip + length;
  __m128i a = fold_headers(ip);
  if (end - at >= 112) {
    __m128i b = load(at), c = load(at + 16), d = load(at + 32);
    for (at += 48; end - at >= 64; at += 64) {
      a = fold<64>(a, load(at));
      b = fold<64>(b, load(at + 16));
      c = fold<64>(c, load(at + 32));
      d = fold<64>(d, load(at + 48));
    }
    a = fold<48>(a, fold<32>(b, fold<16>(c, d)));
  }
  return finish(a, at, end);
}

ROCED_WIDE inline __m256i load_wide(const uint8_t* at) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(at));
}

template <unsigned distance>
ROCED_WIDE inline __m256i fold_wide(__m256i blocks, __m256i onto) {
  const __m256i by = _mm256_broadcastsi128_si256(factors<distance>());
  return _mm256_clmulepi64_epi128(blocks, by, 0x00) ^ _mm256_clmulepi64_epi128(blocks, by, 0x11) ^ onto;
}

// A short packet needs no chain of folds: each eight bytes are multiplied at once by the factor for their distance from
// the end. It is read as its first 32 bytes, and then the rest from the end backwards.
constexpr size_t kShortHead = 32, kLongestShort = kShortHead + 64;

// For 32 bytes that end 4 * n bytes before the packet does.
alignas(32) constexpr auto kShortFactors = [] {
  std::array<std::array<int64_t, 4>, (kLongestShort - kShortHead) / 4 + 1> table{};
  for (unsigned n = 0; n < table.size(); n++) {
    for (unsigned word = 0; word < 4; word++) table[n][word] = remainder(32 * n + 64 * (3 - word) + 32);
  }
  return table;
}();

// By offset from the IP header: what to keep and what to set in the rest, which must not take in the head again.
struct ShortMasks {
  std::array<uint8_t, kLongestShort> keep{}, set{};
};
constexpr ShortMasks kShortMasks = [] {
  ShortMasks masks;
  for (size_t i = kShortHead; i < kLongestShort; i++) masks.keep[i] = 0xFF;
  for (size_t i = kShortHead; i < kHeaderBytes; i++) masks.set[i] = kIcrcMaskIpv4[kIcrcPrefix + i];
  return masks;
}();

ROCED_WIDE inline __m256i carry_to_end(__m256i bytes, size_t distance) {
  const __m256i by = load_wide(reinterpret_cast<const uint8_t*>(kShortFactors[distance / 4].data()));
  return _mm256_clmulepi64_epi128(bytes, by, 0x00) ^ _mm256_clmulepi64_epi128(bytes, by, 0x11);
}

ROCED_WIDE inline __m256i load_rest(const uint8_t* ip, size_t offset) {
  return (load_wide(ip + offset) & load_wide(&kShortMasks.keep[offset])) | load_wide(&kShortMasks.set[offset]);
}

ROCED_WIDE inline uint32_t short_packet(const uint8_t* ip, size_t length) {
  const __m256i after_prefix = _mm256_set_epi64x(0, 0, 0, 0xDEBB20E3);  // the CRC's state after the eight 0xFF bytes
  const __m256i head = (load_wide(ip) | load_wide(&kIcrcMaskIpv4[kIcrcPrefix])) ^ after_prefix;
  __m256i sum = carry_to_end(head, length - kShortHead) ^ carry_to_end(load_rest(ip, length - 32), 0);
  if (length > kShortHead + 32) sum ^= carry_to_end(load_rest(ip, length - 64), 32);
  return reduce(_mm256_castsi256_si128(sum) ^ _mm256_extracti128_si256(sum, 1));
}

ROCED_WIDE uint32_t wide(const uint8_t* ip, size_t length) {
  if (length <= kLongestShort && length % 4 == 0) return short_packet(ip, length);
  const uint8_t *at = ip + kHeaderBytes, *end = ip + length;
  __m128i sum = fold_headers(ip);
  if (end - at >= 128) {
    __m256i a = _mm256_set_m128i(load(at), sum);
    __m256i b = load_wide(at + 16), c = load_wide(at + 48), d = load_wide(at + 80);
    for (at += 112; end - at >= 128; at += 128) {
      a = fold_wide<128>(a, load_wide(at));
      b = fold_wide<128>(b, load_wide(at + 32));
      c = fold_wide<128>(c, load_wide(at + 64));
      d = fold_wide<128>(d, load_wide(at + 96));
    }
    a = fold_wide<96>(a, fold_wide<64>(b, fold_wide<32>(c, d)));
    sum = fold<16>(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1));
  }
  return finish(sum, at, end);
}

}  // namespace

std::vector<IcrcKernel> x86_icrc_kernels() {
  __builtin_cpu_init();
  std::vector<IcrcKernel> kernels;
  if (!__builtin_cpu_supports("pclmul") || !__builtin_cpu_supports("sse4.1")) return kernels;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq")) kernels.push_back({"vpclmulqdq", wide});
  kernels.push_back({"pclmulqdq", narrow});
  return kernels;
}

}  // namespace roced::wire
#else
std::vector<roced::wire::IcrcKernel> roced::wire::x86_icrc_kernels() { return {}; }
#endif
