// Monitoring programs, which know a device only by its files.
#include <map>

#include "ipc/device_tree.h"
#include "ipc/link_rate.h"
#include "tests/support/programs.h"
#include "tests/support/verbs.h"

namespace roced::test {
namespace {

using Catch::Contains;

// Read without `roce run`, which is quicker.
uint64_t hw_counter(const Daemon& daemon, const std::string& device, const std::string& name) {
  uint64_t count = 0;
  INFO(name);
  REQUIRE(std::ifstream(daemon.socket() + ipc::kDeviceTreeSuffix + "/sys/class/infiniband/" + device +
                        "/ports/1/hw_counters/" + name) >>
          count);
  return count;
}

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
  CHECK(eventually(
      [&] { return hw_counter(own, "roced0", "sent_pkts") == 8 && hw_counter(own, "roced1", "rcvd_pkts") == 8; }));
}

TEST_CASE("hw_counters count each way in which a QP fails, on its own device") {
  const Daemon own;
  CHECK(own.roce("run -- cat /sys/class/infiniband/roced0/ports/1/hw_counters/duplicate_request").text == "0\n");
  Link link(own);
  const ibv_sge word = link.local.sge(0, 8);
  // Each happens a different number of times, so that no counter can stand in for another.
  const auto fail = [&](int times, const Path& path, ibv_wc_status status, const std::function<ibv_wc_status()>& run) {
    while (times-- > 0) {
      connect(link.a, link.b, path);
      REQUIRE(run() == status);
    }
  };
  const auto send = [&] { return link.a.run(IBV_WR_SEND, {word}); };
  fail(1, {.timeout = 8, .retries = 1}, IBV_WC_RETRY_EXC_ERR, [&] { return link.b.move_to(IBV_QPS_ERR), send(); });
  fail(2, {.rnr_retries = 0}, IBV_WC_RNR_RETRY_EXC_ERR, send);
  fail(3, {}, kRefused, [&] { return link.a.run(IBV_WR_RDMA_WRITE, {word}, link.remote.sge(2 * kPage, 8)); });
  fail(4, {}, IBV_WC_REM_INV_REQ_ERR, [&] { return link.b.receive({link.remote.sge(0, 4)}), send(); });
  for (const char* state : {"down", "up"}) REQUIRE(own.roce(std::string("fault link roced0 ") + state).status == 0);

  const std::map<std::string, std::pair<uint64_t, uint64_t>> expected{{"link_downed", {1, 0}},
                                                                      {"retry_exceeded_err", {1, 0}},
                                                                      {"req_transport_retries_exceeded", {1, 0}},
                                                                      {"retry_rnr_exceeded_err", {2, 0}},
                                                                      {"req_rnr_retries_exceeded", {2, 0}},
                                                                      {"req_remote_access_errors", {3, 0}},
                                                                      {"resp_remote_access_errors", {0, 3}},
                                                                      {"req_remote_invalid_request", {4, 0}},
                                                                      {"resp_local_length_error", {0, 4}}};
  const auto shown = [&] {
    auto counts = expected;
    for (auto& [name, pair] : counts) pair = {hw_counter(own, "roced0", name), hw_counter(own, "roced1", name)};
    return counts;
  };
  CHECK(eventually([&] { return shown() == expected; }));
}

TEST_CASE("hw_counters agree with roce status on a bad link") {
  const Daemon own;
  Link link(own, {.rnr_retries = 0});
  const auto write = [&] { return link.a.run(IBV_WR_RDMA_WRITE, {link.local.all()}, link.remote.all()); };
  REQUIRE(link.a.run(IBV_WR_SEND, {}) == IBV_WC_RNR_RETRY_EXC_ERR);
  link.a.connect(link.b, {.psn = 100, .timeout = 8, .retries = 1});
  link.b.connect(link.a, {.psn = 50});
  REQUIRE(write() == IBV_WC_RETRY_EXC_ERR);
  connect(link.a, link.b);
  REQUIRE(own.roce("fault set roced0 --corrupt 10% --duplicate 20% --ecn 20%").status == 0);
  for (int times = 0; times < 40; times++) REQUIRE(write() == kOk);

  const auto agrees = [&](const std::string& name, uint64_t count) {
    const bool of_requester = name == "roce_adp_retrans" || name == "local_ack_timeout_err" ||
                              name == "completer_retry_err" || name == "rp_cnp_handled";
    return count > 0 && hw_counter(own, of_requester ? "roced0" : "roced1", name) == count &&
           hw_counter(own, of_requester ? "roced1" : "roced0", name) == 0;
  };
  CHECK(eventually([&] { return agrees("roce_adp_retrans", own.total("probes") + own.total("repairs")); }));
  CHECK(eventually([&] { return agrees("out_of_sequence", own.count("/drops/out_of_sequence")); }));
  CHECK(eventually([&] { return agrees("rx_icrc_encapsulated", own.count("/drops/bad_icrc")); }));
  for (const auto& names : std::map<std::string, std::string>{{"duplicate_request", "duplicate_requests"},
                                                              {"out_of_seq_request", "sequence_naks_sent"},
                                                              {"send_rnr_err", "rnr_naks_sent"},
                                                              {"out_of_buffer", "rnr_naks_sent"},
                                                              {"local_ack_timeout_err", "timeouts"},
                                                              {"completer_retry_err", "recoveries"},
                                                              {"np_cnp_sent", "cnps_sent"},
                                                              {"rp_cnp_handled", "cnps_received"}}) {
    INFO(names.first);
    CHECK(eventually([&] { return agrees(names.first, own.total(names.second)); }));
  }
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
