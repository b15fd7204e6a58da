// CRC-32 by folding with carry-less multiplication.
//
// ISA-L is the tests' reference. These kernels exist because they mask the headers in
// registers, where a library needs a masked copy and a second call, and because ISA-L has no 256-bit kernel for
// processors without AVX-512.
#include "daemon/wire/icrc_x86.h"

#if defined(__x86_64__)
#include <immintrin.h>

#include <cstring>

#include "daemon/wire/icrc_masks.h"

#define ROCED_NARROW __attribute__((target("sse4.1,pclmul")))
#define ROCED_AVX __attribute__((target("avx,pclmul")))
#define ROCED_WIDE __attribute__((target("avx2,pclmul,vpclmulqdq")))
#define ROCED_WIDEST __attribute__((target("avx512f,avx512bw,bmi2,pclmul,vpclmulqdq")))

#include "ipc/support/copy_words.h"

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

constexpr size_t header_bytes(Covered packet) {
  return (packet.ipv6 ? kIcrcMaskIpv6.size() : kIcrcMaskIpv4.size()) - kIcrcPrefix;
}

// What to set in a packet, for IPv4 and for IPv6, from kBeforeIp bytes before it. Of the prefix, the CRC's initial
// value cancels the first half.
constexpr size_t kBeforeIp = 128;
alignas(64) constexpr auto kMasks = [] {
  std::array<std::array<uint8_t, 512>, 2> masks{};
  for (size_t i = 4; i < kIcrcMaskIpv4.size(); i++) masks[0][kBeforeIp - kIcrcPrefix + i] = kIcrcMaskIpv4[i];
  for (size_t i = 4; i < kIcrcMaskIpv6.size(); i++) masks[1][kBeforeIp - kIcrcPrefix + i] = kIcrcMaskIpv6[i];
  return masks;
}();

inline const uint8_t* mask_for(Covered packet) { return &kMasks[packet.ipv6 ? 1 : 0][kBeforeIp]; }

// Added to a packet's first four bytes, this stands for the prefix and the CRC's initial value.
constexpr int kAfterPrefix = static_cast<int>(0xDEBB20E3);

// The IP, UDP and BTH headers as one block. They are read as if zeros came first, to make whole blocks.
ROCED_NARROW inline __m128i fold_headers(Covered packet) {
  const uint8_t *ip = packet.ip, *mask = mask_for(packet);
  const size_t end = header_bytes(packet);
  __m128i first = (load(ip) | load(mask)) ^ _mm_cvtsi32_si128(kAfterPrefix);
  first = packet.ipv6 ? fold<16>(_mm_slli_si128(first, 4), load(ip + 12) | load(mask + 12)) : _mm_slli_si128(first, 8);
  return fold<32>(first,
                  fold<16>(load(ip + end - 32) | load(mask + end - 32), load(ip + end - 16) | load(mask + end - 16)));
}

// Loading at offset n gives a shuffle that moves bytes up by 16 - n, and at 16 + n one that moves them down by n.
constexpr auto kShifts = [] {
  std::array<uint8_t, 48> table{};
  for (size_t i = 0; i < table.size(); i++) table[i] = i >= 16 && i < 32 ? i - 16 : 0x80;
  return table;
}();

constexpr int64_t kPolynomial = 0x1DB710641;

// The polynomial's inverse, modulo x^64.
constexpr int64_t kInverse = [] {
  uint64_t inverse = 0, product = 0;
  for (unsigned bit = 0; bit < 64; bit++) {
    if ((product >> bit & 1) == (bit == 0 ? 1 : 0)) continue;
    inverse |= uint64_t{1} << bit;
    product ^= uint64_t{kPolynomial} << bit;
  }
  return static_cast<int64_t>(inverse);
}();

// From 96 bits to 32, by adding the multiple of the polynomial that clears the first 64.
ROCED_NARROW inline uint32_t reduce(__m128i sum) {
  const __m128i by = _mm_set_epi64x(kPolynomial, kInverse);
  const __m128i multiple = _mm_clmulepi64_si128(_mm_clmulepi64_si128(sum, by, 0x00), by, 0x10);
  return ~static_cast<uint32_t>(_mm_extract_epi32(sum ^ multiple, 2));
}

