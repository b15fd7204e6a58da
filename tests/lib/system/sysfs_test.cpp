// Monitoring programs, which know a device only by its files.
#include <map>

#include "ipc/link_rate.h"
#include "tests/support/programs.h"
#include "tests/support/verbs.h"

namespace roced::test {
namespace {

using Catch::Contains;

TEST_CASE("a link's speed becomes lanes that add up to it") {
  const std::map<int, uint32_t> lanes{{1, 1}, {2, 4}, {4, 8}};
  const std::map<int, uint32_t> each{{1, 2500},   {2, 5000},   {4, 10000},   {16, 14000},
                                     {32, 25000}, {64, 50000}, {128, 100000}};
  const auto reported = [&](uint32_t mbps) {
    return lanes.at(ipc::link_rate(mbps).width) * each.at(ipc::link_rate(mbps).speed);
  };
  for (const uint32_t gbps : {5, 10, 20, 25, 40, 50, 56, 100, 200, 400, 800})
    CHECK(reported(gbps * 1000) == gbps * 1000);
  CHECK(reported(1000) == 2500);
  CHECK(reported(1'600'000) == 800'000);
}

TEST_CASE_METHOD(ProgramsFixture, "a port on a kernel interface has that interface's speed") {
  if (!installed("ibstat")) return;
  if (shell("unshare --net ip link add near type veth peer far").status != 0) return skip("this needs a veth pair");
  const TemporaryDirectory directory;
  std::ofstream(directory / "script")
      << "ip link add near type veth peer far; ip address add 10.9.0.1/24 dev near; ip link set near up\n"
      << "export ROCED_SOCKET=" << directory / "socket"
      << "\n"
      << kRoced << " --interface near --driver af_packet & trap 'kill $!; wait' EXIT\n"
      << "ip link set far up\n"
      << "until " << kUnderRoce << "ibstat 2>&1 | grep -q Active; do kill -0 $! || exit 1; sleep 0.05; done\n"
      << kUnderRoce << "sh -c 'ibstat; ibstatus; ibv_devinfo -v'\n";
  CHECK_THAT(
      succeed("unshare --net bash " + directory / "script"),
      Contains("Rate: 10\n") && Contains("10 Gb/sec (1X QDR)") && Contains("1X (1)") && Contains("10.0 Gbps (4)"));
}

TEST_CASE_METHOD(ProgramsFixture, "sysfs counts a device's traffic, as roce status does") {
  const Daemon own;
  const Link link(own, {.mtu = IBV_MTU_1024, .timeout = 0});
  REQUIRE(link.a.run(IBV_WR_RDMA_WRITE, {link.local.all()}, link.remote.all()) == kOk);
  const auto counter = [&](const std::string& device, const std::string& name) {
    return std::stoull(own.roce("run -- cat /sys/class/infiniband/" + device + "/ports/1/counters/port_" + name).text);
  };
  CHECK(eventually([&] { return counter("roced0", "xmit_packets") == 8 && counter("roced1", "rcv_packets") == 8; }));
  // Each frame has 58 bytes of headers and ICRC, and the first an RETH too.
  CHECK(counter("roced0", "xmit_data") == (2 * kPage + 8 * 58UL + 16) / 4);
  CHECK(counter("roced1", "rcv_data") == counter("roced0", "xmit_data"));
  CHECK(counter("roced1", "xmit_data") < 100);
}

TEST_CASE_METHOD(ProgramsFixture, "a program that assumes GID index 3 is told of the setting, and works with it") {
  const std::string pingpong = kRunPair + " ibv_rc_pingpong -c -n 10 -g ";
  CHECK_THAT(daemon().roce("run -- " + pingpong + "3").text, Contains("--gid-table connectx"));
  CHECK_THAT(succeed("ROCED_GID_TABLE=connectx " + kRoce + " run --private -- " + pingpong + "3"),
             Contains("GID ::ffff:127.47.91.2") && Contains("10 iters"));
  CHECK_THAT(shell("ROCED_GID_TABLE=mellanox " + kRoced).text, Contains("ROCED_GID_TABLE"));
  const Daemon own("--gid-table connectx");
  for (const char* index : {"0", "1", "3"})
    CHECK_THAT(own.roce("run -- " + pingpong + index).text, Contains("10 iters"));
  CHECK(own.roce("run -- cat /sys/class/infiniband/roced0/ports/1/gid_attrs/types/3").text == "RoCE v2\n");
}

}  // namespace
}  // namespace roced::test
