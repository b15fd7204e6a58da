// CRC-32 by folding with carry-less multiplication.
//
// ISA-L serves as the fallback and the tests' reference. These kernels exist because they mask the headers in
// registers, where a library needs a masked copy and a second call, and because ISA-L has no 256-bit kernel for
// processors without AVX-512.
#include "daemon/wire/icrc_x86.h"

#if defined(__x86_64__)
#include <immintrin.h>

#include <cstring>

#include "daemon/wire/icrc_masks.h"

#define ROCED_NARROW __attribute__((target("sse4.1,pclmul")))
#define ROCED_WIDE __attribute__((target("avx2,pclmul,vpclmulqdq")))
#define ROCED_WIDEST __attribute__((target("avx512f,avx512bw,pclmul,vpclmulqdq")))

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

constexpr int64_t kPolynomial = 0x1DB710641, kQuotient = 0x1F7011641;  // the second is x^64 divided by the first
constexpr int64_t kTo32 = remainder(64);

// From 96 bits to 32, by Barrett's method.
ROCED_NARROW inline uint32_t reduce(__m128i sum) {
  const __m128i low32 = _mm_cvtsi32_si128(-1);
  const __m128i barrett = _mm_set_epi64x(kPolynomial, kQuotient);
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

constexpr bool is_short(size_t length) { return length <= kLongestShort && length % 4 == 0; }

// The two halves of the result have yet to be added and reduced.
ROCED_WIDE inline __m256i sum_short(const uint8_t* ip, size_t length) {
  const __m256i after_prefix = _mm256_set_epi64x(0, 0, 0, 0xDEBB20E3);  // the CRC's state after the eight 0xFF bytes
  const __m256i head = (load_wide(ip) | load_wide(&kIcrcMaskIpv4[kIcrcPrefix])) ^ after_prefix;
  __m256i sum = carry_to_end(head, length - kShortHead) ^ carry_to_end(load_rest(ip, length - 32), 0);
  if (length > kShortHead + 32) sum ^= carry_to_end(load_rest(ip, length - 64), 32);
  return sum;
}

// As `reduce`, for two packets at once.
ROCED_WIDE inline void reduce_two(__m256i first, __m256i second, uint32_t* icrcs) {
  const __m256i low32 = _mm256_set_epi64x(0, UINT32_MAX, 0, UINT32_MAX);
  const __m256i barrett = _mm256_set_epi64x(kPolynomial, kQuotient, kPolynomial, kQuotient);
  __m256i sums = _mm256_permute2x128_si256(first, second, 0x21) ^ _mm256_blend_epi32(first, second, 0xF0);
  sums = _mm256_srli_si256(sums, 4) ^ _mm256_clmulepi64_epi128(sums & low32, _mm256_set1_epi64x(kTo32), 0x00);
  const __m256i quotients = _mm256_clmulepi64_epi128(sums & low32, barrett, 0x00) & low32;
  sums ^= _mm256_clmulepi64_epi128(quotients, barrett, 0x10);
  icrcs[0] = ~static_cast<uint32_t>(_mm256_extract_epi32(sums, 1));
  icrcs[1] = ~static_cast<uint32_t>(_mm256_extract_epi32(sums, 5));
}

// Four sums, which take 128 bytes at a step.
struct WideSums {
  static constexpr size_t kStep = 128, kFirstBytes = kStep - 16;

  // `at` is just after the headers that `sum` stands for.
  ROCED_WIDE WideSums(__m128i sum, const uint8_t* at)
      : a(_mm256_set_m128i(load(at), sum)), b(load_wide(at + 16)), c(load_wide(at + 48)), d(load_wide(at + 80)) {}

  ROCED_WIDE void add(__m256i first, __m256i second, __m256i third, __m256i fourth) {
    a = fold_wide<kStep>(a, first);
    b = fold_wide<kStep>(b, second);
    c = fold_wide<kStep>(c, third);
    d = fold_wide<kStep>(d, fourth);
  }
  ROCED_WIDE __m128i total() const {
    const __m256i all = fold_wide<96>(a, fold_wide<64>(b, fold_wide<32>(c, d)));
    return fold<16>(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
  }

  __m256i a, b, c, d;
};

ROCED_WIDE uint32_t wide(const uint8_t* ip, size_t length) {
  if (is_short(length)) {
    const __m256i sum = sum_short(ip, length);
    return reduce(_mm256_castsi256_si128(sum) ^ _mm256_extracti128_si256(sum, 1));
  }
  const uint8_t *at = ip + kHeaderBytes, *end = ip + length;
  if (end - at < 128) return finish(fold_headers(ip), at, end);
  WideSums sums(fold_headers(ip), at);
  for (at += WideSums::kFirstBytes; end - at >= 128; at += 128)
    sums.add(load_wide(at), load_wide(at + 32), load_wide(at + 64), load_wide(at + 96));
  return finish(sums.total(), at, end);
}

template <IcrcFunction one>
ROCED_WIDE void many(std::span<const uint8_t* const> frames, size_t offset, size_t length, uint32_t* icrcs) {
  size_t i = 0;
  for (; is_short(length) && i + 1 < frames.size(); i += 2)
    reduce_two(sum_short(frames[i] + offset, length), sum_short(frames[i + 1] + offset, length), icrcs + i);
  for (; i < frames.size(); i++) icrcs[i] = one(frames[i] + offset, length);
}

ROCED_WIDE inline __m256i move_wide(uint8_t* to, const uint8_t* from) {
  const __m256i bytes = load_wide(from);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), bytes);
  return bytes;
}