// From 128 bits to 96.
ROCED_NARROW inline __m128i shorten(__m128i sum) {
  constexpr int64_t kTo64 = remainder(96);
  return _mm_srli_si128(sum, 8) ^ _mm_clmulepi64_si128(sum, _mm_cvtsi64_si128(kTo64), 0x00);
}

// Folds in the bytes that are left. The result has yet to be reduced.
ROCED_NARROW inline __m128i finish(__m128i sum, const uint8_t* at, const uint8_t* end) {
  for (; end - at >= 16; at += 16) sum = fold<16>(sum, load(at));
  if (const ptrdiff_t rest = end - at; rest != 0) {
    const __m128i down = load(kShifts.data() + 16 + rest);
    const __m128i last = _mm_blendv_epi8(_mm_shuffle_epi8(sum, down), load(end - 16), down);
    sum = fold<16>(_mm_shuffle_epi8(sum, load(kShifts.data() + rest)), last);
  }
  return shorten(sum);
}

[[gnu::noinline]] ROCED_NARROW uint32_t narrow(Covered packet) {
  const uint8_t *at = packet.ip + header_bytes(packet), *end = packet.ip + packet.length;
  __m128i a = fold_headers(packet);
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
  return reduce(finish(a, at, end));
}

// A short packet's blocks are laid back from its end, so nothing is left over there. The first is read as if zeros
// preceded the packet.
[[gnu::always_inline]] ROCED_AVX inline uint32_t short_ipv4(const uint8_t* ip, size_t length) {
  const uint8_t* mask = &kMasks[0][kBeforeIp];
  const size_t first = (length - 1) % 16 + 1;
  __m128i sum = _mm_shuffle_epi8((load(ip) | load(mask)) ^ _mm_cvtsi32_si128(kAfterPrefix), load(&kShifts[first]));
  sum = fold<16>(sum, load(ip + first) | load(mask + first));
  sum = fold<16>(sum, load(ip + first + 16) | load(mask + first + 16));
#pragma GCC unroll 1
  for (const uint8_t *at = ip + first + 32, *end = ip + length; at != end; at += 16) sum = fold<16>(sum, load(at));
  return reduce(shorten(sum));
}

ROCED_AVX void many_narrow(std::span<const Covered> packets, uint32_t* icrcs) {
  constexpr uint32_t kLongestChain = 256;
  for (const Covered& packet : packets) {
    if (!packet.ipv6 && packet.length <= kLongestChain) [[likely]] {
      *icrcs++ = short_ipv4(packet.ip, packet.length);
    } else {
      *icrcs++ = narrow(packet);
    }
  }
}

ROCED_WIDE inline __m256i load_wide(const uint8_t* at) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(at));
}

template <unsigned distance>
ROCED_WIDE inline __m256i fold_wide(__m256i blocks, __m256i onto) {
  const __m256i by = _mm256_broadcastsi128_si256(factors<distance>());
  return _mm256_clmulepi64_epi128(blocks, by, 0x00) ^ _mm256_clmulepi64_epi128(blocks, by, 0x11) ^ onto;
}

// A short packet needs no chain of folds: each eight bytes are multiplied by the factor for their distance from its
// end. That works for any length, so a batch of packets need have nothing in common.
constexpr size_t kLongestShort = 320;

// For lengths that are even and odd multiples of four. Zeros follow the factor for the last word, as far as the
// longest packet reaches.
alignas(64) constexpr auto kShortFactors = [] {
  std::array<std::array<int64_t, 2 * kLongestShort / 8>, 2> table{};
  for (unsigned left = 4; left <= kLongestShort; left += 4)
    table[left / 4 % 2][(kLongestShort - left) / 8] = remainder(8 * left - 32);
  return table;
}();

// As many bytes into this as into the packet lies the factor for those bytes.
inline const uint8_t* short_factors(size_t length) {
  return reinterpret_cast<const uint8_t*>(&kShortFactors[length / 4 % 2][(kLongestShort - length) / 8]);
}

ROCED_WIDE inline __m256i multiply_wide(__m256i bytes, const uint8_t* factors) {
  const __m256i by = load_wide(factors);
  return _mm256_clmulepi64_epi128(bytes, by, 0x00) ^ _mm256_clmulepi64_epi128(bytes, by, 0x11);
}

