#include <csignal>
#include <filesystem>

#include "ipc/connection.h"
#include "tests/support/hosts.h"

namespace roced::test {
namespace {

using Catch::Contains;

// The different values that the daemon's threads have for a field of their status.
std::string of_all_threads(const Daemon& daemon, const std::string& field) {
  return shell("sed -n 's/^" + field + ":\\t//p' /proc/" + std::to_string(daemon.pid()) + "/task/*/status | sort -u")
      .text;
}

bool can_connect(const std::string& socket, uid_t user, gid_t group) {
  return Child([&] {
           if (setgid(group) != 0 || setuid(user) != 0) std::abort();
           try {
             const ipc::Connection connection(socket);
             return true;
           } catch (const ipc::Error&) {
             return false;
           }
         })
      .succeeded();
}

TEST_CASE("the socket's owner, group and mode decide who may connect") {
  if (geteuid() != 0) return skip("acting as other users needs root");
  const Daemon daemon("--socket-owner 4001 --socket-group 4002");
  CHECK(shell("stat -c '%u %g %a' " + daemon.socket()).text == "4001 4002 660\n");
  CHECK(can_connect(daemon.socket(), 4001, 4009));
  CHECK(can_connect(daemon.socket(), 4009, 4002));
  CHECK(!can_connect(daemon.socket(), 4009, 4009));
}

TEST_CASE("a daemon that stays root gives up what its ports do not need") {
  if (geteuid() != 0) return skip("there are no privileges to drop without root");
  const Daemon daemon;
  CHECK(of_all_threads(daemon, "CapPrm") == "0000000000000002\n");  // CAP_DAC_OVERRIDE
  CHECK(of_all_threads(daemon, "NoNewPrivs") == "1\n");
}

TEST_CASE("every thread becomes the user, serves root's programs, and clears its files away") {
  if (geteuid() != 0) return skip("changing user needs root");
  Daemon daemon("--user 4001");
  CHECK(of_all_threads(daemon, "Uid") == "4001\t4001\t4001\t4001\n");
  CHECK(of_all_threads(daemon, "Gid") == "4001\t4001\t4001\t4001\n");
  CHECK(of_all_threads(daemon, "Groups") == " \n");
  CHECK(of_all_threads(daemon, "CapPrm") == "0000000000000000\n");
  CHECK(daemon.roce("run -- env ROCED_MEMORY=copy " + kRunPair + " ibv_rc_pingpong -g 0 -n 20 -c").status == 0);
  CHECK(daemon.stop(SIGTERM) == 0);

  const TemporaryDirectory directory;
  const std::string socket = directory / "own/s", start = kRoced + " --user 4001 --socket " + socket + " & ";
  const std::string await = "until " + kRoce + " --socket " + socket + " status >/dev/null 2>&1; do sleep 0.02; done; ";
  const Output output = shell(start + await + "kill -9 $!; wait $!; " + start + await + "kill $!; wait $!");
  CHECK(output.status == 0);
  CHECK_THAT(output.text, !Contains("warning"));
  CHECK(std::filesystem::is_empty(directory / "own"));
}

TEST_CASE("a daemon that may not change user or group says so, and leaves nothing behind") {
  const TemporaryDirectory directory;
  const std::string flag = GENERATE("--user 4001", "--socket-group 4001");
  const Output output =
      shell((geteuid() == 0 ? "setpriv --bounding-set=-all " : "") + kRoced + " --socket " + directory / "s " + flag);
  CHECK(output.status == 1);
  CHECK_THAT(output.text, Contains("start the daemon as root"));
  CHECK(std::filesystem::is_empty(directory / ""));
}

TEST_CASE("as another user, a port still finds neighbours, joins groups and follows a new interface") {
  if (!can_make_hosts()) return;
  const auto [driver, capabilities] = GENERATE(
      table<std::string, std::string>({{"af_packet", "0000000000002000\n"}, {"af_xdp", "0000008000007000\n"}}));
  Host one, two;
  const auto plug = [&] {
    one.plug("eth0", two, "eth0");
    one.run("ip address add 192.0.2.1/24 dev eth0");
    two.run("ip address add 192.0.2.2/24 dev eth0");
  };
  plug();
  for (Host* host : {&one, &two}) {
    CHECK(of_all_threads(host->start_daemon("--user 4001 --interface eth0 --driver " + driver), "CapPrm") ==
          capabilities);
  }
  one.run("ip link delete eth0");
  for (Host* host : {&one, &two}) REQUIRE(host->daemon->logs("roced0 is down"));
  plug();
  for (Host* host : {&one, &two}) {
    const Daemon& daemon = *host->daemon;
    REQUIRE(eventually([&] {
      const std::string status = daemon.roce("status --json").text;
      return status.find("\"up\": true") != std::string::npos && status.find("\"192.0.2.") != std::string::npos;
    }));
  }
  run_pair(one, kOverRoced + "rping -s -V -C 3", two, kOverRoced + "rping -c -V -C 3 -a 192.0.2.1");

  const Job member = one.start("exec " + kOverRoced + "mckey -m 239.1.2.3 -b 192.0.2.1");
  CHECK(eventually([&] { return one.run("ip maddress show dev eth0").find("239.1.2.3") != std::string::npos; }));
}

}  // namespace
}  // namespace roced::test
