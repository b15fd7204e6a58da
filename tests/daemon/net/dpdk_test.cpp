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
