// A service address on `lo`, behind two uplinks.
#include <fmt/format.h>

#include <fstream>

#include "tests/daemon/net/traffic.h"

namespace roced::test {
namespace {

using Catch::Contains;

// Uplink k of host n is "up<k>". The routes are left to the test.
struct TwoUplinks {
  explicit TwoUplinks(bool uses_ipv6) : ipv6(uses_ipv6) {
    for (const char* name : {"up0", "up1"}) one.plug(name, two, name);
    for (const int n : {1, 2}) {
      std::string script =
          "sysctl -q net.ipv4.conf.{all,up0,up1}.rp_filter=0; ip link set lo up; ip addr add " + service(n) + " dev lo";
      for (const int k : {0, 1})
        script +=
            fmt::format("\nip addr add {}/{} dev up{}", on_link(n, k), ipv6 ? 64 : 24, k) + (ipv6 ? " nodad" : "");
      host(n).run(script);
      host(n).start_daemon("--routed " + service(n) + " --workers 2", kPowerless);
    }
  }

  Host& host(int n) { return n == 1 ? one : two; }
  std::string service(int n) const { return fmt::format("{}{}", ipv6 ? "2001:db8:9::" : "198.51.100.", n); }
  std::string on_link(int n, int k) const {
    return ipv6 ? fmt::format("2001:db8:{}::{}", k, n) : fmt::format("10.0.{}.{}", k, n);
  }
  // `ways` has {0} and {1} for the gateways.
  void route(const std::string& ways) {
    for (const int n : {1, 2})
      host(n).run("ip route add " + service(3 - n) + " " +
                  fmt::format(fmt::runtime(ways), on_link(3 - n, 0), on_link(3 - n, 1)));
  }
  uint64_t bytes_sent(int k) {
    return std::stoull(one.run(fmt::format("awk '$1 == \"up{}:\" {{ print $10 }}' /proc/net/dev", k)));
  }

  const bool ipv6;
  Host one, two;
};

TEST_CASE("routed: a connection outlasts its link, where there is a backup route") {
  if (!can_make_hosts()) return;
  TwoUplinks lab(GENERATE(false, true));
  End one(lab.one), two(lab.two);
  CHECK(one.reach(lab.service(1), lab.service(2)) == ENETUNREACH);
  lab.route("via {0} metric 10");
  lab.route("via {1} metric 20");
  Flow flow(one, lab.service(1), two, lab.service(2));
  flow.exercise();
  CHECK(lab.bytes_sent(1) < End::kBytes);
  for (const int n : {1, 2}) lab.host(n).run("ip link set up0 down");
  flow.exercise();
  CHECK(lab.bytes_sent(1) > End::kBytes);
  run_pair(lab.one, kOverRoced + "rping -s -V -C 3 -a " + lab.service(1), lab.two,
           kOverRoced + "rping -c -V -C 3 -a " + lab.service(1));

  one.device.events();
  lab.one.run("ip addr del " + lab.service(1) + (lab.ipv6 ? "/128" : "/32") + " dev lo");
  CHECK(one.sees(IBV_EVENT_PORT_ERR));
  lab.one.run("ip addr add " + lab.service(1) + " dev lo");
  CHECK(one.sees(IBV_EVENT_PORT_ACTIVE));
  flow.exercise();
}

TEST_CASE("routed: QPs use both paths of an ECMP route, and leave one that dies, whether or not routing notices") {
  if (!can_make_hosts()) return;
  TwoUplinks lab(GENERATE(false, true));
  lab.route("nexthop via {0} nexthop via {1}");
  End one(lab.one), two(lab.two);
  std::deque<Flow> flows;
  // QP numbers are random, so it may take a few to meet both paths.
  while (flows.size() < 4 || std::min(lab.bytes_sent(0), lab.bytes_sent(1)) < End::kBytes) {
    REQUIRE(flows.size() < 32);
    flows.emplace_back(one, lab.service(1), two, lab.service(2), Marks{.timeout = 15}).exercise();
  }
  const std::string deaf =
      "nft 'table inet t { chain c { type filter hook input priority 0; iifname up0 udp dport 4791 drop; }; }'";
  SECTION("in silence") {
    for (const int n : {1, 2}) lab.host(n).run(deaf);
    for (Flow& flow : flows) flow.exercise();
  }
  SECTION("with its carrier") {
    lab.two.run("ip link set up0 down");
    for (Flow& flow : flows) flow.exercise();
  }
}

// The commands of the manifests, with the namespaces, users and mounts that their containers would have.
TEST_CASE("routed: the Kubernetes sample pod works on the DaemonSet's daemon") {
  if (!can_make_hosts()) return;
  Host node;
  const auto command_in = [](const std::string& file) {
    return shell(
               "sed -n 's/,//g; s/$(NODE_ADDRESS)/198.51.100.1/; s/.*command: "
               ".\\(roce.*--.*\\).$/\\1/p' " ROCED_SOURCE_DIR "/packaging/kubernetes/" +
               file + " | tr -d '\\n'")
        .text;
  };
  const std::string script =
      fmt::format(R"(mount -t tmpfs tmpfs /run; mkdir /run/roced /run/image; cd {}
    cp -P --parents tools/roce daemon/roced bench/roce-perf lib/*.so lib/*.so.1 lib/*/*.so lib/*/*.so.1 /run/image
    cd /; unset ROCED_SOCKET LD_LIBRARY_PATH; PATH=/run/image/tools:/run/image/daemon:/run/image/bench:$PATH
    unshare --pid --fork --kill-child --mount-proc {} {} &
    for _ in $(seq 600); do roce status >/dev/null 2>&1 && break; sleep 0.05; done
    mount --bind -o ro /run/roced /run/roced
    unshare --pid --fork --net --ipc --mount-proc setpriv --reuid=1000 --regid=1000 --clear-groups --no-new-privs {})",
                  ROCED_BUILD_DIR, kPowerless, command_in("daemonset.yml"), command_in("pod.yml"));
  const TemporaryDirectory directory;
  std::ofstream(directory / "script") << script;
  CHECK_THAT(node.run("ip link set lo up; ip addr add 198.51.100.1 dev lo\n"
                      "unshare --mount --pid --fork --mount-proc bash -e " +
                      directory / "script"),
             Contains("BW average"));
}

TEST_CASE("routed: what it cannot do is refused with the cause") {
  if (!can_make_hosts()) return;
  Host host;
  host.run("ip link set lo up; ip addr add 198.51.100.1 dev lo");
  const TemporaryDirectory directory;
  const auto refusal = [&](const std::string& flags) {
    return host.run("! timeout 20 " + kRoced + " --socket " + directory / "s " + flags);
  };
  CHECK_THAT(refusal("--routed 198.51.100.2"), Contains("this host has no such address"));
  CHECK_THAT(refusal("--routed 198.51.100.1/32"), Contains("with no prefix length"));
  CHECK_THAT(refusal("--routed 198.51.100.1 --vlan 5"), Contains("--vlan does not apply"));
  CHECK_THAT(refusal("--interface lo"), Contains("--routed"));
  host.start_daemon("--routed 198.51.100.1 --mtu 4200");
  CHECK_THAT(refusal("--routed 198.51.100.1"), Contains("another roced"));
  CHECK(End(host).port().active_mtu == IBV_MTU_4096);
}

}  // namespace
}  // namespace roced::test
