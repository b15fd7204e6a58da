// Ports that share a kernel interface.
#include <sys/utsname.h>

#include <csignal>
#include <cstring>

#include "tests/daemon/net/traffic.h"

namespace roced::test {
namespace {

using Catch::Contains;

bool has_xdp(Host& host) { return host.run("ip link show eth0").find("xdp") != std::string::npos; }

bool kernel_has_tcx() {
  utsname system{};
  return uname(&system) == 0 && strverscmp(system.release, "6.6") >= 0;
}

TEST_CASE("the host's other traffic carries on, and nothing is left after SIGKILL") {
  if (!can_make_hosts()) return;
  const std::string kind = GENERATE("af_xdp", "af_packet", "udp");
  CAPTURE(kind);
  Cable cable;
  const Job listener = cable.two.start("iperf3 -s -1 --forceflush");
  REQUIRE(eventually([&] { return listener.text().find("listening") != std::string::npos; }));
  const Job tcp = cable.one.start("iperf3 -c 192.0.2.2 -t 200 -b 20M -i 0.1 --forceflush");
  const auto tcp_advances = [&] {
    const uint64_t before = cable.two.kernel_count("TcpInSegs");
    return eventually([&] { return cable.two.kernel_count("TcpInSegs") > before + 20; }) && !tcp.done();
  };
  REQUIRE(tcp_advances());

  // The udp driver makes the kernel look for a neighbour by a datagram for port 9.
  cable.two.run(R"(nft add table inet test; nft 'add chain inet test in { type filter hook input priority 0; }'
    nft add rule inet test in udp dport 9 drop)");
  cable.start(kind);
  CHECK(has_xdp(cable.two) == (kind == "af_xdp"));
  CHECK_THAT(cable.two.daemon->roce("status --json").text, Contains('"' + kind + '"'));
  End one(cable.one), two(cable.two);
  for (const bool ipv6 : {false, true}) Flow(one, cable.address(1, ipv6), two, cable.address(2, ipv6)).exercise(4);
  CHECK(tcp_advances());
  cable.one.run("ping -c 1 -W 20 192.0.2.2; ping -c 1 -W 20 2001:db8::2");
  for (const char* counter : {"IcmpOutDestUnreachs", "Icmp6OutDestUnreachs", "UdpNoPorts", "Udp6InCsumErrors"}) {
    CHECK(cable.two.kernel_count(counter) == 0);
  }
  // Where nothing discards the frames sooner, the socket that holds the port does.
  const bool reach_udp = kind == "af_packet" && !kernel_has_tcx();
  for (const char* counter : {"UdpInErrors", "Udp6InErrors"})
    CHECK((cable.two.kernel_count(counter) != 0) == reach_udp);
  cable.one.run("echo >/dev/udp/192.0.2.2/4790; echo >/dev/udp/2001:db8::2/4792");
  CHECK(eventually([&] { return cable.two.kernel_count("UdpNoPorts") + cable.two.kernel_count("Udp6NoPorts") == 2; }));

  // Junk for the RoCE port is counted.
  cable.one.run("echo junk >/dev/udp/192.0.2.2/4791");
  CHECK(eventually([&] { return two.daemon.count("/drops/truncated") == 1; }));

  cable.two.daemon->stop(SIGKILL);
  CHECK(eventually([&] { return !has_xdp(cable.two); }));
  CHECK(cable.two.run("ss -Hau0; tc filter show dev eth0 ingress").empty());
  CHECK(tcp_advances());
}

TEST_CASE("a port follows its interface") {
  if (!can_make_hosts()) return;
  const std::string driver = GENERATE("auto", "af_packet", "udp");
  CAPTURE(driver);
  Cable cable;
  for (Host* host : {&cable.one, &cable.two}) host->start_daemon("--interface eth0 --driver " + driver);
  End one(cable.one), two(cable.two);
  Flow flow(one, "192.0.2.1", two, "192.0.2.2");
  flow.exercise();
  const auto reaches_state = [](const End& end, ibv_port_state state) {
    return eventually([&] { return end.port().state == state; });
  };

  INFO("addresses");
  two.device.events();
  cable.two.run("ip addr add 192.0.2.77/24 dev eth0");
  CHECK(two.sees(IBV_EVENT_GID_CHANGE));
  Flow(one, "192.0.2.1", two, "192.0.2.77").exercise();
  two.device.events();
  cable.two.run("ip addr del 192.0.2.77/24 dev eth0");
  CHECK(two.sees(IBV_EVENT_GID_CHANGE));
  CHECK(eventually([&] { return two.gid_index("192.0.2.77") == -1; }));
  CHECK(two.gid_index("192.0.2.2") == 0);

  INFO("a neighbour's MAC address, under a live QP");
  cable.two.run("sysctl -q net.ipv4.conf.eth0.arp_notify=1; ip link set eth0 address 02:00:00:00:00:22");
  flow.exercise();

  INFO("routes, under a live QP");
  cable.two.run("ip addr add 203.0.113.2/32 dev eth0");
  CHECK(one.reach("192.0.2.1", "203.0.113.2") == ENETUNREACH);
  CHECK(one.reach("2001:db8::1", "2001:db8:9::2") == ENETUNREACH);
  cable.one.run(
      "ip neigh add 192.0.2.99 lladdr 02:00:00:00:00:99 dev eth0; ip route add 203.0.113.0/24 via 192.0.2.99");
  const Flow misrouted(one, "192.0.2.1", two, "203.0.113.2", {.timeout = 18});
  REQUIRE(misrouted.a.post(IBV_WR_RDMA_WRITE, {one.near.sge(0, 8)}, two.far.all()) == 0);
  CHECK(misrouted.a.quiet());
  cable.one.run("ip route replace 203.0.113.0/24 via 192.0.2.2");
  CHECK(misrouted.a.sent().status == IBV_WC_SUCCESS);

  INFO("the MTU, which af_xdp has to give way to");
  CHECK(one.port().active_mtu == IBV_MTU_1024);
  for (const auto& [bytes, mtu] : {std::pair{"4180", IBV_MTU_4096}, {"2132", IBV_MTU_2048}}) {
    const ibv_mtu expected = mtu;
    for (Host* host : {&cable.one, &cable.two}) host->run(std::string("ip link set eth0 mtu ") + bytes);
    REQUIRE(eventually([&] { return one.port().active_mtu == expected && two.port().active_mtu == expected; }));
    CHECK(has_xdp(cable.one) == (driver == "auto" && expected != IBV_MTU_4096));
    Flow(one, "2001:db8::1", two, "2001:db8::2").exercise();
    flow.exercise();
  }

  INFO("link state");
  cable.two.run("ip link set eth0 down");
  CHECK(one.sees(IBV_EVENT_PORT_ERR));
  CHECK(reaches_state(two, IBV_PORT_DOWN));
  CHECK(one.reach("192.0.2.1", "192.0.2.2") == ENETDOWN);
  const std::string asleep = "cat /proc/" + std::to_string(two.daemon.pid()) + "/task/*/stat | grep -F '(worker0) S'";
  CHECK(eventually([&] { return shell(asleep).status == 0; }));
  cable.two.run("ip link set eth0 up");
  CHECK(one.sees(IBV_EVENT_PORT_ACTIVE));
  flow.exercise();

  INFO("an interface that is deleted and made again");
  cable.one.run("ip link del eth0");
  CHECK(reaches_state(one, IBV_PORT_DOWN));
  CHECK(eventually([&] { return one.gid_index("192.0.2.1") == -1; }));
  cable.one.plug("eth0", cable.two, "eth0");
  cable.one.run("ip addr add 192.0.2.1/24 dev eth0");
  cable.two.run("ip addr add 192.0.2.2/24 dev eth0");
  Flow(one, "192.0.2.1", two, "192.0.2.2").exercise();
  CHECK(one.gid_index("192.0.2.1") == 0);
}

TEST_CASE("af_xdp damages no frame when it is overloaded from another core") {
  const std::optional<std::string> cores = need_two_cores();  // as in "--cores A,B"
  if (!cores || !can_make_hosts()) return;
  Cable cable;
  cable.start(1, "af_xdp", cores->substr(0, cores->find(',')));
  cable.start(2, "af_xdp", "--cores " + cores->substr(cores->find(',') + 1));
  const std::string writes = kOverRoced + "ib_write_bw -F -x 0 -q 48 -t 32 -n 150";
  run_pair(cable.two, writes, cable.one, writes + " 192.0.2.2");
  CHECK(cable.two.daemon->count("/drops/truncated") == 0);
  CHECK(cable.two.daemon->count("/drops/bad_icrc") == 0);
}

TEST_CASE("a silent neighbour is an error, not a hang") {
  if (!can_make_hosts()) return;
  Cable cable;
  cable.start(1, "af_packet");
  CHECK(End(cable.one).reach("192.0.2.1", "192.0.2.50") == EHOSTUNREACH);
}

TEST_CASE("af_xdp takes a frame whose tag carries only a priority, and leaves a VLAN's to the kernel") {
  if (!can_make_hosts()) return;
  Cable cable;
  cable.two.run("ip link set eth0 address 02:00:00:00:00:02");
  cable.start(2, "af_xdp");
  const Daemon& daemon = *cable.two.daemon;
  // Four bytes of junk for 192.0.2.2, port 4791.
  const auto send_tagged = [&](const std::string& tag) {
    cable.one.run(R"(python3 -c 'import socket, sys; link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW))"
                  R"(; link.sendto(bytes.fromhex(sys.argv[1]), ("eth0", 0))' )"
                  "0200000000020200000000018100" +
                  tag + "080045000020000040004011b6c9c0000201c0000202c00012b7000c00006a756e6b");
  };
  send_tagged("6005");
  send_tagged("6000");
  CHECK(eventually([&] { return daemon.count("/drops/truncated") == 1; }));
  CHECK(daemon.count("/devices/0/drops/foreign") == 0);
}

TEST_CASE("af_packet stands in where af_xdp cannot attach, and each needs only its capabilities") {
  if (!can_make_hosts()) return;
  Cable cable;
  const auto with = [](const std::string& capabilities) { return "setpriv --bounding-set=-all," + capabilities; };
  CHECK(cable.one.start_daemon("--interface eth0", with("+net_raw")).logs("through af_packet, since af_xdp failed"));
  CHECK(
      cable.two.start_daemon("--interface eth0", with("+net_raw,+net_admin,+bpf,+ipc_lock")).logs("through af_xdp\n"));
  {
    End one(cable.one), two(cable.two);
    for (const bool ipv6 : {false, true}) Flow(one, cable.address(1, ipv6), two, cable.address(2, ipv6)).exercise();
  }
  // A bridge has no XDP of its own, so af_xdp has to be asked for.
  cable.one.daemon.reset();
  cable.one.run(
      "ip addr flush eth0; ip link add br0 up type bridge; ip link set eth0 master br0; ip addr add 192.0.2.9/24 dev "
      "br0");
  for (const std::string flags : {"", "--driver af_xdp"}) {
    CHECK(cable.one.start_daemon("--interface br0 " + flags)
              .logs(flags.empty() ? "through af_packet" : "through af_xdp"));
    End one(cable.one), two(cable.two);
    Flow(one, "192.0.2.9", two, "192.0.2.2").exercise();
  }
}

}  // namespace
}  // namespace roced::test
