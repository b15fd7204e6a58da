// What must hold on every kind of link.
#include <fmt/format.h>
#include <sys/wait.h>

#include <csignal>

#include "tests/daemon/net/traffic.h"

namespace roced::test {
namespace {

using Catch::Contains;

auto every_link() {
  return Catch::Generators::values<std::string>({"af_xdp", "af_packet", "udp", "dpdk", "tap", "vhost", "shared_link"});
}

TEST_CASE("two daemons talk over IPv4 and IPv6, sleep when idle, and outlive each other") {
  if (!can_make_hosts()) return;
  const std::string kind = GENERATE(every_link());
  CAPTURE(kind);
  Cable cable;
  cable.start(kind);
  End one(cable.one);
  CHECK(one.gid_index(cable.address(1)) == 0);
  {
    End two(cable.two);
    for (const bool ipv6 : {false, true}) Flow(one, cable.address(1, ipv6), two, cable.address(2, ipv6)).exercise(2);
    CHECK(Flow(one, cable.address(1), one, cable.address(1)).write() == IBV_WC_SUCCESS);

    // A worker that spun would always be running or runnable.
    const std::string states = "cat /proc/" + std::to_string(two.daemon.pid()) + "/task/*/stat | grep -F '(worker0) S'";
    CHECK(eventually([&] { return shell(states).status == 0; }));

    // More is posted than any ring holds, and the peer dies in the middle of it.
    const Flow doomed(one, cable.address(1), two, cable.address(2), {.timeout = 15});
    for (int i = 0; i < 64; i++) REQUIRE(doomed.a.post(IBV_WR_RDMA_WRITE, {one.near.all()}, two.far.all()) == 0);
    REQUIRE(doomed.a.sent().status == IBV_WC_SUCCESS);
    cable.two.daemon->stop(SIGKILL);
    REQUIRE(doomed.a.post(IBV_WR_RDMA_WRITE, {one.near.all()}, two.far.all()) == 0);
    ibv_wc_status status = IBV_WC_SUCCESS;
    while (status == IBV_WC_SUCCESS) status = doomed.a.sent().status;
    CHECK(status == IBV_WC_RETRY_EXC_ERR);
  }
  cable.start(2, kind);
  End successor(cable.two);
  // Its MAC address may be new. It says so at start, but a tap is joined to the link only after that.
  if (kind == "tap") REQUIRE(successor.reach(cable.address(2), cable.address(1)) == 0);
  Flow(one, cable.address(1), successor, cable.address(2)).exercise();
  CHECK(cable.one.daemon->stop(SIGTERM) == 0);
}

TEST_CASE("a peer that stops reading its link makes QPs time out, and the link recovers") {
  if (!can_make_hosts()) return;
  const auto [kind, counter] = GENERATE(table<std::string, std::string>(
      {{"af_xdp", "missed"}, {"af_packet", "missed"}, {"udp", "missed"}, {"shared_link", "unsent"}}));
  CAPTURE(kind);
  Cable cable;
  cable.start(kind);
  End one(cable.one), two(cable.two);
  std::deque<Flow> flows;
  while (flows.size() < 8) flows.emplace_back(one, cable.address(1), two, cable.address(2), Marks{.timeout = 12});
  kill(two.daemon.pid(), SIGSTOP);
  waitpid(two.daemon.pid(), nullptr, WUNTRACED);
  for (const Flow& flow : flows) CHECK(flow.a.post(IBV_WR_RDMA_WRITE, {one.near.all()}, two.far.all()) == 0);
  for (const Flow& flow : flows) CHECK(flow.a.sent().status == IBV_WC_RETRY_EXC_ERR);
  if (counter == "missed") one.flood(cable.address(1), cable.address(2));
  kill(two.daemon.pid(), SIGCONT);
  CHECK((counter == "missed" ? two : one).daemon.count("/devices/0/drops/" + counter) > 0);
  for (const Flow& flow : flows) REQUIRE(flow.b.move_to(IBV_QPS_RESET) == 0);
  Flow(one, cable.address(1), two, cable.address(2)).exercise();
}

TEST_CASE("an interface that is shut down under traffic makes QPs time out, and the link recovers") {
  if (!can_make_hosts()) return;
  const std::string kind = GENERATE("af_xdp", "af_packet", "udp", "dpdk");
  CAPTURE(kind);
  Cable cable;
  cable.start(kind);
  End one(cable.one), two(cable.two);
  const Marks hasty{.timeout = 12};
  const Flow out(one, cable.address(1), two, cable.address(2), hasty),
      back(two, cable.address(2), one, cable.address(1), hasty);
  cable.one.run("ip link set eth0 down");
  CHECK(out.write() == IBV_WC_RETRY_EXC_ERR);
  CHECK(back.write() == IBV_WC_RETRY_EXC_ERR);
  for (const Flow* flow : {&out, &back}) REQUIRE(flow->b.move_to(IBV_QPS_RESET) == 0);
  cable.one.run("ip link set eth0 up");
  Flow(one, cable.address(1), two, cable.address(2)).exercise();
}

TEST_CASE("two workers share a link with one queue, or with two") {
  const std::optional<std::string> cores = need_two_cores();
  if (!cores || !can_make_hosts()) return;
  const auto [kind, queues] = GENERATE(table<std::string, int>(
      {{"af_xdp", 1}, {"af_xdp", 2}, {"af_packet", 1}, {"udp", 1}, {"dpdk", 1}, {"tap", 2}, {"shared_link", 2}}));
  CAPTURE(kind, queues);
  Cable cable;
  if (kind == "af_xdp" && queues == 2) {
    for (Host* host : {&cable.one, &cable.two}) host->run("ethtool -L eth0 rx 2 tx 2");
  }
  cable.start(1, kind, *cores);
  cable.start(2, kind);
  if (kind == "tap") CHECK(cable.one.daemon->logs("2 receive queues"));
  End one(cable.one), two(cable.two);
  for (int i = 0; i < 4; i++) Flow(one, cable.address(1), two, cable.address(2)).exercise();
  for (const std::string worker : {"0", "1"}) CHECK(one.daemon.count("/workers/" + worker + "/frames_sent") > 0);
}

TEST_CASE("af_packet, udp and the shared link bring each frame to the worker that owns its QP") {
  if (!can_make_hosts()) return;
  const std::string kind = GENERATE("af_packet", "udp", "shared_link");
  CAPTURE(kind);
  Cable cable;
  cable.start(1, kind, "--workers 3");
  cable.start(2, kind, "--workers 2");
  End one(cable.one), two(cable.two);
  for (int i = 0; i < 3; i++) {
    Flow(one, cable.address(1), two, cable.address(2)).exercise();
    Flow(one, cable.address(1, true), two, cable.address(2, true)).exercise();
  }
  for (const std::string worker : {"0", "1", "2"})
    CHECK(one.daemon.count("/workers/" + worker + "/frames_received") > 0);
  CHECK(one.daemon.total("frames_handed_off") == 0);
  CHECK(two.daemon.total("frames_handed_off") == 0);
}

TEST_CASE("stock programs connect and multicast between hosts") {
  if (!can_make_hosts()) return;
  const std::string kind = GENERATE("af_xdp", "af_packet", "udp", "dpdk", "shared_link");
  CAPTURE(kind);
  Cable cable;
  cable.start(kind);
  for (const bool ipv6 : {false, true}) {
    const End one(cable.one), two(cable.two);
    REQUIRE(eventually([&] { return one.port().state == IBV_PORT_ACTIVE && two.port().state == IBV_PORT_ACTIVE; }));
    const std::string rping = kOverRoced + "rping -vV -C 3 -a " + cable.address(2, ipv6);
    CHECK_THAT(run_pair(cable.two, rping + " -s", cable.one, rping + " -c"), Contains("ping data: rdma-ping-2"));
  }
  // The receiver cannot say when it has joined, so the sender repeats itself.
  const std::string mckey = kOverRoced + "mckey -m 239.1.2.3 -C 3 -b ";
  const Job receiver = cable.two.start(mckey + cable.address(2));
  CHECK(eventually([&] { return receiver.done() || cable.one.run(mckey + cable.address(1) + " -s").empty(); }));
  CHECK(receiver.wait().status == 0);
}

TEST_CASE("traffic crosses a router that drops 1%, with its marks and ports") {
  if (!can_make_hosts()) return;
  const std::string kind = GENERATE("af_xdp", "af_packet", "udp", "dpdk");
  CAPTURE(kind);
  Host left, router, right;
  const auto set_up = [&](Host& host, const std::string& n) {
    host.plug("eth0", router, "eth" + n);
    const std::string v4 = "10.0." + n + ".", v6 = "2001:db8:" + n + "::";
    router.run("ip addr add " + v4 + "1/24 dev eth" + n + "; ip addr add " + v6 + "1/64 dev eth" + n + " nodad");
    if (kind == "dpdk") {
      host.start_daemon("--dpdk net_af_packet0,iface=eth0 --address " + v4 + "2/24 --gateway " + v4 + "1 --address " +
                        v6 + "2/64 --gateway " + v6 + "1");
      return;
    }
    // One host has the hop limit in its routes, and the other as its default.
    const std::string metric = n == "1" ? " hoplimit 17" : "";
    if (n != "1") host.run("sysctl -q net.ipv4.ip_default_ttl=17 net.ipv6.conf.eth0.hop_limit=17");
    host.run("ip addr add " + v4 + "2/24 dev eth0; ip route add default via " + v4 + "1" + metric + "\nip addr add " +
             v6 + "2/64 dev eth0 nodad; ip route add default via " + v6 + "1" + metric);
    host.run("ethtool -K eth0 tx-udp-segmentation off");  // so that the router sees frames, as on a wire
    host.start_daemon("--interface eth0 --driver " + kind);
  };
  set_up(left, "1");
  set_up(right, "2");
  router.run(std::string("hops=") + (kind == "dpdk" ? "64" : "17") + R"(
    sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
    nft -f - <<END
      table inet test {
        set ports { type inet_service; flags dynamic; }
        chain in {
          type filter hook prerouting priority 0
          udp dport != 4791 accept
          meta l4proto udp add @ports { udp sport }
          meta l4proto udp numgen random mod 100 0 counter drop comment "dropped"
          ip dscp 26 ip ttl $hops counter accept comment "marked4"
          ip6 dscp 26 ip6 hoplimit $hops counter accept comment "marked6"
          ip dscp 48 @th,64,8 0x81 accept comment "CNPs have their own class"
          ip6 dscp 48 @th,64,8 0x81 accept
          meta l4proto udp counter comment "unmarked"
        }
      }
END)");
  // A daemon on the router must leave alone what is only passing through.
  router.start_daemon("--interface eth1 --driver af_xdp --interface eth2 --driver af_packet");

  End from(left), to(right);
  const Marks marks{.traffic_class = 26 << 2, .hop_limit = 1, .timeout = 15};
  Flow(from, "10.0.1.2", to, "10.0.2.2", marks).exercise(2);
  Flow(from, "2001:db8:1::2", to, "2001:db8:2::2", marks).exercise(2);
  Flow(from, "10.0.1.2", to, "10.0.2.2", marks).exercise();

  CHECK(router.rule_count("dropped") > 0);
  CHECK(from.daemon.count("/workers/0/recoveries") > 0);
  CHECK(router.rule_count("marked4") > 0);
  CHECK(router.rule_count("marked6") > 0);
  CHECK(router.rule_count("unmarked") == 0);
  CHECK(std::stoi(router.run("nft list set inet test ports | grep -oE '[0-9]{5}' | wc -l")) >= 2);
  CHECK(router.daemon->count("/workers/0/frames_received") == 0);
}

TEST_CASE("one daemon serves several ports, which can also reach each other") {
  if (!can_make_hosts()) return;
  Cable cable;
  Host& host = cable.one;
  host.run(
      "ip link add left up type veth peer name right; ip link set right up\n"
      "ip addr add 10.0.0.1/24 dev left; ip addr add 10.0.0.2/24 dev right");
  const std::string link = " --shared-link " + cable.directory / "link";
  host.start_daemon("--interface eth0" + link + " --address 198.51.100.1/24 --interface left --interface right");
  cable.two.start_daemon("--interface eth0" + link + " --address 198.51.100.2/24");
  End wired(host, 0), shared(host, 1), left(host, 2), right(host, 3), far_wired(cable.two, 0), far_shared(cable.two, 1);
  Flow(wired, "192.0.2.1", far_wired, "192.0.2.2").exercise();
  Flow(shared, "198.51.100.1", far_shared, "198.51.100.2").exercise();
  Flow(left, "10.0.0.1", right, "10.0.0.2").exercise();
  CHECK(shared.reach("198.51.100.1", "192.0.2.2") == ENETUNREACH);
  // The connection manager chooses the device by the destination.
  for (const std::string address : {"192.0.2.2", "198.51.100.2"}) {
    const std::string rping = fmt::format("{}rping -vV -C 1 -a {}", kOverRoced, address);
    CHECK_THAT(run_pair(cable.two, rping + " -s", host, rping + " -c"), Contains("ping data: rdma-ping-0"));
  }
}

}  // namespace
}  // namespace roced::test
