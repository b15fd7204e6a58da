// What a DPDK port does about its device, as far as virtual devices can show it. Real drivers are in tests/guest.
#include <fmt/format.h>
#include <sys/stat.h>

#include <csignal>

#include "tests/daemon/net/traffic.h"

namespace roced::test {
namespace {

TEST_CASE("a DPDK port follows its device through a reset, a recovery and its removal") {
  if (!can_make_hosts()) return;
  // From rte_eth_event_type.
  constexpr int kReset = 3, kRemoval = 6, kRecovering = 12, kRecovered = 13;
  Cable cable;
  const std::string pipe = cable.directory / "events";
  REQUIRE(mkfifo(pipe.c_str(), 0600) == 0);
  const auto raise = [&](int event) { cable.one.run(fmt::format("echo {} >{}", event, pipe)); };
  cable.one.start_daemon(
      "--dpdk net_pcap0,iface=eth0 --address 192.0.2.7/24",
      "env LD_PRELOAD=" ROCED_BUILD_DIR "/tests/daemon/net/libdevice-events.so ROCED_TEST_EVENTS=" + pipe);
  cable.start(2, "af_packet");
  End one(cable.one), two(cable.two);
  Flow flow(one, "192.0.2.7", two, "192.0.2.2");
  flow.exercise();

  one.device.events();
  raise(kRecovering);
  CHECK(one.sees(IBV_EVENT_PORT_ERR));
  raise(kRecovered);
  CHECK(one.sees(IBV_EVENT_PORT_ACTIVE));
  flow.exercise();

  raise(kReset);
  CHECK(one.daemon.logs("the device asks to be reset"));
  flow.exercise();
  const std::string log = one.daemon.log();
  CHECK(log.find("roced0 drives") != log.rfind("roced0 drives"));

  raise(kRemoval);
  CHECK(one.daemon.logs("the device was removed"));
  CHECK(eventually([&] { return one.port().state == IBV_PORT_DOWN; }));
  CHECK(cable.one.daemon->stop(SIGTERM) == 0);
}

TEST_CASE("net_vhost takes the place of a daemon that was killed, but not of one that lives") {
  const TemporaryDirectory directory;
  const std::string flags = "--dpdk net_vhost0,iface=" + directory / "vhost" + " --address 192.0.2.1/24";
  Daemon first(flags);
  CHECK_THAT(shell("timeout 20 " + kRoced + " --socket " + directory / "s " + flags).text,
             Catch::Contains("another program listens on " + directory / "vhost"));
  first.stop(SIGKILL);
  CHECK(Daemon(flags).logs("through net_vhost"));
}

TEST_CASE("the daemon's own flags for DPDK give way to the user's") {
  for (const std::string flags :
       {"--telemetry", "--no-telemetry --no-huge --no-pci --no-shconf", "-m 200 --lcores=0@0"}) {
    INFO(flags);
    CHECK(Daemon("--eal='" + flags + "'").logs("ready: "));
  }
  // These need huge pages, which there may not be. DPDK must get as far as looking for them.
  for (const std::string flags : {"--huge-unlink", "--socket-mem=100", "--in-memory --single-file-segments"}) {
    const std::string text = shell(fmt::format("{} run --private --eal='{}' -- echo ran", kRoce, flags)).text;
    CHECK_THAT(text, Catch::Contains("ran\n") ||
                         (Catch::Contains("DPDK did not start") && !Catch::Contains("Invalid argument")));
  }
}

TEST_CASE("a bond takes its members by either name") {
  for (const std::string key : {"slave", "member"}) {
    CHECK(Daemon("--eal=--vdev=net_null0 --dpdk net_bonding0,mode=1," + key + "=net_null0 --address 192.0.2.1/24")
              .logs("through net_bonding"));
  }
}

TEST_CASE("frames are steered by flow rules only where the driver takes all of them") {
  using Catch::Contains;
  const auto log_with = [](const std::string& rules) {
    return shell("ROCED_TEST_FLOWS=" + rules + " LD_PRELOAD=" ROCED_BUILD_DIR "/tests/daemon/net/libflow-rules.so " +
                 kRoce + " run --private --log-level info --workers 3 --dpdk net_null0 --address 192.0.2.1/24 -- true")
        .text;
  };
  const std::string all = log_with("32"), some = log_with("20");
  CHECK_THAT(some, Contains("with 3 receive queues and RSS"));
  CHECK_THAT(all, Contains(ROCED_DPDK_HAS_QP_FLOWS ? "3 receive queues and flow rules" : "3 receive queues and RSS"));
  if (!ROCED_DPDK_HAS_QP_FLOWS) return;
  CHECK_THAT(some, Contains("flows flushed"));
  for (int qpn = 0; qpn < 16; qpn++) {
    for (const int ip : {4, 6})
      CHECK_THAT(all, Contains(fmt::format("IPv{} port 4791 QP {} mask 15: queue {}\n", ip, qpn, qpn % 3)));
  }
}

TEST_CASE("--queues limits a device's queues, and the other workers still carry traffic") {
  if (!can_make_hosts()) return;
  Cable cable;
  cable.start(1, "tap", "--queues 1 --workers 2");
  cable.start(2, "tap");
  CHECK(cable.one.daemon->logs("with 1 receive queue\n"));
  End one(cable.one), two(cable.two);
  for (int i = 0; i < 2; i++) Flow(one, cable.address(1), two, cable.address(2)).exercise();
  for (const std::string worker : {"0", "1"}) CHECK(one.daemon.count("/workers/" + worker + "/frames_sent") > 0);
}

}  // namespace
}  // namespace roced::test
