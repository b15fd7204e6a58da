// What the log says of a QP that fails, and what a program is told of a refused ibv_modify_qp.
#include <fcntl.h>
#include <fmt/format.h>

#include <csignal>
#include <sstream>

#include "ipc/support/fd.h"
#include "tests/support/verbs.h"

namespace roced::test {
namespace {

using Catch::Contains;

size_t count_of(const std::string& text, const std::string& part) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find(part, at)) != std::string::npos; at++) count++;
  return count;
}

TEST_CASE("a failed QP's line names the process, the QP, the peer, the cause and what to try") {
  const Daemon daemon;
  Link link(daemon, {.timeout = 8, .retries = 1, .rnr_retries = 0});
  const auto line_of = [](const Qp& qp, const char* device, const Qp& peer, const char* address) {
    return fmt::format("a QP failed: process {} (launch-tests) on {}, RC QP {:#x}, to QP {:#x} at {}: ", getpid(),
                       device, qp.qp->qp_num, peer.qp->qp_num, address);
  };
  const std::string sender = line_of(link.a, "roced0", link.b, "127.47.91.2");
  const std::string receiver = line_of(link.b, "roced1", link.a, "127.47.91.1");

  SECTION("no receive") {
    CHECK(link.a.run(IBV_WR_SEND, {link.local.sge(0, 8)}) == IBV_WC_RNR_RETRY_EXC_ERR);
    CHECK(daemon.logs(sender + "the peer had no receive posted"));
    CHECK_THAT(daemon.log(), Contains("raise rnr_retry from 0 to 7"));
  }
  SECTION("a silent peer, whose own move to ERR is no failure") {
    const bool answered = GENERATE(false, true);
    if (answered) CHECK(link.a.run(IBV_WR_RDMA_WRITE, {link.local.sge(0, 8)}, link.remote.sge(0, 8)) == kOk);
    link.b.move_to(IBV_QPS_ERR);
    CHECK(link.a.run(IBV_WR_SEND, {link.local.sge(0, 8)}) == IBV_WC_RETRY_EXC_ERR);
    CHECK(link.a.run(IBV_WR_SEND, {link.local.sge(0, 8)}) == IBV_WC_WR_FLUSH_ERR);
    CHECK(daemon.logs(sender + "the peer did not answer"));
    CHECK_THAT(daemon.log(), Contains(answered ? "It had answered before" : "It never answered") &&
                                 Contains("timeout 8 and retry_cnt 1"));
    CHECK(count_of(daemon.log(), "a QP failed") == 1);
  }
  SECTION("a small receive fails both ends") {
    link.b.receive({link.remote.sge(0, 4)});
    CHECK(link.a.run(IBV_WR_SEND, {link.local.sge(0, 8)}) == IBV_WC_REM_INV_REQ_ERR);
    CHECK(daemon.logs(receiver + "the peer's message did not fit the receive (receive_too_small). Post larger"));
    CHECK(daemon.logs(sender + "the peer found the request invalid"));
  }
}

TEST_CASE("QP failures are logged at a limited rate, and the rest are counted") {
  Daemon daemon;
  constexpr size_t kFailures = 60;
  const auto began = std::chrono::steady_clock::now();
  {
    Link link(daemon);
    for (size_t i = 0; i < kFailures; i++) {
      connect(link.a, link.b, {.rnr_retries = 0});
      REQUIRE(link.a.run(IBV_WR_SEND, {}) == IBV_WC_RNR_RETRY_EXC_ERR);
    }
  }
  const size_t seconds = 1 + (std::chrono::steady_clock::now() - began) / std::chrono::seconds(1);
  daemon.stop(SIGTERM);
  const std::string log = daemon.log();
  size_t told = count_of(log, "a QP failed");
  CHECK(told <= 10 * seconds);
  std::istringstream words(log);
  for (std::string last, word; words >> word; last = word) {
    if (word == "more" || (word == "earlier" && last.starts_with('('))) told += std::stoul(last.substr(word != "more"));
  }
  CHECK(told == kFailures);
}

TEST_CASE("a refused ibv_modify_qp names the attribute") {
  Daemon::with_one_worker();
  Device device(0);
  ibv_qp* qp = device.add_qp().qp;
  const TemporaryDirectory directory;
  const auto refusal = [&](ibv_qp_attr attributes, int mask) {
    const ipc::Fd saved(dup(STDERR_FILENO)), file(creat((directory / "said").c_str(), 0600));
    dup2(file.get(), STDERR_FILENO);
    const int error = ibv_modify_qp(qp, &attributes, mask | IBV_QP_STATE);
    dup2(saved.get(), STDERR_FILENO);
    CHECK(error != 0);
    return shell("cat " + directory / "said").text;
  };
  constexpr int kInit = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  ibv_qp_attr wanted{};
  wanted.qp_state = IBV_QPS_RTS;
  CHECK_THAT(refusal(wanted, 0), Contains("cannot go from RESET to RTS"));
  wanted.qp_state = IBV_QPS_INIT;
  CHECK(refusal(wanted, IBV_QP_PORT | IBV_QP_QKEY) ==
        "roced: ibv_modify_qp: to take this RC QP from RESET to INIT, the mask also needs IBV_QP_ACCESS_FLAGS | "
        "IBV_QP_PKEY_INDEX, and must not have IBV_QP_QKEY\n");
  CHECK_THAT(refusal(wanted, kInit), Contains("port_num is 0, but must be 1\n"));
  CHECK_THAT(refusal(wanted, kInit | IBV_QP_ALT_PATH), Contains("IBV_QP_ALT_PATH is not supported"));
  wanted.port_num = 1;
  REQUIRE(ibv_modify_qp(qp, &wanted, kInit | IBV_QP_STATE) == 0);
  wanted.qp_state = IBV_QPS_RTR;
  CHECK_THAT(refusal(wanted, 0), Contains("needs IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_RQ_PSN | IBV_QP_MIN_RNR_TIMER | "
                                          "IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_DEST_QPN\n"));
}

}  // namespace
}  // namespace roced::test