// The source may change meanwhile, so what is summed is always what was stored.
ROCED_WIDE uint32_t wide_copying(const uint8_t* ip, size_t length, std::span<uint8_t> payload, const uint8_t* from) {
  std::memcpy(payload.data(), from, WideSums::kFirstBytes);
  WideSums sums(fold_headers(ip), ip + kHeaderBytes);
  const size_t first = ip + kHeaderBytes + WideSums::kFirstBytes - payload.data();
  uint8_t *at = payload.data() + first, *end = payload.data() + payload.size();
  for (from += first; end - at >= 128; at += 128, from += 128) {
    sums.add(move_wide(at, from), move_wide(at + 32, from + 32), move_wide(at + 64, from + 64),
             move_wide(at + 96, from + 96));
  }
  std::memcpy(at, from, end - at);
  return finish(sums.total(), at, ip + length);
}

// The 512-bit kernel lays its steps back from the packet's end, so nothing is left over there. What comes before the
// first step is the head: the headers and less than one step, read as if zeros preceded it.
constexpr size_t kWidestStep = 256, kBeforeIp = 128;

// What to set in the head. Of the prefix, the CRC's initial value cancels the first half.
constexpr auto kHeadMask = [] {
  std::array<uint8_t, kBeforeIp + 128 + kWidestStep> mask{};
  for (size_t i = 4; i < kIcrcMaskIpv4.size(); i++) mask[kBeforeIp - kIcrcPrefix + i] = kIcrcMaskIpv4[i];
  return mask;
}();

// For each eight bytes of the last step.
alignas(64) constexpr auto kLastStepFactors = [] {
  std::array<int64_t, kWidestStep / 8> table{};
  for (unsigned word = 0; word < table.size(); word++) table[word] = remainder(64 * (table.size() - 1 - word) + 32);
  return table;
}();

ROCED_WIDEST inline __m512i multiply_add(__m512i blocks, __m512i by, __m512i onto) {
  constexpr int kXorOfAll = 0x96;
  return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(blocks, by, 0x00),
                                   _mm512_clmulepi64_epi128(blocks, by, 0x11), onto, kXorOfAll);
}

template <unsigned distance>
ROCED_WIDEST inline __m512i fold_widest(__m512i blocks, __m512i onto) {
  constexpr int64_t kHigh = remainder(distance * 8 - 32), kLow = remainder(distance * 8 + 32);
  return multiply_add(blocks, _mm512_set4_epi64(kHigh, kLow, kHigh, kLow), onto);
}

