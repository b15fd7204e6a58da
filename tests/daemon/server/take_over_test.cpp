// A new daemon in the place of a running one. The net suite does the same on each kind of port, and the soak under
// load.
#include <fmt/format.h>
#include <poll.h>

#include <csignal>
#include <fstream>

#include "ipc/connection.h"
#include "tests/support/hosts.h"
#include "tests/support/mishap.h"
#include "tests/support/verbs.h"

namespace roced::test {
namespace {

using Catch::Contains;

void replace(Daemon& daemon, const std::string& flags = "") {
  const Output next = daemon.take_over(flags);
  INFO(next.text);
  REQUIRE(next.status == 0);
}

std::string with_workers(int count) { return "--workers " + std::to_string(count); }

void check_works(const Link& link, uint32_t salt) {
  link.local.fill(salt);
  REQUIRE(link.a.run(IBV_WR_RDMA_WRITE, {link.local.all()}, link.remote.all()) == kOk);
  CHECK_SAME(link.remote.bytes, link.local.bytes);
}

TEST_CASE("keys that lived still do, and those that were revoked stay dead") {
  Daemon daemon;
  Link link(daemon);
  const ipc::Fd file = ipc::make_sealed_memory("shared", 2 * kPage);
  const ipc::Mapping memory = ipc::Mapping::shared(file.get(), 2 * kPage);
  const Buffer mapped = link.target.adopt(memory.data(), memory.size()), gone = link.target.buffer(kPage);
  const ibv_sge deregistered = gone.sge(0, 8);
  REQUIRE(ibv_dereg_mr(gone.mr) == 0);
  ibv_mw *window = link.target.window(IBV_MW_TYPE_2), *closed = link.target.window(IBV_MW_TYPE_2);
  ibv_mr *fast = link.target.fast_region(), *emptied = link.target.fast_region();
  for (ibv_mw* one : {window, closed}) REQUIRE(link.b.bind(one, over(mapped, 0, 64)) == kOk);
  for (ibv_mr* one : {fast, emptied})
    REQUIRE(link.b.fast_register(one, {mapped.sge(kPage, 100), link.remote.sge(0, 100)}, kLocalWrite | kRemote) == kOk);
  REQUIRE(link.b.invalidate(closed->rkey) == kOk);
  REQUIRE(link.b.invalidate(emptied->rkey) == kOk);

  replace(daemon);
  replace(daemon);
  REQUIRE(link.a.run(IBV_WR_RDMA_WRITE, {link.local.sge(0, 64)}, mapped.through(window->rkey, 0, 64)) == kOk);
  REQUIRE(link.a.run(IBV_WR_RDMA_WRITE, {link.local.sge(0, 200)}, {0, 200, fast->rkey}) == kOk);
  CHECK_SAME(mapped.part(0, 64), link.local.part(0, 64));
  CHECK_SAME(mapped.part(kPage, 100), link.local.part(0, 100));
  CHECK_SAME(link.remote.part(0, 100), link.local.part(100, 100));
  CHECK(link.probe(deregistered) == kRefused);
  CHECK(link.probe({0, 8, emptied->rkey}) == kRefused);
  CHECK(link.probe(mapped.through(window->rkey, 0, 8)) == kRefused);  // it is bound to another QP
  CHECK(ibv_dereg_mr(mapped.mr) == EBUSY);
  REQUIRE(link.b.invalidate(window->rkey) == kOk);
  REQUIRE(link.b.invalidate(fast->rkey) == kOk);
  const ibv_sge was_closed = mapped.through(closed->rkey, 0, 8);
  link.check_access_error(IBV_WR_RDMA_WRITE, was_closed);
  CHECK(ibv_dereg_mr(mapped.mr) == 0);
}

TEST_CASE("work that is under way goes on, on any number of workers") {
  const auto [before, after] = GENERATE(table<int, int>({{1, 1}, {1, 4}, {4, 1}, {3, 2}}));
  CAPTURE(before, after);
  Daemon daemon;
  replace(daemon, with_workers(before));
  Link link(daemon);
  ibv_comp_channel* channel = ibv_create_comp_channel(link.target.context);
  std::vector<std::pair<Qp*, Qp*>> pairs;
  const auto add_pairs = [&](int count) {
    for (int i = 0; i < count; i++) {
      const auto [a, b] = pairs.emplace_back(&link.initiator.add_qp(), &link.target.add_qp(nullptr, channel));
      connect(*a, *b);
      // The first is complete and not yet polled, and the second waits for a receive.
      REQUIRE(a->post(IBV_WR_ATOMIC_FETCH_AND_ADD, {link.local.sge(kPage, 8)}, link.remote.sge(kPage, 8)) == 0);
      REQUIRE(a->post(IBV_WR_SEND, {link.local.sge(0, 3000)}) == 0);
      REQUIRE(ibv_req_notify_cq(b->qp->recv_cq, 0) == 0);
    }
  };
  add_pairs(6);
  REQUIRE(eventually([&] { return daemon.total("rnr_naks_sent") > 12; }));
  const uint64_t frames = daemon.total("frames_sent");

  replace(daemon, with_workers(after));
  CHECK(daemon.total("frames_sent") >= frames);
  add_pairs(3);
  for (const auto& [a, b] : pairs) {
    std::ranges::fill(link.remote.part(0, 3000), 0);
    b->receive({link.remote.sge(0, 3000)});
    pollfd event{channel->fd, POLLIN, 0};
    REQUIRE(poll(&event, 1, 30000) == 1);
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    REQUIRE(ibv_get_cq_event(channel, &cq, &context) == 0);
    ibv_ack_cq_events(cq, 1);
    CHECK(b->received().byte_len == 3000);
    CHECK_SAME(link.remote.part(0, 3000), link.local.part(0, 3000));
    CHECK(a->sent().opcode == IBV_WC_FETCH_ADD);
    CHECK(a->sent().status == kOk);
    CHECK(a->quiet());
    CHECK(ibv_destroy_qp(a->qp) == 0);
  }
  CHECK(link.remote.part(kPage, 1)[0] == pairs.size());
  check_works(link, 2);
  check_works(Link(daemon), 3);
  CHECK(link.initiator.events().empty());
  CHECK(link.target.events().empty());
}

// One lost frame would hang those of UC and UD.
TEST_CASE("stock programs notice nothing, and a listener goes on accepting") {
  Daemon daemon("--user-rate '*=40Mbit'");
  const TemporaryDirectory directory;
  const auto in_background = [&](const std::string& name, const std::string& command) {
    return fmt::format("({0} >{1}{2} 2>&1 || echo {2} failed; tail -3 {1}{2}) &\n", command, directory / "", name);
  };
  std::string script =
      "timeout 100 rping -s -P -V -S 2000 >/dev/null 2>&1 & listener=$!\n"
      "until " +
      kRoce + " cm | grep -qi listen; do sleep 0.02; done\n(\n";
  script += in_background(
      "rping", "{ rping -c -V -C 150 -S 2000 -a 127.47.91.1 && rping -c -V -C 150 -S 2000 -a 127.47.91.1; }");
  for (const std::string kind : {"rc", "uc", "ud", "srq", "xsrq"}) {
    const std::string flags = kind == "srq" ? " -q 4 -r 16" : kind == "rc" ? " -c --dm" : "";
    script += in_background(kind, fmt::format("{} ibv_{}_pingpong -g 0 -e -s 2000 -n 600{}", kRunPair, kind, flags));
  }
  std::ofstream(directory / "script") << script << "wait )\nkill $listener\n";
  Child programs([&] {
    const Output output = daemon.roce("run -- timeout 100 bash " + directory / "script");
    std::ofstream(directory / "output") << output.text;
    return output.status == 0;
  });
  int under_traffic = 0;
  for (int round = 0; !std::ifstream(directory / "output"); round++) {
    const uint64_t frames = daemon.total("frames_sent");
    replace(daemon, with_workers(1 + round % 3));
    under_traffic += daemon.total("frames_sent") > frames ? 1 : 0;
  }
  CHECK(programs.succeeded());
  CHECK_THAT(shell("cat " + directory / "output").text, !Contains("failed") && Contains("600 iters"));
  CHECK(under_traffic >= 2);
}

TEST_CASE("the old daemon goes on if the new one is killed at any step, or hangs") {
  Daemon daemon("--user-rate '*=8Mbit'");
  const Link link(daemon, {.timeout = 12, .retries = 0});
  const Buffer source = link.initiator.adopt(link.local.bytes.data(), kPage);
  const pid_t first = daemon.pid();
  for (int step = 1; step <= kMessagesOfNewDaemon + 1; step++) {
    CAPTURE(step);
    const bool hangs = step > kMessagesOfNewDaemon;
    for (int i = 0; i < 60; i++) REQUIRE(link.a.post(IBV_WR_RDMA_WRITE, {source.all()}, link.remote.all()) == 0);
    const Output next =
        daemon.take_over("", with_mishap(std::min(step, kMessagesOfNewDaemon), hangs ? "hang" : "kill"));
    REQUIRE(next.status != 0);
    if (hangs) CHECK_THAT(next.text, Contains("cannot take over"));
    for (int i = 0; i < 60; i++) REQUIRE(link.a.sent().status == kOk);
    check_works(Link(daemon), step);
  }
  CHECK(daemon.pid() == first);
  CHECK(daemon.logs("did not answer in time"));
  replace(daemon);
  check_works(link, 9);
}

// It holds a copy of each descriptor, as an old daemon does until it has exited. So closing one ends nothing.
TEST_CASE("a new daemon that is stuck leaves no trace of a connection that has ended") {
  Daemon daemon;
  std::optional<Link> link(daemon);
  check_works(*link, 1);
  const ipc::Connection leaving(daemon.socket());
  const std::string command = fmt::format("exec {} {} --take-over --socket {}",
                                          with_mishap(kMessagesOfNewDaemon, "stop"), kRoced, daemon.socket());
  const Child stuck([&] { return execl("/bin/sh", "sh", "-c", command.c_str(), nullptr) == 0; });
  REQUIRE(daemon.logs("did not answer in time"));
  link.reset();
  check_works(Link(daemon), 2);
  CHECK_THAT(daemon.log(), !Contains("has lost its device"));
  leaving.hang_up();
  CHECK(eventually([&] { return leaving.daemon_gone(); }));
}

TEST_CASE("what cannot be taken over is refused with its cause, and nothing stops") {
  Daemon daemon;
  const Link link(daemon);
  const auto refusal = [&](const std::string& flags, const std::string& launcher = "") {
    const Output next = daemon.take_over(flags, launcher);
    CHECK(next.status != 0);
    return next.text;
  };
  CHECK_THAT(refusal("--device-names x0 --max-sge 4"),
             Contains("device-names is not set and would be 'x0'") && Contains("max-sge"));
  CHECK_THAT(refusal("--routed 127.0.0.1"), Contains("routed of port 1"));
  CHECK_THAT(refusal("", with_mishap(1, "change")), Contains("rings of another version"));
  CHECK_THAT(refusal("", with_mishap(2, "change")), Contains("state has version"));
  CHECK_THAT(shell(kRoced + " --take-over --detach --socket " + daemon.socket() + "2").text,
             Contains("start without --take-over"));
  CHECK_THAT(daemon.log(), !Contains("taken over"));
  REQUIRE(daemon.roce("fault add call=ibv_reg_mr,nth=9,errno=ENOMEM").status == 0);
  CHECK_THAT(refusal(""), Contains("fault rules"));
  REQUIRE(daemon.roce("fault clear").status == 0);
  check_works(link, 1);

  // A program from before still follows the rules of the new daemon.
  replace(daemon);
  REQUIRE(daemon.roce("fault add call=ibv_alloc_pd,errno=ENOMEM").status == 0);
  CHECK(ibv_alloc_pd(link.target.context) == nullptr);
}

TEST_CASE("another user may not take over") {
  if (geteuid() != 0) return skip("a client of another user needs root");
  Daemon daemon;
  const Output next = daemon.take_over(
      "",
      "setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps=+dac_read_search --ambient-caps=+dac_read_search");
  CHECK_THAT(next.text, Contains("only root and the daemon's own user may take over"));
  check_works(Link(daemon), 1);
}

TEST_CASE("new settings hold, and a lower quota takes nothing away") {
  Daemon daemon("--metrics 0");
  Link link(daemon);
  const std::string address = shell(fmt::format("ss -Hltnp | awk '/pid={},/ {{print $4}}'", daemon.pid())).text;
  link.target.add_qp();
  replace(daemon, "--max-qps 1 --congestion off --log-level debug");
  check_works(link, 1);
  ibv_qp_init_attr wanted{nullptr, link.b.qp->send_cq, link.b.qp->recv_cq, nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC, 0};
  CHECK(ibv_create_qp(link.target.pd, &wanted) == nullptr);
  CHECK(daemon.logs("its limit of 1 queue pairs"));
  CHECK(daemon.logs("metrics at http://" + address.substr(0, address.size() - 1)));
  const std::string socket = daemon.socket();
  CHECK(daemon.stop(SIGTERM) == 0);
  CHECK(shell("ls " + socket + "*").status != 0);
}

}  // namespace
}  // namespace roced::test
