#include <isa-l/crc.h>

#include <set>

#include "daemon/wire/parse.h"
#include "tests/support/capture.h"

namespace roced::test {
namespace {

using namespace wire;

constexpr size_t kIp = sizeof(Ethernet);

bool is_ipv4(const Bytes& frame) { return header_at<Ethernet>(frame.data()).type == kEtherTypeIpv4; }

Drop verdict(const Bytes& frame) {
  Packet packet;
  return parse(frame, packet);
}

uint32_t icrc_of(const Bytes& frame) { return icrc.one(covered_in(frame.data(), frame.size())); }

// The bits of each byte, counted from the IP header, that the ICRC leaves out.
uint8_t variant_bits(bool ipv4, size_t at) {
  const std::set<size_t> whole =
      ipv4 ? std::set<size_t>{1, 8, 10, 11, 26, 27, 32} : std::set<size_t>{1, 2, 3, 7, 46, 47, 52};
  return whole.contains(at) ? 0xFF : !ipv4 && at == 0 ? 0x0F : 0;
}

Route route_of(const Bytes& frame) {
  const auto& ethernet = header_at<Ethernet>(frame.data());
  Route route{ethernet.source, ethernet.destination};
  if (is_ipv4(frame)) {
    const auto& ip = header_at<Ipv4>(&frame[kIp]);
    route.source = Gid::from_ipv4(ip.source);
    route.destination = Gid::from_ipv4(ip.destination);
    route.traffic_class = ip.traffic_class;
    route.hop_limit = ip.ttl;
    route.ipv4_id = ip.id;
  } else {
    const auto& ip = header_at<Ipv6>(&frame[kIp]);
    route.source = {ip.source};
    route.destination = {ip.destination};
    route.traffic_class = ip.version_class_label >> 20;
    route.flow_label = ip.version_class_label & 0xFFFFF;
    route.hop_limit = ip.hop_limit;
  }
  route.source_port = header_at<Udp>(&frame[kIp + (is_ipv4(frame) ? sizeof(Ipv4) : sizeof(Ipv6))]).source_port;
  return route;
}

Bytes from_hex(const std::string& hex) {
  Bytes frame(kIp);
  for (size_t i = 0; i < hex.size(); i += 2) frame.push_back(std::stoi(hex.substr(i, 2), nullptr, 16));
  header_at<Ethernet>(frame.data()).type = hex[0] == '4' ? kEtherTypeIpv4 : kEtherTypeIpv6;
  return frame;
}

const Route kRoute{{}, {}, Gid::from_ipv4({192, 0, 2, 1}), Gid::from_ipv4({192, 0, 2, 2}), 0xC000};

TEST_CASE("every Soft-RoCE frame passes the ICRC check") {
  const std::vector<Bytes> frames = softroce_frames();
  REQUIRE(frames.size() == 128);
  for (const Bytes& frame : frames) CHECK(verdict(frame) == Drop::kNone);
}

TEST_CASE("a flipped bit fails the ICRC check exactly when it is covered") {
  for (Bytes frame : softroce_frames()) {
    const uint32_t good = icrc_of(frame);
    size_t wrong = 0;
    for (size_t at = kIp; at < frame.size(); at++) {
      const uint8_t variant = variant_bits(is_ipv4(frame), at - kIp);
      for (unsigned bit = 1; bit < 0x100; bit <<= 1) {
        frame[at] ^= bit;
        const bool covered = (variant & bit) == 0;
        if (at < frame.size() - kIcrcBytes && (icrc_of(frame) != good) != covered) wrong++;
        if (covered && verdict(frame) == Drop::kNone) wrong++;
        frame[at] ^= bit;
      }
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("Soft-RoCE's frames encode again to the same bytes, but for MigReq") {
  size_t count = 0;
  for (Bytes frame : softroce_frames()) {
    frame[kIp + (is_ipv4(frame) ? sizeof(wire::Ipv4) : sizeof(wire::Ipv6)) + sizeof(wire::Udp) + 1] |= 0x40;
    wire::seal(frame.data(), frame.size());
    Decoded packet;
    REQUIRE(decode_frame(frame, packet) == Drop::kNone);
    CHECK_SAME(encode(route_of(frame), packet, packet.payload), frame);
    count++;
  }
  CHECK(count == 128);
}

TEST_CASE("the ICRC of published vectors") {
  const std::string hello = "c13212b7002000000470ffff000000128000000168656c6c6f000000";
  CHECK(verdict(from_hex("45c2003c718c4000401191610a0011010a001201000012b7002800008100ffff4000011800000000" +
                         std::string(32, '0') + "82fd002a")) == Drop::kNone);
  CHECK(verdict(from_hex("45000034000040004011b6b5c0000201c0000202" + hello + "41e63d0f")) == Drop::kNone);
  CHECK(verdict(from_hex("600001320020114020010db800000000000000000000000120010db8000000000000000000000002" + hello +
                         "958604cc")) == Drop::kNone);
}

TEST_CASE("every ICRC kernel agrees with plain CRC-32 at every length") {
  const bool ipv6 = GENERATE(false, true);
  const uint32_t headers = ipv6 ? 60 : 40;
  Random random;
  Bytes data(8 + 4200);
  random.fill(data);
  Bytes masked = data;
  std::fill_n(masked.begin(), 8, 0xFF);
  for (size_t at = 0; at < headers; at++) masked[8 + at] |= variant_bits(!ipv6, at);
  for (const IcrcKernel& kernel : icrc_kernels()) {
    size_t wrong = 0;
    for (uint32_t length = headers; length <= 4200; length++) {
      const Bytes exact(data.begin(), data.begin() + 8 + length);  // so ASan sees any overrun
      wrong += kernel.one({&exact[8], length, ipv6}) != crc32_gzip_refl_base(0, masked.data(), 8 + length) ? 1 : 0;
    }
    INFO(kernel.name);
    CHECK(wrong == 0);
  }
}

TEST_CASE("the ICRCs of any mix of packets are those of its packets, one by one") {
  Random random;
  for (const IcrcKernel& kernel : icrc_kernels()) {
    size_t wrong = 0;
    for (int round = 0; round < 1000; round++) {
      std::vector<Bytes> frames(random.below(12));
      std::vector<Covered> packets;
      for (Bytes& frame : frames) {
        const bool ipv6 = random.one_in(2);
        const auto length = static_cast<uint32_t>((ipv6 ? 60 : 40) + 4 * random.below(random.one_in(8) ? 1030 : 90));
        frame.resize(8 + length);
        random.fill(frame);
        packets.push_back({&frame[8], length, ipv6});
      }
      std::vector<uint32_t> icrcs(packets.size());
      kernel.many(packets, icrcs.data());
      for (size_t i = 0; i < packets.size(); i++) wrong += icrcs[i] != icrc_kernels().back().one(packets[i]) ? 1 : 0;
    }
    INFO(kernel.name);
    CHECK(wrong == 0);
  }
}

TEST_CASE("a kernel that copies the payload in makes the frame that sealing it afterwards would") {
  if (icrc.copying == nullptr) WARN("nothing to test: this processor has no kernel that copies");
  const Opcode opcode = GENERATE(Opcode::kWriteMiddle, Opcode::kReadResponseFirst, Opcode::kWriteOnlyImmediate);
  Route route = kRoute;
  route.source.bytes[0] = route.destination.bytes[0] = GENERATE(0, 0xFD);  // IPv4 and IPv6
  for (const IcrcKernel& kernel : icrc_kernels()) {
    if (kernel.copying == nullptr) continue;
    size_t wrong = 0;
    for (size_t length = kLeastCopiedPayload; length <= kMaxPayload; length++) {
      const Bytes source = pattern(length + length % 67, length);  // the payload ends it, at every alignment
      const std::span payload = std::span(source).last(length);
      const Bytes expected = encode(route, {.opcode = opcode}, payload);
      Bytes frame(expected.size(), 0xEE);  // so ASan sees any overrun
      const Draft draft = write_headers(frame.data(), OuterHeaders(route), {.opcode = opcode}, length);
      const Covered packet = covered_in(frame.data(), frame.size());
      store_icrc(packet, kernel.copying(packet, {draft.payload, length}, payload.data()));
      wrong += frame == expected ? 0 : 1;
    }
    INFO(kernel.name);
    CHECK(wrong == 0);
  }
}

TEST_CASE("a bad frame is dropped with its reason") {
  const Bytes good = encode(kRoute, {.opcode = Opcode::kSendOnly}, pattern(8));
  const auto changed = [&](size_t at, uint8_t value, bool reseal) {
    Bytes frame = good;
    frame[at] = value;
    auto& ip = header_at<Ipv4>(&frame[kIp]);
    ip.checksum = 0;
    ip.checksum = ~ipv4_sum(ip);
    if (reseal) seal(frame.data(), frame.size());
    return verdict(frame);
  };
  CHECK(changed(12, 0x81, false) == Drop::kNotRoce);
  CHECK(changed(kIp + 9, 6, true) == Drop::kNotRoce);
  CHECK(changed(kIp + 23, 0, true) == Drop::kNotRoce);
  CHECK(changed(kIp, 0x46, true) == Drop::kBadIpHeader);
  CHECK(changed(kIp + 6, 0x20, true) == Drop::kBadIpHeader);
  CHECK(changed(kIp + 25, 8, true) == Drop::kBadLength);
  CHECK(changed(kIp + 29, 1, true) == Drop::kBadVersion);
  CHECK(changed(kIp + 28, 0x13, true) == Drop::kTruncated);  // an AtomicETH does not fit in 8 bytes
  CHECK(changed(kIp + 41, 0, false) == Drop::kBadIcrc);
  CHECK(changed(kIp + 8, 1, false) == Drop::kNone);  // a router's change of TTL

  Bytes padded = good;
  padded.resize(good.size() + 9);
  CHECK(verdict(padded) == Drop::kNone);
  for (Bytes frame = good; !frame.empty();) {
    frame.pop_back();
    CHECK(verdict(Bytes(frame)) == Drop::kTruncated);
  }
}

TEST_CASE("PSNs wrap") {
  CHECK(Psn(0xFFFFFF) + 1 == Psn(0));
  CHECK(Psn(0).previous() == Psn(0xFFFFFF));
  CHECK(Psn(2).since(Psn(0xFFFFFE)) == 4);
  CHECK(Psn(1).since(Psn(2)) == 0xFFFFFF);
}

TEST_CASE("RNR waits are those of the specification") {
  const std::array<int, 32> microseconds{655360, 10,    20,    30,     40,     60,     80,     120,
                                         160,    240,   320,   480,    640,    960,    1280,   1920,
                                         2560,   3840,  5120,  7680,   10240,  15360,  20480,  30720,
                                         40960,  61440, 81920, 122880, 163840, 245760, 327680, 491520};
  for (uint8_t code = 0; code < 32; code++) CHECK(rnr_wait(rnr_syndrome(code)).count() == microseconds[code]);
}

TEST_CASE("the UDP source port is derived as Linux derives it") {
  CHECK(source_port_for(0, Qpn{0x11}, Qpn{0x12}) == 0xC132);
  CHECK(source_port_for(0, Qpn{0x123456}, Qpn{0xABCDEF}) == 0xC3C8);
  CHECK(source_port_for(0xFC001, Qpn{1}, Qpn{2}) == 0xC03E);
}

}  // namespace
}  // namespace roced::test
