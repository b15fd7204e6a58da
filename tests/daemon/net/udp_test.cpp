// Ports on ordinary UDP sockets.
#include <netinet/in.h>
#include <sys/syscall.h>

#include <filesystem>
#include <thread>

#include "ipc/support/fd.h"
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

// The limit is the whole machine's, so the daemon's sockets are given what it would have left them.
void limit_socket_buffers(const Daemon& daemon, int bytes) {
  const auto process = ipc::Fd::checked(static_cast<int>(syscall(SYS_pidfd_open, daemon.pid(), 0)), "pidfd_open");
  int limited = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/" + std::to_string(daemon.pid()) + "/fd")) {
    const ipc::Fd fd(static_cast<int>(syscall(SYS_pidfd_getfd, process.get(), std::stoi(entry.path().filename()), 0)));
    int protocol = 0;
    socklen_t size = sizeof protocol;
    if (getsockopt(fd.get(), SOL_SOCKET, SO_PROTOCOL, &protocol, &size) != 0 || protocol != IPPROTO_UDP) continue;
    for (const int name : {SO_RCVBUF, SO_SNDBUF}) REQUIRE(setsockopt(fd.get(), SOL_SOCKET, name, &bytes, size) == 0);
    limited++;
  }
  REQUIRE(limited > 0);
}

TEST_CASE("udp carries more at once than a socket of the usual size holds") {
  if (!can_make_hosts()) return;
  Cable cable;
  for (Host* host : {&cable.one, &cable.two}) host->run("ip link set eth0 mtu 4200");
  cable.start("udp");
  for (const Host* host : {&cable.one, &cable.two}) limit_socket_buffers(*host->daemon, 212992);
  End one(cable.one), two(cable.two);
  std::deque<Flow> flows;
  while (flows.size() < 16) flows.emplace_back(one, cable.address(1), two, cable.address(2), Marks{.timeout = 15});
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    (opcode == IBV_WR_RDMA_WRITE ? one.near : two.far).fill(opcode + 1);
    for (const Flow& flow : flows) REQUIRE(flow.a.post(opcode, {one.near.all()}, two.far.all()) == 0);
    for (const Flow& flow : flows) REQUIRE(flow.a.sent().status == IBV_WC_SUCCESS);
    CHECK_SAME(one.near.bytes, two.far.bytes);
  }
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

TEST_CASE("frames that the queueing discipline drops are counted as unsent") {
  if (!can_make_hosts()) return;
  const auto [driver, ipv6] = GENERATE(table<std::string, bool>({{"udp", false}, {"udp", true}, {"af_packet", false}}));
  CAPTURE(driver, ipv6);
  Cable cable;
  cable.start(driver);
  End one(cable.one), two(cable.two);
  Flow flow(one, cable.address(1, ipv6), two, cable.address(2, ipv6), {.timeout = 12});
  flow.exercise();
  const auto sent = [&] { return one.daemon.total("frames_sent") - one.daemon.count("/devices/0/drops/unsent"); };
  cable.one.run("tc qdisc add dev eth0 root pfifo limit 0");
  const uint64_t before = sent();
  CHECK(flow.write() == IBV_WC_RETRY_EXC_ERR);
  CHECK(one.daemon.count("/devices/0/drops/unsent") > 0);
  CHECK(sent() == before);
}