// What lies beyond the `left` bytes is not read, and counts as zeros.
ROCED_WIDE inline __m256i load_wide_up_to(const uint8_t* at, size_t left) {
  const __m256i offsets = _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28);
  return _mm256_maskload_epi32(reinterpret_cast<const int*>(at),
                               _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(left)), offsets));
}

// The two halves of the result have yet to be added and reduced.
ROCED_WIDE inline __m256i sum_short_wide(Covered packet) {
  const uint8_t *ip = packet.ip, *mask = mask_for(packet), *factors = short_factors(packet.length);
  __m256i sum =
      multiply_wide((load_wide(ip) | load_wide(mask)) ^ _mm256_set_epi32(0, 0, 0, 0, 0, 0, 0, kAfterPrefix), factors) ^
      multiply_wide(load_wide_up_to(ip + 32, packet.length - 32) | load_wide(mask + 32), factors + 32);
  for (size_t at = 64; at < packet.length; at += 32)
    sum ^= multiply_wide(load_wide_up_to(ip + at, packet.length - at), factors + at);
  return sum;
}

// As `reduce`, for two packets at once.
ROCED_WIDE inline void reduce_two(__m256i first, __m256i second, uint32_t* icrcs) {
  const __m256i by = _mm256_set_epi64x(kPolynomial, kInverse, kPolynomial, kInverse);
  __m256i sums = _mm256_permute2x128_si256(first, second, 0x21) ^ _mm256_blend_epi32(first, second, 0xF0);
  sums ^= _mm256_clmulepi64_epi128(_mm256_clmulepi64_epi128(sums, by, 0x00), by, 0x10);
  icrcs[0] = ~static_cast<uint32_t>(_mm256_extract_epi32(sums, 2));
  icrcs[1] = ~static_cast<uint32_t>(_mm256_extract_epi32(sums, 6));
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

ROCED_WIDE __m128i sum_wide(Covered packet) {
  const uint8_t *at = packet.ip + header_bytes(packet), *end = packet.ip + packet.length;
  if (end - at < 128) return finish(fold_headers(packet), at, end);
  WideSums sums(fold_headers(packet), at);
  for (at += WideSums::kFirstBytes; end - at >= 128; at += 128)
    sums.add(load_wide(at), load_wide(at + 32), load_wide(at + 64), load_wide(at + 96));
  return finish(sums.total(), at, end);
}

ROCED_WIDE uint32_t wide(Covered packet) { return reduce(sum_wide(packet)); }

[[gnu::always_inline]] ROCED_WIDE inline __m256i sum_any_wide(Covered packet) {
  return packet.length <= kLongestShort ? sum_short_wide(packet) : _mm256_zextsi128_si256(sum_wide(packet));
}

ROCED_WIDE void many_wide(std::span<const Covered> packets, uint32_t* icrcs) {
  size_t i = 0;
  for (; i + 2 <= packets.size(); i += 2) reduce_two(sum_any_wide(packets[i]), sum_any_wide(packets[i + 1]), icrcs + i);
  if (i == packets.size()) return;
  const __m256i sum = sum_any_wide(packets[i]);
  icrcs[i] = reduce(_mm256_castsi256_si128(sum) ^ _mm256_extracti128_si256(sum, 1));
}

ROCED_WIDE inline __m256i move_wide(uint8_t* to, const uint8_t* from) {
  const __m256i bytes = load_wide(from);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), bytes);
  return bytes;
}

// The source may change meanwhile, so what is summed is always what was stored.
ROCED_WIDE uint32_t wide_copying(Covered packet, std::span<uint8_t> payload, const uint8_t* from) {
  const uint8_t* after_headers = packet.ip + header_bytes(packet);
  const size_t extensions = payload.data() - after_headers;
  // The steps must begin where their loads are aligned, and can be put off by one block.
  const size_t put_off = -(reinterpret_cast<uintptr_t>(from) - extensions + WideSums::kFirstBytes) % 32;
  if (put_off % 16 != 0) {
    ipc::copy_words<32>(payload.data(), from, payload.size(), from);
    return wide(packet);
  }
  const size_t first = put_off + WideSums::kFirstBytes - extensions;
  ipc::copy_words<32>(payload.data(), from, first, from);
  const __m128i headers = fold_headers(packet);
  WideSums sums(put_off == 0 ? headers : fold<16>(headers, load(after_headers)), after_headers + put_off);
  uint8_t *at = payload.data() + first, *end = payload.data() + payload.size();
  for (from += first; end - at >= 128; at += 128, from += 128) {
    const __m256i a = move_wide(at, from), b = move_wide(at + 32, from + 32), c = move_wide(at + 64, from + 64);
    sums.add(a, b, c, move_wide(at + 96, from + 96));
  }
  ipc::copy_words<32>(at, from, end - at, from);
  return reduce(finish(sums.total(), at, packet.ip + packet.length));
}