ROCED_WIDEST inline __m512i load_head(const uint8_t* ip, ptrdiff_t offset) {
  const uint64_t own = offset >= 0 ? UINT64_MAX : offset > -64 ? UINT64_MAX << -offset : 0;
  return _mm512_maskz_loadu_epi8(own, ip + offset) | _mm512_loadu_si512(&kHeadMask[kBeforeIp + offset]);
}

template <bool copying>
ROCED_WIDEST inline __m512i take_widest(uint8_t* to, const uint8_t* from, size_t at) {
  const __m512i bytes = _mm512_loadu_si512(from + at);
  if (copying) _mm512_storeu_si512(to + at, bytes);
  return bytes;
}

// The packet is `head` bytes at `ip`, and then `body` bytes at `from`, which are one or more whole steps.
template <bool copying>
ROCED_WIDEST inline uint32_t sum_widest(const uint8_t* ip, ptrdiff_t head, const uint8_t* from, size_t body,
                                        uint8_t* to) {
  ptrdiff_t offset = head - (head + 4 + 63) / 64 * 64;
  __m512i d = load_head(ip, offset);
  while ((offset += 64) < head) d = fold_widest<64>(d, load_head(ip, offset));
  __m512i a = take_widest<copying>(to, from, 0), b = take_widest<copying>(to, from, 64),
          c = take_widest<copying>(to, from, 128);
  d = fold_widest<kWidestStep>(d, take_widest<copying>(to, from, 192));
  for (size_t at = kWidestStep; at < body; at += kWidestStep) {
    a = fold_widest<kWidestStep>(a, take_widest<copying>(to, from, at));
    b = fold_widest<kWidestStep>(b, take_widest<copying>(to, from, at + 64));
    c = fold_widest<kWidestStep>(c, take_widest<copying>(to, from, at + 128));
    d = fold_widest<kWidestStep>(d, take_widest<copying>(to, from, at + 192));
  }
  __m512i sum = multiply_add(a, _mm512_load_si512(&kLastStepFactors[0]), __m512i{});
  sum = multiply_add(b, _mm512_load_si512(&kLastStepFactors[8]), sum);
  sum = multiply_add(c, _mm512_load_si512(&kLastStepFactors[16]), sum);
  sum = multiply_add(d, _mm512_load_si512(&kLastStepFactors[24]), sum);
  const __m256i half = __builtin_shufflevector(sum, sum, 0, 1, 2, 3) ^ __builtin_shufflevector(sum, sum, 4, 5, 6, 7);
  return reduce(_mm256_castsi256_si128(half) ^ _mm256_extracti128_si256(half, 1));
}

ROCED_WIDEST uint32_t widest(const uint8_t* ip, size_t length) {
  const size_t body = (length - kHeaderBytes) / kWidestStep * kWidestStep, head = length - body;
  return body == 0 ? wide(ip, length) : sum_widest<false>(ip, static_cast<ptrdiff_t>(head), ip + head, body, nullptr);
}

ROCED_WIDEST uint32_t widest_copying(const uint8_t* ip, size_t length, std::span<uint8_t> payload,
                                     const uint8_t* from) {
  if (payload.data() + payload.size() != ip + length) return wide_copying(ip, length, payload, from);  // it has a pad
  const size_t odd = payload.size() % kWidestStep;
  if (odd != 0) std::memcpy(payload.data(), from, odd);
  return sum_widest<true>(ip, &payload[odd] - ip, from + odd, payload.size() - odd, &payload[odd]);
}

}  // namespace

std::vector<IcrcKernel> x86_icrc_kernels() {
  __builtin_cpu_init();
  std::vector<IcrcKernel> kernels;
  if (!__builtin_cpu_supports("pclmul") || !__builtin_cpu_supports("sse4.1")) return kernels;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq")) {
    if (__builtin_cpu_supports("avx512bw")) kernels.push_back({"avx-512", widest, widest_copying, many<widest>});
    kernels.push_back({"vpclmulqdq", wide, wide_copying, many<wide>});
  }
  kernels.push_back({"pclmulqdq", narrow});
  return kernels;
}

}  // namespace roced::wire
#else
std::vector<roced::wire::IcrcKernel> roced::wire::x86_icrc_kernels() { return {}; }
#endif
