// Stock programs that ask for far more than their path can hold at once.
#include "tests/daemon/net/traffic.h"

namespace roced::test {
namespace {

// ACK timeouts are 268 ms, so that a busy machine's stalls do not count as the transport's.

void run_perftest(Cable& cable, const std::string& line) {
  const std::string command = kOverRoced + line + " -u 16 -d roced0 -x 0 -F --noPeak ";
  run_pair(cable.one, command, cable.two, command + cable.address(1));
}

TEST_CASE("READs on 10,000 QPs at once finish with no timeout") {
  const Daemon daemon;
  const Output output =
      daemon.roce("run -- " ROCED_BUILD_DIR "/bench/roce-perf read_bw -q 10000 -n 5 -s 65536 -u 16 --loopback");
  INFO(output.text);
  CHECK(output.status == 0);
  CHECK(daemon.total("timeouts") == 0);
}

TEST_CASE("thousands of QPs on a link that loses nothing finish with no timeout") {
  if (!can_make_hosts()) return;
  const std::string line = GENERATE("ib_read_bw -q 1024 -n 5 -s 65536", "ib_write_bw -q 2048 -n 5 -s 65536");
  CAPTURE(line);
  Cable cable;
  cable.start("af_packet");
  run_perftest(cable, line);
  CHECK(cable.two.daemon->total("timeouts") == 0);
}

TEST_CASE("a slow link with a short queue carries few frames twice") {
  if (!can_make_hosts()) return;
  const auto [line, needed] = GENERATE(table<std::string, uint64_t>({{"ib_write_bw -q 128 -s 65536 -n 5", 10240},
                                                                     {"ib_read_bw -q 128 -s 65536 -n 5", 10240},
                                                                     {"ib_read_bw -s 4194304 -n 5", 5120}}));
  CAPTURE(line);
  Cable cable;
  for (Host* host : {&cable.one, &cable.two})
    host->run("ip link set eth0 mtu 4200; tc qdisc add dev eth0 root tbf rate 100mbit burst 16kb limit 256kb");
  cable.start("af_packet");
  run_perftest(cable, line);
  const Daemon& sender = *(line.starts_with("ib_read") ? cable.one : cable.two).daemon;
  CHECK(sender.total("frames_sent") >= needed);
  CHECK(sender.total("frames_sent") <= needed * 11 / 10);
}

}  // namespace
}  // namespace roced::test