// The 512-bit kernel lays its steps back from the packet's end, so nothing is left over there. What comes before the
// first step is the head: the headers and less than one step, read as if zeros preceded it.
constexpr size_t kWidestStep = 256;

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

ROCED_WIDEST inline __m512i load_head(Covered packet, ptrdiff_t offset) {
  const uint64_t own = offset >= 0 ? UINT64_MAX : offset > -64 ? UINT64_MAX << -offset : 0;
  return _mm512_maskz_loadu_epi8(own, packet.ip + offset) | _mm512_loadu_si512(mask_for(packet) + offset);
}

template <bool copying>
ROCED_WIDEST inline __m512i take_widest(uint8_t* to, const uint8_t* from, size_t at) {
  const __m512i bytes = _mm512_loadu_si512(from + at);
  if (copying) _mm512_storeu_si512(to + at, bytes);
  return bytes;
}

// The packet ends in `body` bytes, which are one or more whole steps, and are read at `from`. The four quarters of the
// result have yet to be added and reduced.
template <bool copying>
ROCED_WIDEST inline __m512i sum_widest(Covered packet, const uint8_t* from, size_t body, uint8_t* to) {
  const auto head = static_cast<ptrdiff_t>(packet.length - body);
  ptrdiff_t offset = head - (head + 4 + 63) / 64 * 64;
  __m512i d = load_head(packet, offset);
  while ((offset += 64) < head) d = fold_widest<64>(d, load_head(packet, offset));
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
  return multiply_add(d, _mm512_load_si512(&kLastStepFactors[24]), sum);
}

ROCED_WIDEST inline uint32_t reduce_widest(__m512i sum) {
  const __m256i half = __builtin_shufflevector(sum, sum, 0, 1, 2, 3) ^ __builtin_shufflevector(sum, sum, 4, 5, 6, 7);
  return reduce(_mm256_castsi256_si128(half) ^ _mm256_extracti128_si256(half, 1));
}

// For a packet with a whole step after its headers.
[[gnu::noinline]] ROCED_WIDEST __m512i sum_long_widest(Covered packet) {
  const size_t body = (packet.length - header_bytes(packet)) / kWidestStep * kWidestStep;
  return sum_widest<false>(packet, packet.ip + packet.length - body, body, nullptr);
}

ROCED_WIDEST uint32_t widest(Covered packet) {
  return packet.length <= kLongestShort ? wide(packet) : reduce_widest(sum_long_widest(packet));
}

ROCED_WIDEST inline __m512i load_widest_up_to(const uint8_t* at, size_t left) {
  return _mm512_maskz_loadu_epi32(_bzhi_u32(UINT32_MAX, left / 4), at);
}

// Of a short packet's first 64 bytes.
[[gnu::always_inline]] ROCED_WIDEST inline __m512i sum_first_widest(const Covered& packet) {
  const __m512i head = (load_widest_up_to(packet.ip, packet.length) | _mm512_load_si512(mask_for(packet))) ^
                       _mm512_maskz_set1_epi32(1, kAfterPrefix);
  const __m512i by = _mm512_loadu_si512(short_factors(packet.length));
  return _mm512_clmulepi64_epi128(head, by, 0x00) ^ _mm512_clmulepi64_epi128(head, by, 0x11);
}

// Adds the 64 bytes at `at`, which may lie beyond the packet's end.
[[gnu::always_inline]] ROCED_WIDEST inline __m512i add_widest(__m512i sum, const Covered& packet, uint32_t at) {
  const uint32_t within = std::min(at, packet.length);
  return multiply_add(load_widest_up_to(packet.ip + within, packet.length - within),
                      _mm512_loadu_si512(short_factors(packet.length) + at), sum);
}

