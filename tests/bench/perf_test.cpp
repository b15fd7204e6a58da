// roce-perf's atomic tests and its unreliable transports.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "tests/support/daemon.h"

namespace roced::test {
namespace {

using Catch::Contains;

const std::string kRocePerf = ROCED_BUILD_DIR "/bench/roce-perf";
const std::vector<std::string> kBothForms{kRocePerf + " --loopback ", kRunPair + " " + kRocePerf + " "};

nlohmann::json results_of(const Daemon& daemon, const std::string& command) {
  const Output output = daemon.roce("run -- " + command + " --json");
  INFO(command << "\n" << output.text);
  REQUIRE(output.status == 0);
  return nlohmann::json::parse(output.text).at("results");
}

void drop(const Daemon& daemon, const std::string& share) {
  for (const std::string device : {"roced0", "roced1"}) {
    REQUIRE(daemon.roce(fmt::format("fault set {} --seed 1 --drop {}", device, share)).status == 0);
  }
}

TEST_CASE("every fetch-add of atomic_bw reaches the target's counter") {
  const std::string perf = GENERATE(from_range(kBothForms));
  const nlohmann::json row = results_of(Daemon::with_one_worker(), perf + "atomic_bw -n 301 -q 3 -b -l 4").at(0);
  CHECK(row.at("bytes") == 8);
  CHECK(row.at("iterations") == 1806);
  CHECK(row.at("received") == 1806);
}

TEST_CASE("both atomic operations have a rate and a latency") {
  const std::string perf = GENERATE(from_range(kBothForms));
  const std::string test = GENERATE("atomic_bw -A CMP_AND_SWAP", "atomic_lat -A CMP_AND_SWAP", "atomic_lat -s 8");
  const Daemon& daemon = Daemon::with_one_worker();
  const uint64_t frames = daemon.count("/workers/0/frames_sent");
  CHECK(results_of(daemon, perf + test + " -n 200").at(0).at("iterations") == 200);
  CHECK(daemon.count("/workers/0/frames_sent") - frames >= 400);
}

TEST_CASE("UC and UD deliver every SEND that has a receive, and are not acknowledged") {
  const std::string perf = GENERATE(from_range(kBothForms)), transport = GENERATE("UC", "UD");
  const Daemon daemon;
  const nlohmann::json row = results_of(daemon, perf + "send_bw -s 1000 -n 200 -r 200 -q 3 -c " + transport).at(0);
  CHECK(row.at("iterations") == 600);
  CHECK(row.at("received") == 600);
  CHECK(row.at("lost") == 0);
  CHECK(daemon.count("/workers/0/frames_sent") == 600);
}

TEST_CASE("a datagram's size stops at the MTU") {
  const Daemon& daemon = Daemon::with_one_worker();
  CHECK(results_of(daemon, kBothForms[0] + "send_bw -c UD -n 5").at(0).at("bytes") == 4096);
  const nlohmann::json rows = results_of(daemon, kBothForms[1] + "send_lat -c UD -n 5 -a -m 1024");
  CHECK(rows.size() == 10);
  CHECK(rows.back().at("bytes") == 1024);
}

TEST_CASE("lost messages are counted, and end no run") {
  const std::string perf = GENERATE(from_range(kBothForms));
  const Daemon daemon;
  drop(daemon, "0.2");
  for (const std::string test : {"send_bw -c UD", "send_bw -c UC -b"}) {
    const nlohmann::json row = results_of(daemon, perf + test + " -s 64 -n 500").at(0);
    CHECK(row.at("lost").get<double>() / row.at("iterations").get<double>() == Approx(0.2).margin(0.12));
  }
  CHECK(results_of(daemon, perf + "write_bw -c UC -n 100").at(0).at("iterations") == 100);
  uint64_t lost = 0;
  for (const std::string test : {"send_lat -c UD", "send_lat -c UC", "write_lat -c UC"}) {
    const nlohmann::json row = results_of(daemon, perf + test + " -n 10").at(0);
    CHECK(row.at("iterations") == 10);
    lost += row.at("lost").get<uint64_t>();
  }
  CHECK(lost > 0);
}

TEST_CASE("a link that loses everything ends a run") {
  const Daemon daemon;
  drop(daemon, "1");
  CHECK(results_of(daemon, kBothForms[1] + "send_bw -c UD -n 50").at(0).at("lost") == 50);
  const Output output = daemon.roce("run -- " + kBothForms[1] + "send_lat -c UD");
  CHECK(output.status == 1);
  CHECK_THAT(output.text, Contains("30 messages in a row had no reply"));
}

TEST_CASE("queues are made shallower when one CQ could not serve them all") {
  const Output output =
      Daemon::with_one_worker().roce("run -- " + kBothForms[1] + "write_bw -s 8 -q 257 -t 16384 -n 3");
  CHECK(output.status == 0);
  CHECK_THAT(output.text, Contains("TX depth 16320,") && Contains(" 8          771 "));
}

TEST_CASE("roce-perf refuses what perftest refuses") {
  const auto [flags, reason] = GENERATE(table<std::string, std::string>({{"read_bw -c UC", "UC has only"},
                                                                         {"atomic_lat -c UC", "UC has only"},
                                                                         {"write_bw -c UD", "UD has only SEND"},
                                                                         {"read_lat -c UD", "UD has only SEND"},
                                                                         {"send_bw -c XRC", "--connection"},
                                                                         {"atomic_bw -s 16", "always 8 bytes"},
                                                                         {"atomic_bw -a", "always 8 bytes"},
                                                                         {"atomic_bw -A SWAP", "--atomic_type"},
                                                                         {"read_bw -A CMP_AND_SWAP", "-A applies"},
                                                                         {"write_bw -q 65537", "1 to 65536"}}));
  const Output output = shell(kBothForms[0] + flags);
  CHECK(output.status == 2);
  CHECK_THAT(output.text, Contains(reason));
}

}  // namespace
}  // namespace roced::test
