// A new daemon takes each kind of port over, under traffic.
#include "tests/daemon/net/traffic.h"
#include "tests/support/mishap.h"

namespace roced::test {
namespace {

TEST_CASE("a connection goes on through take-overs, and through one that fails") {
  if (!can_make_hosts()) return;
  const std::string kind = GENERATE("udp", "routed", "af_packet", "af_xdp", "shared_link", "dpdk");
  CAPTURE(kind);
  Cable cable;
  cable.start(kind == "routed" ? "udp" : kind);
  if (kind == "routed") cable.one.start_daemon("--routed " + cable.address(1), kPowerless);
  Daemon& daemon = *cable.one.daemon;
  End one(cable.one), two(cable.two);
  Flow flow(one, cable.address(1), two, cable.address(2));
  one.device.events();
  const Job server = cable.one.start(kOverRoced + "rping -s -V -S 20000");
  REQUIRE(eventually([&] { return daemon.roce("cm").text.find("isten") != std::string::npos; }));
  const Job client = cable.two.start(kOverRoced + "rping -c -V -S 20000 -a " + cable.address(1));
  const auto check_goes_on = [&] {
    const uint64_t before = daemon.total("frames_received");
    CHECK(eventually([&] { return client.done() || daemon.total("frames_received") > before + 200; }));
    INFO(client.text() << server.text() << daemon.log());
    REQUIRE(!client.done());
    flow.exercise();
  };
  check_goes_on();

  REQUIRE(daemon.take_over("--workers 2", with_mishap(kMessagesOfNewDaemon, "kill")).status != 0);
  check_goes_on();
  for (const std::string workers : {"3", "1"}) {
    const Output next = daemon.take_over("--workers " + workers);
    INFO(next.text);
    REQUIRE(next.status == 0);
    check_goes_on();
    if (kind == "af_xdp") CHECK(daemon.logs("through af_xdp"));
    End newer(cable.one);
    for (int i = 0; i < 3; i++) Flow(newer, cable.address(1), two, cable.address(2)).exercise();
  }
  CHECK(one.device.events().empty());
}

}  // namespace
}  // namespace roced::test