[[gnu::always_inline]] ROCED_WIDEST inline __m512i sum_any_widest(const Covered& packet) {
  if (packet.length > kLongestShort) return sum_long_widest(packet);
  __m512i sum = sum_first_widest(packet);
  for (uint32_t at = 64; at < packet.length; at += 64) sum = add_widest(sum, packet, at);
  return sum;
}

// The sums of the neighbouring quarters of `a`, and then of `b`.
ROCED_WIDEST inline __m512i add_neighbours(__m512i a, __m512i b) {
  return __builtin_shufflevector(a, b, 0, 1, 4, 5, 8, 9, 12, 13) ^
         __builtin_shufflevector(a, b, 2, 3, 6, 7, 10, 11, 14, 15);
}

// As `reduce`, for the four packets that have a quarter each.
ROCED_WIDEST inline void reduce_four(__m512i sums, uint32_t* icrcs) {
  const __m512i by = _mm512_set4_epi64(kPolynomial, kInverse, kPolynomial, kInverse);
  sums ^= _mm512_clmulepi64_epi128(_mm512_clmulepi64_epi128(sums, by, 0x00), by, 0x10);
  const auto words = reinterpret_cast<__v16si>(sums);
  const __v4si four = ~__builtin_shufflevector(words, words, 2, 6, 10, 14);
  std::memcpy(icrcs, &four, sizeof four);
}

// Short packets all take as many steps as the longest, since a branch on each one's length would often be mispredicted.
ROCED_WIDEST inline void four_widest(const Covered* packets, uint32_t* icrcs) {
  const uint32_t longest =
      std::max(std::max(packets[0].length, packets[1].length), std::max(packets[2].length, packets[3].length));
  const auto finish = [&](__m512i a, __m512i b, __m512i c, __m512i d) ROCED_WIDEST {
    reduce_four(add_neighbours(add_neighbours(a, b), add_neighbours(c, d)), icrcs);
  };
  if (longest > kLongestShort) {
    return finish(sum_any_widest(packets[0]), sum_any_widest(packets[1]), sum_any_widest(packets[2]),
                  sum_any_widest(packets[3]));
  }
  __m512i a = sum_first_widest(packets[0]), b = sum_first_widest(packets[1]), c = sum_first_widest(packets[2]),
          d = sum_first_widest(packets[3]);
  for (uint32_t at = 64; at < longest; at += 64) {
    a = add_widest(a, packets[0], at);
    b = add_widest(b, packets[1], at);
    c = add_widest(c, packets[2], at);
    d = add_widest(d, packets[3], at);
  }
  finish(a, b, c, d);
}

ROCED_WIDEST void many_widest(std::span<const Covered> packets, uint32_t* icrcs) {
  size_t i = 0;
  for (; i + 4 <= packets.size(); i += 4) four_widest(&packets[i], icrcs + i);
  for (; i < packets.size(); i++) icrcs[i] = reduce_widest(sum_any_widest(packets[i]));
}

ROCED_WIDEST uint32_t widest_copying(Covered packet, std::span<uint8_t> payload, const uint8_t* from) {
  const bool padded = payload.data() + payload.size() != packet.ip + packet.length;
  const size_t odd = payload.size() % kWidestStep;
  if (padded || reinterpret_cast<uintptr_t>(from + odd) % 64 != 0) return wide_copying(packet, payload, from);
  if (odd != 0) ipc::copy_words<32>(payload.data(), from, odd, from);
  return reduce_widest(sum_widest<true>(packet, from + odd, payload.size() - odd, &payload[odd]));
}

}  // namespace

std::vector<IcrcKernel> x86_icrc_kernels() {
  __builtin_cpu_init();
  std::vector<IcrcKernel> kernels;
  if (!__builtin_cpu_supports("pclmul") || !__builtin_cpu_supports("sse4.1")) return kernels;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq")) {
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("bmi2"))
      kernels.push_back({"avx-512", widest, many_widest, widest_copying});
    kernels.push_back({"vpclmulqdq", wide, many_wide, wide_copying});
  }
  if (__builtin_cpu_supports("avx")) kernels.push_back({"avx", narrow, many_narrow});
  kernels.push_back({"pclmulqdq", narrow, one_by_one<narrow>});
  return kernels;
}

}  // namespace roced::wire
#else
std::vector<roced::wire::IcrcKernel> roced::wire::x86_icrc_kernels() { return {}; }
#endif
