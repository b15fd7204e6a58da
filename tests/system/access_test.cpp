// The key checks on remote accesses and local buffers, and what a refusal tells the operator.
// The remote checks that come before the key are in tests/daemon/transport/responder_test.cpp.
#include <fcntl.h>
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "tests/support/verbs.h"

namespace roced::test {
namespace {

using Catch::Contains;

TEST_CASE_METHOD(Link, "remote checks 7 to 10") {
  const auto [opcode, right] = GENERATE(table<ibv_wr_opcode, unsigned>({{IBV_WR_RDMA_WRITE, kRemoteWrite},
                                                                        {IBV_WR_RDMA_READ, kRemoteRead},
                                                                        {IBV_WR_ATOMIC_FETCH_AND_ADD, kRemoteAtomic}}));
  const auto check_refused = [&, operation = opcode](const ibv_sge& range, const std::string& reason) {
    const uint64_t before = daemon.count("/key_refusals/" + reason);
    const Bytes here(local.bytes.begin(), local.bytes.end()), there(remote.bytes.begin(), remote.bytes.end());
    check_access_error(operation, range);
    CHECK(daemon.count("/key_refusals/" + reason) == before + 1);
    CHECK_SAME(local.bytes, here);
    CHECK_SAME(remote.bytes, there);
  };
  ibv_mw* window = target.window(IBV_MW_TYPE_2);
  SECTION("7: the slot is in use") { check_refused(remote.through(0, 0, 8), "unknown_key"); }
  SECTION("7: the tag matches") { check_refused(remote.through(remote.mr->rkey ^ 1, 0, 8), "stale_tag"); }
  SECTION("7: the window is bound") { check_refused(remote.through(window->rkey, 0, 8), "not_valid"); }
  SECTION("8: the PD matches") { check_refused(local.sge(0, 8), "wrong_pd"); }
  SECTION("8: the QP matches") {
    const Qp& binder = target.add_qp();
    connect(initiator.add_qp(), binder);
    REQUIRE(binder.bind(window, over(remote, 0, 8)) == kOk);
    check_refused(remote.through(window->rkey, 0, 8), "wrong_qp");
  }
  SECTION("9: the region has the right, and needs no other") {
    CHECK(a.run(opcode, {local.sge(0, 8)}, target.buffer(8, kLocalWrite | right).all()) == kOk);
    check_refused(target.buffer(8, kEverything & ~right).all(), "missing_right");
  }
  SECTION("9: only the window's rights count") {
    REQUIRE(b.bind(window, over(remote, 0, 8, kRemote & ~right)) == kOk);
    check_refused(remote.through(window->rkey, 0, 8), "missing_right");
  }
  SECTION("10: inside the region") { check_refused(remote.sge(GENERATE(2 * kPage, SIZE_MAX - 7), 8), "out_of_range"); }
  SECTION("10: inside the window, to the byte") {
    REQUIRE(b.bind(window, over(remote, 9, 22)) == kOk);
    CHECK(a.run(opcode, {local.sge(0, 8)}, remote.through(window->rkey, 16, 8)) == kOk);
    check_refused(remote.through(window->rkey, GENERATE(8, 24), 8), "out_of_range");
  }
}

TEST_CASE_METHOD(Link, "a refused WRITE places none of its packets") {
  check_access_error(IBV_WR_RDMA_WRITE, remote.sge(1, 2 * kPage));
  CHECK(all_equal(remote.bytes, 0));
}

TEST_CASE_METHOD(Link, "a refused WRITE with immediate is reported by its receive, with no event") {
  b.receive();
  CHECK(a.run(IBV_WR_RDMA_WRITE_WITH_IMM, {local.sge(0, 8)}, {}) == IBV_WC_REM_ACCESS_ERR);
  CHECK(b.received().status == IBV_WC_LOC_ACCESS_ERR);
  CHECK(b.state() == IBV_QPS_ERR);
  CHECK(target.events().empty());
}

TEST_CASE_METHOD(Link, "local buffers") {
  ibv_mw* window = initiator.window(IBV_MW_TYPE_1);
  REQUIRE(a.bind(window, over(local, 0, 8, kRemote | kLocalWrite)) == kOk);
  const std::array bad_buffers{local.through(0, 0, 8), local.sge(2 * kPage - 7, 8), remote.sge(0, 8),
                               local.through(window->rkey, 0, 8), initiator.buffer(8, kRemoteRead).all()};
  constexpr size_t kUnwritable = 4;
  const auto check_local_error = [&](ibv_wc_status status, ibv_wc_status expected = IBV_WC_LOC_PROT_ERR) {
    CHECK(status == expected);
    CHECK(a.state() == IBV_QPS_ERR);
    CHECK(b.state() == IBV_QPS_RTS);
  };
  SECTION("a bad source wins over a bad rkey") {
    check_local_error(a.run(GENERATE(IBV_WR_SEND, IBV_WR_RDMA_WRITE),
                            {bad_buffers.at(GENERATE_COPY(range(size_t{0}, kUnwritable)))}));
  }
  SECTION("a bad destination is found when the response arrives, so the atomic has run") {
    const ibv_wr_opcode opcode = GENERATE(IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD);
    check_local_error(a.run(opcode, {bad_buffers.at(GENERATE_COPY(range(size_t{0}, kUnwritable + 1)))}, remote.all()));
    CHECK(remote.bytes[0] == (opcode == IBV_WR_RDMA_READ ? 0 : 1));
  }
  SECTION("and so a bad rkey wins over it") {
    CHECK(a.run(GENERATE(IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD), {bad_buffers[0]}) == IBV_WC_REM_ACCESS_ERR);
  }
  SECTION("an atomic's buffer has 8 bytes") {
    check_local_error(a.run(IBV_WR_ATOMIC_FETCH_AND_ADD, {local.sge(0, GENERATE(7, 9))}, remote.all()),
                      IBV_WC_LOC_LEN_ERR);
  }
  SECTION("a receive buffer that is bad, or too small") {
    const size_t which = GENERATE_COPY(range(size_t{0}, kUnwritable + 2));
    const bool small = which > kUnwritable;
    a.receive({small ? local.sge(0, 7) : bad_buffers.at(which)});
    CHECK(b.run(IBV_WR_SEND, {remote.sge(0, 8)}) == (small ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR));
    CHECK(a.received().status == (small ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR));
    CHECK((a.state() == IBV_QPS_ERR && b.state() == IBV_QPS_ERR && initiator.events().empty()));
  }
  SECTION("empty entries and inline data are not checked") {
    b.receive({{1, 0, 0}, remote.all()});
    CHECK(a.run(IBV_WR_SEND, {{1, 0, 0}, local.sge(0, 8)}) == kOk);
    a.post(IBV_WR_RDMA_WRITE, {bad_buffers[0]}, remote.all(), IBV_SEND_INLINE);
    CHECK(a.sent().status == kOk);
  }
}

TEST_CASE("every refusal can be explained") {
  const Daemon daemon;
  Link link(daemon);
  ibv_mw* window = link.target.window(IBV_MW_TYPE_2);
  REQUIRE(link.b.bind(window, over(link.remote, 0, 64, kRemoteWrite)) == kOk);
  const std::string key = fmt::format("{:#010x}", window->rkey), qp = fmt::format("QP {:#x}", link.b.qp->qp_num);

  SECTION("roce keys lists and explains live keys") {
    CHECK_THAT(daemon.roce("keys").text,
               Contains(key + "  window_2     valid") && Contains("remote_write (bound on " + qp));
    const nlohmann::json all = nlohmann::json::parse(daemon.roce("keys --json").text);
    CHECK(all.size() == 3);
    CHECK_THAT(daemon.roce("keys explain " + key).text,
               Contains("state    valid") && Contains(fmt::format("process {}, roced1, PD 1", getpid())) &&
                   Contains(fmt::format("64 bytes at {:#x}", link.remote.all().addr)) &&
                   Contains("rights   remote_write") && Contains("allocated") && Contains("bound on " + qp));
    CHECK_THAT(daemon.roce("keys explain " + std::to_string(window->rkey ^ 1)).text,
               Contains("stale: its index now has the key " + key));
    CHECK_THAT(daemon.roce("keys explain 0").text, Contains("unknown") && Contains("nothing is on record"));
  }
  SECTION("a write past the window") {
    link.check_access_error(IBV_WR_RDMA_WRITE, link.remote.through(window->rkey, 0, 72));
    CHECK(daemon.logs("the remote write ends 8 bytes past the window"));
  }
  SECTION("a missing right") {
    link.check_access_error(IBV_WR_RDMA_READ, link.remote.through(window->rkey, 0, 8));
    CHECK(daemon.logs("the window lacks remote_read; it has remote_write"));
  }
  SECTION("a key that a SEND invalidated, also after the window has gone") {
    link.b.receive();
    REQUIRE(link.a.run(IBV_WR_SEND_WITH_INV, {}, {0, 0, window->rkey}) == kOk);
    link.check_access_error(IBV_WR_RDMA_WRITE, link.remote.through(window->rkey, 0, 8));
    CHECK(daemon.logs("the key was invalidated by a SEND on " + qp));
    ibv_dealloc_mw(window);
    CHECK_THAT(daemon.roce("keys explain " + key).text,
               Contains("unknown") && Contains("refused remote write of 8 bytes") && Contains("deallocated"));
  }
  SECTION("a key that was deregistered") {
    const ibv_sge source = link.local.sge(0, 8);
    ibv_dereg_mr(link.local.mr);
    link.a.run(IBV_WR_SEND, {source});
    CHECK(daemon.logs("the key was deregistered"));
  }
  SECTION("a bind, by what is wrong with its region") {
    link.b.bind(link.target.window(IBV_MW_TYPE_1), over(link.target.buffer(8, kLocalWrite), 0, 8));
    CHECK(daemon.logs("the region lacks mw_bind"));
  }
  SECTION("the log is rate-limited, and the counts are not") {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < 200; i++) ibv_dereg_mr(link.remote.mr);
    CHECK(daemon.count("/key_refusals/in_use") == 200);
    CHECK(daemon.logs("a window is bound to the region"));
    const auto lines = std::ranges::count(daemon.log(), '\n') - 1;
    CHECK(lines <= 10 * (1 + (std::chrono::steady_clock::now() - start) / std::chrono::seconds(1)));
    CHECK(eventually(
        [&] { return ibv_dereg_mr(link.remote.mr), daemon.log().find("were not logged") != std::string::npos; }));
  }
}

}  // namespace
}  // namespace roced::test
