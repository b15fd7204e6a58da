// The udp driver's changes to an ICRC, against computing it afresh.
#include "daemon/net/udp/icrc_patch.h"

#include "daemon/net/address.h"
#include "daemon/wire/encode.h"
#include "daemon/wire/parse.h"
#include "tests/support/common.h"

namespace roced::net {
namespace {

test::Bytes sealed_frame(bool ipv6, uint16_t port, uint16_t id, uint32_t payload) {
  const wire::Route route{.source = parse_address(ipv6 ? "2001:db8::1" : "192.0.2.1").value(),
                          .destination = parse_address(ipv6 ? "2001:db8::2" : "192.0.2.2").value(),
                          .source_port = port,
                          .ipv4_id = id};
  test::Bytes frame = test::pattern(wire::kMaxFrame, payload);
  // A SEND that is its message's first packet.
  frame.resize(wire::write_headers(frame.data(), wire::OuterHeaders(route), {}, payload).frame_bytes);
  wire::seal(frame.data(), frame.size());
  return frame;
}

// As the receiver does, which gets all but the ID.
bool recovers(test::Bytes& frame) {
  wire::header_at<wire::Ipv4>(&frame[sizeof(wire::Ethernet)]).id = 0;
  const size_t covered = frame.size() - sizeof(wire::Ethernet) - wire::kIcrcBytes;
  return restore_id(frame, wire::icrc.one({&frame[sizeof(wire::Ethernet)], static_cast<uint32_t>(covered), false}));
}

TEST_CASE("a frame of any length can be given another port and ID, and its ID can be found again") {
  test::Random random;
  for (uint32_t payload = 0; payload <= wire::kMaxPayload; payload += 4) {
    const bool ipv6 = random.one_in(4);
    const uint16_t port = random.bits(), id = random.bits();
    CAPTURE(payload, ipv6, port, id);
    const test::Bytes expected = sealed_frame(ipv6, port, id, payload);
    test::Bytes frame = sealed_frame(ipv6, random.bits(), 0, payload);
    restamp(frame, random.bits(), random.bits());
    restamp(frame, port, id);
    REQUIRE_SAME(std::span(frame).last(wire::kIcrcBytes), std::span(expected).last(wire::kIcrcBytes));
    if (ipv6) continue;
    REQUIRE(recovers(frame));
    if (id != 0) REQUIRE_SAME(frame, expected);
  }
}

TEST_CASE("no ID excuses one flipped bit") {
  // What a bit does depends only on how far it is from the ID, so the longest frame has every case.
  const test::Bytes intact = sealed_frame(false, 50000, 1234, wire::kMaxPayload + 48);
  constexpr size_t kBth = sizeof(wire::Ethernet) + sizeof(wire::Ipv4) + sizeof(wire::Udp);
  uint32_t excused = 0;
  for (size_t bit = 8 * kBth; bit < 8 * intact.size(); bit++) {
    if (bit / 8 == kBth + offsetof(wire::Bth, congestion_and_qpn)) continue;  // the ICRC leaves it out
    test::Bytes frame = intact;
    frame[bit / 8] ^= 1U << bit % 8;
    excused += recovers(frame) ? 1 : 0;
  }
  CHECK(excused == 0);
}

}  // namespace
}  // namespace roced::net
