// Ports on ordinary UDP sockets.
#include "tests/daemon/net/traffic.h"

namespace roced::test {
namespace {

TEST_CASE("with no capability, auto chooses udp, whose frames suit drivers that see the real headers") {
  if (!can_make_hosts()) return;
  // A veth passes a datagram of many segments whole, unless the far end has XDP.
  const auto [peer, mtu] = GENERATE(table<std::string, std::string>(
      {{"af_xdp", "1500"}, {"af_packet", "1500"}, {"af_packet", "4200"}, {"udp", "4200"}}));
  CAPTURE(peer, mtu);
  Cable cable;
  for (Host* host : {&cable.one, &cable.two}) host->run("ip link set eth0 mtu " + mtu);
  CHECK(cable.one.start_daemon("--interface eth0", kPowerless).logs("through udp, since af_packet failed"));
  cable.start(2, peer);
  End one(cable.one), two(cable.two);
  for (const bool ipv6 : {false, true}) {
    Flow flow(one, cable.address(1, ipv6), two, cable.address(2, ipv6));
    flow.exercise(2);
    for (int i = 0; i < 40; i++) REQUIRE(flow.a.post(IBV_WR_RDMA_WRITE, {one.near.sge(0, 8)}, two.far.all()) == 0);
    for (int i = 0; i < 40; i++) REQUIRE(flow.a.sent().status == IBV_WC_SUCCESS);
  }
  for (const End* end : {&one, &two}) {
    for (const std::string drop : {"bad_icrc", "truncated", "bad_length", "bad_ip_header"}) {
      CHECK(end->daemon.count("/drops/" + drop) == 0);
    }
  }
  CHECK(cable.one.kernel_count("UdpOutDatagrams") < one.daemon.count("/workers/0/frames_sent") / 4);
}

TEST_CASE("over udp, damaged frames are dropped and congestion marks are answered") {
  if (!can_make_hosts()) return;
  Cable cable;
  cable.start("udp");
  End one(cable.one), two(cable.two);
  Flow ipv4(one, cable.address(1), two, cable.address(2), {.timeout = 14}),
      ipv6(one, cable.address(1, true), two, cable.address(2, true), {.timeout = 14});
  for (Flow* flow : {&ipv4, &ipv6}) {
    const uint64_t damaged = two.daemon.count("/drops/bad_icrc"),
                   notices = one.daemon.count("/workers/0/cnps_received");
    REQUIRE(one.daemon.roce("fault set roced0 --corrupt 3% --ecn 3%").status == 0);
    flow->exercise(2);
    CHECK(two.daemon.count("/drops/bad_icrc") > damaged);
    CHECK(one.daemon.count("/workers/0/cnps_received") > notices);
  }
}

TEST_CASE("datagrams of any size for the udp driver are counted, and harm nothing") {
  if (!can_make_hosts()) return;
  Cable cable;
  cable.start("udp");
  cable.one.run(R"(python3 -c "
import socket
for family, address in (socket.AF_INET, '192.0.2.2'), (socket.AF_INET6, '2001:db8::2'):
    for size in 0, 1, 15, 4300, 65500:
        socket.socket(family, socket.SOCK_DGRAM).sendto(bytes(size), (address, 4791))
    for size in 16, 600, 4144:
        socket.socket(family, socket.SOCK_DGRAM).sendto(b'x' * size, (address, 4791))
")");
  End one(cable.one), two(cable.two);
  CHECK(eventually([&] { return two.daemon.count("/drops/truncated") + two.daemon.count("/drops/bad_icrc") == 16; }));
  Flow(one, cable.address(1), two, cable.address(2)).exercise();
}

}  // namespace
}  // namespace roced::test
