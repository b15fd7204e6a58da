// The parts of a port that need neither DPDK nor a kernel.
#include "daemon/net/device.h"
#include "daemon/net/ip/ip_host.h"
#include "daemon/net/ip/neighbours.h"
#include "daemon/net/queues/receive_filter.h"
#include "daemon/wire/encode.h"
#include "ipc/support/error.h"
#include "tests/support/common.h"

namespace roced::net {
namespace {

constexpr wire::Mac kOurMac{2, 0, 0, 0, 0, 1}, kTheirMac{2, 0, 0, 0, 0, 2};

wire::Gid ip(const std::string& text) { return parse_address(text).value(); }

int error_of(Neighbours& neighbours, const wire::Gid& address) {
  try {
    neighbours.find(address);
    return 0;
  } catch (const ipc::Error& error) {
    return error.code();
  }
}

TEST_CASE("a prefix holds the addresses that share its first bits") {
  CHECK(Prefix{ip("10.0.0.1"), 23}.contains(ip("10.0.1.255")));
  CHECK(!Prefix{ip("10.0.0.1"), 23}.contains(ip("10.0.2.0")));
  CHECK(!Prefix{ip("10.0.0.1"), 32}.contains(ip("10.0.0.0")));
  CHECK(Prefix{ip("2001:db8::1"), 127}.contains(ip("2001:db8::")));
  CHECK(!Prefix{ip("2001:db8::1"), 0}.contains(ip("10.0.0.1")));
}

TEST_CASE("the RoCE MTU is the largest that fits with every header") {
  CHECK(!roce_mtu(339));
  CHECK(roce_mtu(340) == IBV_MTU_256);
  CHECK(roce_mtu(1500) == IBV_MTU_1024);
  CHECK(roce_mtu(4179) == IBV_MTU_2048);
  CHECK(roce_mtu(4180) == IBV_MTU_4096);
}

TEST_CASE("an address keeps its GID index, and a link-local one leaves index 0 free") {
  Device device{0, "roced0"};
  device.set_addresses({ip("fe80::1")});
  CHECK(device.index_of(ip("fe80::1")) == 1);
  device.set_addresses({ip("fe80::1"), ip("2001:db8::1"), ip("10.0.0.1")});
  CHECK(device.index_of(ip("10.0.0.1")) == 0);
  device.set_addresses({ip("2001:db8::1")});
  CHECK(device.index_of(ip("2001:db8::1")) == 2);
  CHECK(device.gids[0].empty());

  std::vector<wire::Gid> too_many{ip("2001:db8::1")};
  for (uint8_t i = 0; i < 40; i++) too_many.push_back(wire::Gid::from_ipv4({10, 0, 0, i}));
  device.set_addresses(too_many);
  CHECK(device.index_of(ip("2001:db8::1")) == 2);
  CHECK(std::ranges::none_of(device.gids, &wire::Gid::empty));
}

TEST_CASE("a neighbour is asked for, given up on, and forgotten when no path needs it") {
  int asked = 0;
  Neighbours neighbours([&](const wire::Gid& /*address*/) {
    asked++;
    return std::nullopt;
  });
  const auto pass = [&](uint32_t ticks) {
    while (ticks-- != 0) neighbours.tick();
  };
  const wire::Gid peer = ip("10.0.0.2");
  neighbours.learn(peer, kTheirMac);
  CHECK(error_of(neighbours, peer) == EINPROGRESS);
  pass(Neighbours::kLookupTicks - 1);
  CHECK(error_of(neighbours, peer) == EINPROGRESS);
  CHECK(asked == 4);
  pass(1);
  CHECK(error_of(neighbours, peer) == EHOSTUNREACH);
  pass(Neighbours::kTicksPerSecond);
  CHECK(error_of(neighbours, peer) == EINPROGRESS);

  neighbours.learn(peer, kTheirMac);
  CHECK(neighbours.take_change());
  neighbours.learn(peer, kTheirMac);
  CHECK(!neighbours.take_change());
  for (int sweep = 0; sweep < 3; sweep++) {
    asked = 0;
    pass(Neighbours::kSweep);
    CHECK(asked == 1);
    CHECK(neighbours.take_change());
    CHECK(neighbours.find(peer) == kTheirMac);
  }
  pass(2 * Neighbours::kSweep);
  CHECK(error_of(neighbours, peer) == EINPROGRESS);
}

TEST_CASE("the receive filter keeps only RoCEv2 for this MAC address, VLAN and IP address") {
  const ReceiveFilter receive_filter{kOurMac, 5, {ip("10.0.0.1"), ip("239.1.1.1"), ip("2001:db8::1")}};
  const auto judge = [&](const wire::Mac& mac, const std::string& address, uint16_t tag) {
    std::array<uint8_t, 128> frame{};
    wire::OuterHeaders({kTheirMac, mac, ip(address), ip(address)}).write(frame.data(), 16);
    return receive_filter.judge(frame, tag) == ReceiveFilter::Verdict::kRoce;
  };
  CHECK(judge(kOurMac, "10.0.0.1", 5));
  CHECK(judge(kOurMac, "2001:db8::1", 0x6005));
  CHECK(judge(multicast_mac(ip("239.1.1.1")), "239.1.1.1", 5));
  CHECK(!judge(multicast_mac(ip("239.1.1.2")), "239.1.1.2", 5));
  CHECK(!judge(kTheirMac, "10.0.0.1", 5));
  CHECK(!judge(kOurMac, "10.0.0.3", 5));
  CHECK(!judge(kOurMac, "10.0.0.1", 0));
  CHECK(!judge(kOurMac, "10.0.0.1", 6));
}

TEST_CASE("damaged ARP and neighbour discovery frames are ignored or answered, and never misread") {
  const IpHost ours(kOurMac, {{ip("10.0.0.1"), 24}, {ip("2001:db8::1"), 64}});
  const IpHost theirs(kTheirMac, {{ip("10.0.0.2"), 24}, {ip("2001:db8::2"), 64}});
  const wire::Gid target = ip(GENERATE("10.0.0.1", "2001:db8::1"));
  const IpHost::Bytes question = theirs.solicitation(target);
  const std::optional<IpHost::Sighting> answer = theirs.receive(ours.receive(question).reply).sighting;
  REQUIRE(answer);
  CHECK((answer->address == target && answer->mac == kOurMac));
  CHECK(theirs.receive(question).reply.empty());

  const size_t needed = target.is_ipv4() ? 42 : question.size();
  for (size_t size = 0; size < needed; size++) {
    const IpHost::Bytes cut(question.begin(), question.begin() + size);
    CHECK(ours.receive(cut).reply.empty());
    CHECK(ReceiveFilter{kOurMac, 0, {target}}.judge(cut, 0) != ReceiveFilter::Verdict::kRoce);
  }
  // Swapping two 16-bit words keeps a checksum right, so the damage reaches the option parser.
  test::Random random;
  for (int round = 0; round < 20000; round++) {
    IpHost::Bytes frame = question;
    const auto word = [&] { return frame.begin() + 2 * random.below(frame.size() / 2); };
    const auto first = word(), second = word();
    if (first != second) std::swap_ranges(first, first + 2, second);
    const IpHost::Reaction reaction = ours.receive(frame);
    if (reaction.reply.empty()) continue;
    const std::optional<IpHost::Sighting> told = theirs.receive(reaction.reply).sighting;
    if (!told || told->mac != kOurMac || told->address != target) FAIL("a wrong reply in round " << round);
  }
}

}  // namespace
}  // namespace roced::net
