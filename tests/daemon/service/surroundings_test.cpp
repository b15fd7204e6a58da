// What the daemon and `roce` say when the machine lacks something, and settings as people type them.
#include <deque>

#include "ipc/connection.h"
#include "ipc/support/units.h"
#include "tests/tools/workspace.h"

namespace roced::test {
namespace {

using Catch::Contains;

TEST_CASE_METHOD(Workspace, "a daemon that cannot start names the cause in one line") {
  if (!has_user_namespaces()) return;
  const auto [script, cause] = GENERATE(table<std::string, std::string>({
      {"mount -t tmpfs none /sys; roced --socket s", "/sys is not mounted"},
      {"mount -t tmpfs none /proc; roced --socket s", "/proc is not mounted"},
      {"mount -t tmpfs none /proc; roce run --private -- true", "/proc is not mounted"},
      {"mount -t tmpfs -o ro none /run; roced", "/run/roced/roced.sock: Read-only file system; choose another place"},
      {"TMPDIR=/no/such roced --socket s", "/no/such (TMPDIR"},
      {"TMPDIR=/no/such roce run --private -- true", "/no/such (TMPDIR"},
      {"roced --socket no/such/s", "folder for no/such/s: No such file"},
      {"ulimit -n 10; roced --socket s", "raise `ulimit -n`"},
      {"ulimit -n 32; roced --socket s --workers 16", "raise `ulimit -n`"},
      {"ulimit -f 1024; roced --socket s", "raise `ulimit -f`"},
  }));
  const Output output = run("unshare -Urm bash -ec '" + script + "'");
  INFO(script);
  CHECK(output.status == 1);
  CHECK_THAT(output.text, Contains(cause));
  CHECK(std::ranges::count(output.text, '\n') == 1);
}

TEST_CASE_METHOD(Workspace, "the daemon raises a soft limit by itself") {
  CHECK_THAT(succeed("ulimit -Sn 20; ulimit -Sf 1024; roce run --private -- ibv_devices"), Contains("roced1"));
}

TEST_CASE("a daemon that is out of descriptors logs it, once") {
  const Daemon daemon("", "prlimit --nofile=48 " + kRoced);
  std::deque<ipc::Connection> connections;
  const auto exhaust = [&] {
    for (int i = 0; i < 48; i++) connections.emplace_back(daemon.socket());
  };
  for (int round = 0; round < 3; round++) CHECK_THROWS(exhaust());
  CHECK(daemon.logs("out of file descriptors; raise its limit (ulimit -n)"));
  CHECK(daemon.log().find("out of file") == daemon.log().rfind("out of file"));
}

TEST_CASE_METHOD(Workspace, "a daemon takes over from a killed one of another user") {
  if (geteuid() != 0) return skip("changing user needs root");
  const std::string text = succeed(R"(
    chmod 1777 .
    for flags in --user=nobody '' --user=nobody; do
      : >log; roced --socket s $flags 2>log & disown
      await grep -q ready log
      roce --socket s run -- cat /sys/class/infiniband/roced0/node_desc; grep -v ready log || true
      kill -9 $!; await flock -n 3 3<s.lock
    done)",
                                   true);
  CHECK(text == "Roced\nRoced\nRoced\n");
}

TEST_CASE_METHOD(Workspace, "a tilde in a path is the home folder") {
  CHECK(succeed(R"(
    printf 'version = 1\nlog-level = "off"' >f.toml; mkdir work; cd work
    roced --config=~/f.toml --socket=~/r.sock &
    trap 'kill $!; wait' EXIT
    await roce --socket=~/r.sock status &>/dev/null
    ROCED_SOCKET='~/r.sock' roce run -- sh -c 'test -S $ROCED_SOCKET'; test -S ../r.sock; ls -A)")
            .empty());
  CHECK_THAT(run("roced --socket=~nosuchuser/s").text, Contains("cannot tell whose home"));
}

TEST_CASE_METHOD(Workspace, "addresses and metrics are taken as people mean them") {
  const std::string port = "roced --check-config --shared-link l --address ";
  for (const char* bad : {"192.0.2.0/24", "192.0.2.255/24", "10.0.0.7/30", "192.0.2.1/24 --gateway 192.0.2.255"}) {
    CHECK_THAT(run(port + bad).text, Contains("network or broadcast address"));
  }
  for (const char* good : {"192.0.2.0/31", "192.0.2.255/32", "10.0.0.255/16", "10.0.1.0/0", "2001:db8::/64"}) {
    succeed(port + good);
  }
  for (const std::string off : {"\"off\"", "false"}) {
    CHECK_THAT(succeed("printf 'version = 1\\nmetrics = " + off + "' >f; roce run --private --config f -- true"),
               Contains("ready") && !Contains("metrics"));
  }
  CHECK_THAT(succeed("roce run --private --log-level info --metrics localhost:0 -- true"), Contains("127.0.0.1"));
}

TEST_CASE("a rate is taken however its bits are spelt, and never as bytes") {
  for (const char* rate :
       {"25G", "25Gbit", "25gbit", "25Gbps", "25 Gb/s", "25Gbit/s", "25000 Mbps", "25000mbit", "25GbE"})
    CHECK(ipc::parse_bit_rate(rate) == 25'000'000'000);
  CHECK(ipc::parse_bit_rate("9600bps") == 9600);
  for (const char* bad : {"25GB/s", "25GBps", "25GB", "25m", "bps", "", "-1Gbps"})
    CHECK_THROWS(ipc::parse_bit_rate(bad));
}

}  // namespace
}  // namespace roced::test
