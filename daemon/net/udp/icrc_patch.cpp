#include "daemon/net/udp/icrc_patch.h"

#include "daemon/wire/layout.h"

namespace roced::net {
namespace {

// Polynomials are held as in the CRC's register: the top bit is x^0, and the bottom one x^31.
constexpr uint32_t kCrcPolynomial = 0xEDB88320, kUnit = 1U << 31;

constexpr uint32_t times_x(uint32_t value) { return value >> 1 ^ ((value & 1) != 0 ? kCrcPolynomial : 0); }
constexpr uint32_t over_x(uint32_t value) {
  return (value & kUnit) != 0 ? (value ^ kCrcPolynomial) << 1 | 1 : value << 1;
}

constexpr uint32_t repeated(uint32_t (*step)(uint32_t), int times, uint32_t value) {
  for (int i = 0; i < times; i++) value = step(value);
  return value;
}

// By the number of four-byte words.
constexpr auto word_powers(uint32_t (*step)(uint32_t)) {
  std::array<uint32_t, wire::kMaxFrame / 4> powers{kUnit};
  for (size_t i = 1; i < powers.size(); i++) powers[i] = repeated(step, 32, powers[i - 1]);
  return powers;
}
constexpr auto kForward = word_powers(times_x), kBackward = word_powers(over_x);

constexpr auto kByteSteps = [] {
  std::array<uint32_t, 256> steps{};
  for (uint32_t byte = 0; byte < steps.size(); byte++) steps[byte] = repeated(times_x, 8, byte);
  return steps;
}();

uint32_t crc_multiply(uint32_t a, uint32_t b) {
  // With only every fourth bit set, the carries of an integer product cannot reach the next bit that matters.
  constexpr uint64_t kFourths = 0x1111111111111111;
  uint64_t product = 0;
#pragma GCC unroll 4
  for (unsigned lane = 0; lane < 4; lane++) {
    uint64_t sum = 0;
#pragma GCC unroll 4
    for (unsigned i = 0; i < 4; i++) sum ^= (a & kFourths << i) * (b & kFourths << (lane - i) % 4);
    product |= sum & kFourths << lane;
  }
  auto high_terms = static_cast<uint32_t>(product << 1);
  for (int byte = 0; byte < 4; byte++) high_terms = high_terms >> 8 ^ kByteSteps[high_terms & 0xFF];
  return high_terms ^ static_cast<uint32_t>(product >> 31);
}

uint8_t* icrc_of(std::span<uint8_t> frame) { return frame.last(wire::kIcrcBytes).data(); }

size_t words_to_icrc(std::span<uint8_t> frame, const wire::Be16& field) {
  return (icrc_of(frame) - reinterpret_cast<const uint8_t*>(&field)) / 4;
}

// The field starts a word. Returns the change to the ICRC.
uint32_t change_field(std::span<uint8_t> frame, wire::Be16& field, uint16_t value) {
  const uint16_t change = boost::endian::endian_reverse(static_cast<uint16_t>(field ^ value));
  field = value;
  return change == 0 ? 0 : crc_multiply(change, kForward[words_to_icrc(frame, field)]);
}

}  // namespace

void restamp(std::span<uint8_t> frame, uint16_t source_port, uint16_t id) {
  uint8_t* ip = &frame[sizeof(wire::Ethernet)];
  const bool ipv4 = wire::header_at<wire::Ethernet>(frame.data()).type == wire::kEtherTypeIpv4;
  auto& udp = wire::header_at<wire::Udp>(ip + (ipv4 ? sizeof(wire::Ipv4) : sizeof(wire::Ipv6)));
  uint32_t icrc = boost::endian::load_little_u32(icrc_of(frame)) ^ change_field(frame, udp.source_port, source_port);
  if (ipv4) icrc ^= change_field(frame, wire::header_at<wire::Ipv4>(ip).id, id);
  boost::endian::store_little_u32(icrc_of(frame), icrc);
}

bool restore_id(std::span<uint8_t> frame, uint32_t computed) {
  const uint32_t difference = computed ^ boost::endian::load_little_u32(icrc_of(frame));
  if (difference == 0) return true;
  auto& ip = wire::header_at<wire::Ipv4>(&frame[sizeof(wire::Ethernet)]);
  const uint32_t change = crc_multiply(difference, kBackward[words_to_icrc(frame, ip.id)]);
  if (change > UINT16_MAX) return false;
  ip.id = boost::endian::endian_reverse(static_cast<uint16_t>(change));
  ip.checksum = 0;
  ip.checksum = ~wire::ipv4_sum(ip);
  return true;
}

}  // namespace roced::net