TEST_CASE("over udp, ICMP errors from a dead peer cost other peers no frame") {
  if (!can_make_hosts()) return;
  const bool ipv6 = GENERATE(false, true);
  Cable cable;
  cable.two.run(R"(ip addr add 192.0.2.3/24 dev eth0; ip addr add 2001:db8::3/64 dev eth0 nodad
    sysctl -q net.ipv4.icmp_ratemask=0 net.ipv6.icmp.ratelimit=0
    nft 'table inet dead { chain in { type filter hook input priority 0;
      ip daddr 192.0.2.3 udp dport 4791 reject; ip6 daddr 2001:db8::3 udp dport 4791 reject; }; }')");
  cable.start("udp");
  End one(cable.one), two(cable.two);
  // Enough of each for some to share a socket.
  std::deque<Flow> live, dead;
  while (live.size() < 17) {
    live.emplace_back(one, cable.address(1, ipv6), two, cable.address(2, ipv6));
    dead.emplace_back(one, cable.address(1, ipv6), two, cable.address(3, ipv6), Marks{.timeout = 12});
  }
  for (const Flow& flow : dead) REQUIRE(flow.a.post(IBV_WR_RDMA_WRITE, {one.near.sge(0, 8)}, two.far.all()) == 0);
  for (const Flow& flow : dead) REQUIRE(flow.a.sent().status == IBV_WC_RETRY_EXC_ERR);
  for (const Flow& flow : live) REQUIRE(flow.a.run(IBV_WR_RDMA_WRITE, {one.near.sge(0, 8)}, two.far.all()) == kOk);
  CHECK(cable.one.kernel_count(ipv6 ? "Icmp6InDestUnreachs" : "IcmpInDestUnreachs") >= dead.size());
  CHECK(one.daemon.count("/devices/0/drops/unsent") == 0);
}

TEST_CASE("udp sends frames one by one where the kernel will not cut up a datagram") {
  if (!can_make_hosts()) return;
  const int error = GENERATE(EINVAL, EIO);
  Cable cable;
  cable.one.start_daemon("--interface eth0 --driver udp", "env LD_PRELOAD=" ROCED_BUILD_DIR
                                                          "/tests/daemon/net/libno-segmenting.so ROCED_TEST_ERRNO=" +
                                                              std::to_string(error));
  cable.start(2, "af_packet");
  End one(cable.one), two(cable.two);
  Flow(one, cable.address(1), two, cable.address(2)).exercise(2);
  CHECK(one.daemon.count("/devices/0/drops/unsent") == 0);
  CHECK(two.daemon.count("/drops/bad_icrc") == 0);
  CHECK(cable.one.kernel_count("UdpOutDatagrams") >= one.daemon.total("frames_sent"));
}

TEST_CASE("udp keeps each QP's frames in order, on its own worker, when the receiver's kernel joins them") {
  if (!can_make_hosts()) return;
  const auto [sender, workers, ipv6] = GENERATE(table<std::string, int, bool>(
      {{"udp", 2, false}, {"udp", 4, true}, {"udp", 3, false}, {"af_packet", 3, false}, {"af_packet", 2, true}}));
  CAPTURE(sender, workers, ipv6);
  Cable cable;
  // A veth then receives as a NIC does, and holds frames for 1 ms in the hope of more.
  cable.one.run("ethtool -K eth0 tso off tx-udp-segmentation off");
  cable.two.run(R"(ethtool -K eth0 gro on
    unshare -m sh -c 'mount -t sysfs none /sys; echo 1000000 >/sys/class/net/eth0/gro_flush_timeout')");
  cable.start(1, sender);
  cable.start(2, "udp", "--workers " + std::to_string(workers));
  End one(cable.one), two(cable.two);
  std::deque<Flow> flows;
  while (flows.size() < 48) flows.emplace_back(one, cable.address(1, ipv6), two, cable.address(2, ipv6));
  for (int round = 0; round < 10; round++) {
    for (const Flow& flow : flows) REQUIRE(flow.a.post(IBV_WR_RDMA_WRITE, {one.near.sge(0, 64)}, two.far.all()) == 0);
    std::this_thread::sleep_for(std::chrono::microseconds(700));
  }
  for (int round = 0; round < 10; round++) {
    for (const Flow& flow : flows) REQUIRE(flow.a.sent().status == kOk);
  }
  const uint64_t datagrams = cable.two.kernel_count(ipv6 ? "Udp6InDatagrams" : "UdpInDatagrams");
  if (sender == "udp") CHECK(datagrams < cable.one.kernel_count(ipv6 ? "Udp6OutDatagrams" : "UdpOutDatagrams"));
  CHECK(two.daemon.total("sequence_naks_sent") == 0);
  CHECK(two.daemon.total("frames_handed_off") == 0);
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
