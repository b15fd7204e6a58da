// Ports with addresses of their own, checked against the kernel's IP stack.
#include <fmt/format.h>

#include <csignal>

#include "tests/daemon/net/traffic.h"

namespace roced::test {
namespace {

TEST_CASE("a DPDK port answers ARP, neighbour discovery and pings, and talks to an interface port") {
  if (!can_make_hosts()) return;
  Cable cable;
  cable.one.start_daemon("--dpdk net_af_packet0,iface=eth0 --address 2001:db8::7/64 --address 192.0.2.7/24");
  for (const std::string address : {"192.0.2.7", "2001:db8::7"}) {
    cable.two.run(fmt::format("ip neigh flush all; ping -c 1 -W 20 {0}; ping -c 1 -W 20 -s 1401 -p a5 {0}", address));
  }
  CHECK(cable.two.kernel_count("IcmpInCsumErrors") + cable.two.kernel_count("Icmp6InCsumErrors") == 0);
  // The kernel's duplicate address detection finds the address taken.
  cable.two.run("sysctl -q net.ipv6.conf.eth0.accept_dad=1; ip addr add 2001:db8::7/64 dev eth0");
  CHECK(eventually([&] { return !cable.two.run("ip addr show dadfailed").empty(); }));
  cable.two.run("ip addr del 2001:db8::7/64 dev eth0");

  // A new daemon knows no neighbours, and must ask the kernel at the other end.
  cable.one.start_daemon("--dpdk net_af_packet0,iface=eth0 --address 2001:db8::8/64 --address 192.0.2.8/24");
  cable.start(2, "af_xdp");
  End one(cable.one), two(cable.two);
  CHECK(one.gid_index("192.0.2.8") == 0);
  Flow(one, "192.0.2.8", two, "192.0.2.2").exercise();
  Flow(one, "2001:db8::8", two, "2001:db8::2").exercise();
  CHECK(one.reach("192.0.2.8", "203.0.113.1") == ENETUNREACH);
}

TEST_CASE("DPDK ports talk on a VLAN, which keeps them from other ports") {
  if (!can_make_hosts()) return;
  Host one, two, bridge;
  one.plug("eth0", bridge, "eth1");
  two.plug("eth0", bridge, "eth2");
  bridge.run(R"(ip link add br0 up type bridge; ip link set eth1 master br0; ip link set eth2 master br0
    nft -f - <<END
      table bridge test {
        chain through {
          type filter hook forward priority 0
          vlan id 5 vlan pcp 3 counter comment "tagged"
          vlan id 5 vlan pcp 5 udp checksum 0 counter comment "by level"
        }
      }
END)");
  const std::string port = "--dpdk net_af_packet0,iface=eth0 --vlan 5";
  one.start_daemon(port + " --address 192.0.2.1/24 --address 2001:db8::1/64");
  // The interface beneath has the same address and MAC address, so only the tag tells the two ports apart.
  two.run("ip addr add 192.0.2.2/24 dev eth0");
  two.start_daemon(port + " --address 192.0.2.2/24 --address 2001:db8::2/64");
  const Daemon untagged("--interface eth0 --driver af_packet", two.enter() + kRoced);
  End a(one), b(two);
  Flow(a, "192.0.2.1", b, "192.0.2.2", {.traffic_class = 3 << 5}).exercise();
  const uint64_t over_ipv4 = bridge.rule_count("tagged");
  Flow(a, "2001:db8::1", b, "2001:db8::2", {.traffic_class = 3 << 5}).exercise();
  CHECK(over_ipv4 > 500);
  CHECK(bridge.rule_count("tagged") > over_ipv4 + 500);
  // The service level wins, and only its low three bits count.
  Flow(a, "192.0.2.1", b, "192.0.2.2", {.traffic_class = 3 << 5, .service_level = 5}).exercise();
  const uint64_t by_level = bridge.rule_count("by level");
  Flow(a, "2001:db8::1", b, "2001:db8::2", {.service_level = 8 + 5}).exercise();
  CHECK(by_level > 500);
  CHECK(bridge.rule_count("by level") > by_level + 500);
  CHECK(untagged.count("/workers/0/frames_received") == 0);
}

TEST_CASE("a switch learns a DPDK port's multicast groups") {
  if (!can_make_hosts()) return;
  Host host, bridge;
  host.plug("eth0", bridge, "eth1");
  bridge.run("ip link add br0 up type bridge mcast_snooping 1; ip link set eth1 master br0");
  host.start_daemon("--dpdk net_af_packet0,iface=eth0 --address 192.0.2.1/24 --address 2001:db8::12:3456/64");
  const Job member = host.start(kOverRoced + "mckey -m 239.1.2.3 -b 192.0.2.1");
  for (const char* group : {"239.1.2.3", "ff02::1:ff12:3456"}) {
    CHECK(eventually([&] { return bridge.run("bridge mdb show").find(group) != std::string::npos; }));
  }
}

TEST_CASE("a shared link needs no privilege, survives either end, and refuses a third") {
  const TemporaryDirectory directory;
  const auto flags = [&](int host) {
    return "--shared-link " + directory / "link" + " --address 192.0.2." + std::to_string(host) + "/24";
  };
  const std::string program = (geteuid() == 0 ? "setpriv --bounding-set=-all " : "") + kRoced;
  const auto is_up = [](const Daemon& daemon) {
    daemon.use();
    ibv_port_attr port{};
    return ibv_query_port(Device(0).context, 1, &port) == 0 && port.state == IBV_PORT_ACTIVE;
  };
  Daemon first(flags(1), program);
  CHECK(!is_up(first));
  Daemon second(flags(2), program);
  CHECK(eventually([&] { return is_up(first) && is_up(second); }));
  Daemon third(flags(3), program);
  CHECK(third.logs("a link joins only two"));
  CHECK(!is_up(third));
  first.stop(SIGKILL);
  CHECK(eventually([&] { return is_up(second) && is_up(third); }));
  CHECK(second.stop(SIGTERM) == 0);
  CHECK(eventually([&] { return !is_up(third); }));
}

}  // namespace
}  // namespace roced::test
