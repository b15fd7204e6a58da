// Drivers that never return from opening or closing a port.
#include <fmt/format.h>

#include <csignal>
#include <fstream>

#include "tests/support/daemon.h"

namespace roced::test {
namespace {

using Catch::Contains;

const std::string kNullPort = " --dpdk net_null0 --address 192.0.2.1/24";
// Loading DPDK's drivers counts against the limit too, and takes a while on a busy machine.
const std::string kImpatient = kRoced + " --port-timeout 3s", kPatient = kRoced + " --port-timeout 0";
const std::string kWhenReady = "await grep -qs ready: log; ", kWhenStuck = "await test -e stuck; ";

struct StuckCase {
  std::string call, command;
  std::string then;  // runs beside the command, which is $!; `await TEST...` waits until the test passes
  int status;
  std::string says;
};

// Runs the commands together, since each only waits. None may leave a file in its TMPDIR, where its socket is too.
// Gives what each printed.
std::vector<std::string> check_stuck(const std::vector<StuckCase>& cases) {
  const TemporaryDirectory directory;
  for (size_t i = 0; i < cases.size(); i++) {
    std::ofstream(directory / fmt::format("{}.sh", i)) << fmt::format(
        R"(mkdir -p {0}/tmp; cd {0}; mkfifo events
        await() {{ for _ in {{1..2000}}; do "$@" && return; sleep 0.01; done; }}
        TMPDIR=$PWD/tmp ROCED_SOCKET=$PWD/tmp/s ROCED_TEST_STUCK={1} ROCED_TEST_STUCK_SIGN=stuck \
          ROCED_TEST_EVENTS=events timeout --foreground -s KILL 20 \
          env LD_PRELOAD={2}/libstuck-call.so:{2}/libdevice-events.so {3} >log 2>&1 &
        {4}
        wait $!; echo $? >status)",
        i, cases[i].call, ROCED_BUILD_DIR "/tests/daemon/net", cases[i].command, cases[i].then);
  }
  shell("cd " + directory / "" + "; for script in *.sh; do bash $script & done; wait");

  std::vector<std::string> logs;
  for (size_t i = 0; i < cases.size(); i++) {
    CAPTURE(cases[i].call, cases[i].command);
    const std::string folder = directory / std::to_string(i);
    logs.push_back(shell("cat " + folder + "/log").text);
    CHECK_THAT(logs.back(), Contains(cases[i].says));
    CHECK(shell("cat " + folder + "/status").text == fmt::format("{}\n", cases[i].status));
    CHECK(shell("ls -A " + folder + "/tmp").text.empty());
  }
  return logs;
}

TEST_CASE("a port that does not open or close in time ends the daemon with a line that names it") {
  const std::string virtio = "--dpdk net_virtio_user0,server=1,path=vhost";
  const std::string both = " --log-level off --eal=--no-huge " + virtio +
                           " --address 192.0.2.1/24 --dpdk net_vhost0,client=1,iface=vhost --address 192.0.2.2/24";
  const std::string null = kImpatient + kNullPort;
  const std::vector<std::string> logs = check_stuck({
      {"none", kImpatient + both, "", 1, "roced: " + virtio + ": it did not open within 3 s;"},
      {"rte_eal_init", null, "", 1, "roced: DPDK: it did not open within 3 s"},
      {"rte_eth_dev_reset", null, kWhenReady + "echo 3 >events", 1, "--dpdk net_null0: it did not open within 3 s"},
      {"rte_eth_dev_close", null, kWhenReady + "kill $!", 1, "--dpdk net_null0: it did not close within 3 s"},
  });
  CHECK(std::ranges::count(logs[0], '\n') == 1);
}

TEST_CASE("a daemon that dies as DPDK starts leaves its cause") {
  const auto send = [](const std::string& signal) { return "await test -s stuck; kill -" + signal + " $(<stuck)"; };
  check_stuck({
      {"none", kRoced + " --eal=--help", "", 1, "DPDK ended the daemon as it started ("},
      {"rte_eal_init", kRoced, send("ABRT"), 128 + SIGABRT, "as it started (stuck here): Aborted"},
      {"rte_eal_init", kRoce + " run --private -- true", send("ILL"), 1, "ended by a signal: Illegal instruction"},
  });
}

TEST_CASE("a signal stops a daemon whose port has not opened, and the `roce run` that started it") {
  const std::string null = kPatient + kNullPort, stop = kWhenStuck + "kill $!";
  const std::string told = ": it had not opened when the daemon was told to stop", port = "--dpdk net_null0" + told;
  const std::vector<std::string> logs = check_stuck({
      {"rte_eth_allmulticast_enable", kRoce + " run --private" + kNullPort + " -- echo ran", stop, 128 + 15, port},
      {"rte_eal_init", null, stop, 0, "roced: DPDK" + told},
      {"rte_eth_allmulticast_enable", null, stop, 0, port},
      {"rte_eth_dev_reset", null, kWhenReady + "echo 3 >events; " + stop, 0, port},
  });
  CHECK_THAT(logs[0], !Contains("ran\n"));
}

}  // namespace
}  // namespace roced::test
