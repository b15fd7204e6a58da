// Whole programs: Debian's unmodified ones, and our own.
#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "tests/support/daemon.h"

namespace roced::test {
namespace {

using Catch::Contains;

const std::string kPerf = ROCED_BUILD_DIR "/bench/roce-perf", kPrivately = kRoce + " run --private -- ";

std::string succeed(const std::string& command) {
  const Output output = shell(command);
  INFO(command << "\n" << output.text);
  REQUIRE(output.status == 0);
  return output.text;
}

TEST_CASE("ibv_devinfo -v describes both devices") {
  const std::string text = succeed(kPrivately + "ibv_devinfo -v");
  for (const char* expected : {"hca_id:\troced0", "hca_id:\troced1", "PORT_ACTIVE", "::ffff:127.47.91.1, RoCE v2",
                               "::ffff:127.47.91.2, RoCE v2", "MEM_WINDOW_TYPE_2B"}) {
    CHECK_THAT(text, Contains(expected));
  }
}

TEST_CASE("stock programs finish with default settings") {
  const auto [program, last_row] =
      GENERATE(table<std::string, std::string>({{"ibv_rc_pingpong -g 0 -c", "1000 iters in"},
                                                {"ibv_rc_pingpong -g 0 -c -e", "1000 iters in"},
                                                {"ibv_rc_pingpong -g 0 -c -N -s 100000", "1000 iters in"},
                                                {"ibv_rc_pingpong -g 0 -t", "Average receive completion clock cycles"},
                                                {"ibv_rc_pingpong -g 0 -c -o", "1000 iters in"},
                                                {"ibv_rc_pingpong -g 0 -c -O -P", "1000 iters in"},
                                                {"ibv_rc_pingpong -g 0 -c -j", "1000 iters in"},
                                                {"ibv_rc_pingpong -g 1 -c", "GID fd47:91::2"},
                                                {"ibv_uc_pingpong -g 0 -c", "1000 iters in"},
                                                {"ibv_ud_pingpong -g 0 -c", "1000 iters in"},
                                                {"ibv_ud_pingpong -g 1 -c -e", "1000 iters in"},
                                                {"ibv_srq_pingpong -g 0 -c", "1000 iters in"},
                                                {"ibv_xsrq_pingpong -g 0", "success"},
                                                {"ibv_xsrq_pingpong -g 1 -e -o -n 200", "success"},
                                                {"ib_write_bw -c XRC", " 65536      5000 "},
                                                {"ib_send_bw -c XRC -q 2 -b", " 65536      2000 "},
                                                {"ib_read_lat -c XRC", " 2       1000 "},
                                                {"ib_send_bw -c UD", " 4096       1000 "},
                                                {"ib_write_bw -c UC", " 65536      5000 "},
                                                {"ib_write_bw -a -n 20", " 8388608 "},
                                                {"ib_read_bw -a -n 20", " 8388608 "},
                                                {"ib_send_bw -a -n 20", " 8388608 "},
                                                {"ib_read_lat", " 2       1000 "},
                                                {"ib_send_lat", " 2       1000 "},
                                                {"ib_atomic_bw", " 8          1000 "}}));
  CHECK_THAT(succeed(kPrivately + kRunPair + " " + program), Contains(last_row));
}

TEST_CASE("stock programs finish with two workers") {
  const Daemon* daemon = Daemon::with_workers(2);
  if (daemon == nullptr) return;
  const std::string program = GENERATE("ibv_rc_pingpong -g 0 -c -e", "ib_write_bw -q 8 -b -n 500", "ib_read_bw -q 4",
                                       "ibv_srq_pingpong -g 0 -c -e", "ib_send_bw");
  const Output output = daemon->roce("run -- " + kRunPair + " " + program);
  INFO(output.text);
  CHECK(output.status == 0);
}

TEST_CASE("everything works for an ordinary user") {
  const TemporaryDirectory directory;
  for (const char* folder : {"tools", "daemon", "lib"}) std::filesystem::create_directory(directory / folder);
  succeed("cd " ROCED_BUILD_DIR
          " && cp -P --parents tools/roce daemon/roced lib/libibverbs.so lib/libibverbs.so.1 "
          "lib/lib{ibverbs,rdmacm}-{system,stub}.so lib/{,cm/}librdmacm.so.1 lib/libroced-redirect.so "
          "lib/system/libroced-discovery.so " +
          directory / "" + " && cp " + kRunPair + " " + directory / "");
  const std::string as_user = geteuid() == 0 ? "setpriv --reuid=65534 --regid=65534 --clear-groups " : "";
  CHECK_THAT(succeed("cd " + directory / "" + " && " + as_user +
                     "tools/roce run --private -- ./run-pair ibv_rc_pingpong -g 0 -c"),
             Contains("1000 iters in"));
}

TEST_CASE("roce run gives the command's status, and --private cleans up") {
  const TemporaryDirectory directory;
  const std::string run = "TMPDIR=" + directory / "" + " " + kPrivately;
  CHECK(shell(run + "sh -c 'exit 42'").status == 42);
  CHECK(shell(run + "sh -c 'kill -KILL $$'").status == 128 + SIGKILL);
  CHECK(shell(run + "sh -c 'kill -TERM $PPID; exec sleep 60'").status == 128 + SIGTERM);
  CHECK(shell(run + "no-such-program").status == 127);
  const pid_t daemon = nlohmann::json::parse(succeed(run + kRoce + " status --json")).at("pid");
  CHECK(kill(daemon, 0) != 0);
  CHECK(std::filesystem::is_empty(directory / ""));
  CHECK(Daemon::with_one_worker().roce("run -- sh -c 'exit 7'").status == 7);
}

TEST_CASE("roce-perf runs every test, from one thread and as client and server") {
  const std::string test = GENERATE("write_bw", "read_bw", "send_bw", "write_lat", "read_lat", "send_lat");
  const std::string command = GENERATE_COPY(kPerf + " " + test + " --loopback", kRunPair + " " + kPerf + " " + test);
  const Output output = Daemon::with_one_worker().roce("run -- " + command + " -s 5000 -n 300 --json");
  INFO(output.text);
  REQUIRE(output.status == 0);
  const nlohmann::json row = nlohmann::json::parse(output.text).at("results").at(0);
  CHECK(row.at("bytes") == 5000);
  CHECK(row.at("iterations") == 300);
  if (test.ends_with("_bw")) {
    CHECK(row.at("bw_average_gbps").get<double>() == Approx(row.at("msg_rate_mpps").get<double>() * 5000 * 8 / 1000));
  } else {
    const std::vector<double> rising{
        0, row.at("t_min_us"), row.at("p50_us"), row.at("p99_us"), row.at("p99_9_us"), row.at("t_max_us")};
    CHECK(std::ranges::is_sorted(rising));
  }
}

TEST_CASE("roce-perf takes perftest's flags and prints its columns") {
  const Daemon& daemon = Daemon::with_one_worker();
  const auto run = [&](const std::string& flags) {
    return succeed(kRoce + " run -- " + kRunPair + " " + kPerf + " " + flags);
  };
  const uint64_t frames = daemon.count("/workers/0/frames_sent");
  CHECK_THAT(run("write_bw -F -c RC -x 0 -i 1 -m 256 -s 2560 -n 101 -q 3 -b -t 16 -l 5 -Q 7 -u 18 --report_gbits"),
             Contains("#bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]") &&
                 Contains(" 2560       606 "));
  CHECK(daemon.count("/workers/0/frames_sent") - frames >= 6060);
  CHECK_THAT(run("send_bw -D 0.1 -I 64 -s 64 -r 8 -b"), Contains("BW average[MB/sec]"));
  CHECK_THAT(run("write_lat -a -n 3"),
             Contains("t_typical[usec]") && Contains("99.9% percentile[usec]") && Contains(" 8388608 3 "));
  const Output bad = shell(kPerf + " write_bw -m 300");
  CHECK(bad.status == 2);
  CHECK_THAT(bad.text, Contains("--mtu"));
}

TEST_CASE("the example of the keys page builds with pkg-config, and runs") {
  const TemporaryDirectory directory;
  succeed("cc -std=c11 -Wall -Wextra -Wpedantic -Werror " ROCED_SOURCE_DIR "/examples/keys.c -o " + directory / "keys" +
          " $(PKG_CONFIG_PATH=" ROCED_BUILD_DIR "/lib pkg-config --cflags --libs roced)");
  const std::string text = succeed(kPrivately + directory / "keys");
  CHECK_THAT(text, Contains("the buffer holds: first reply") && Contains("the late write: remote access error") &&
                       Contains("the next owner's buffer holds: untouched") && Contains("invalidated by a SEND"));
}

}  // namespace
}  // namespace roced::test
