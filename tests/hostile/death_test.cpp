
#include <csignal>
#include <future>

#include "ipc/cm_messages.h"
#include "ipc/connection.h"
#include "lib/objects/cq.h"
#include "tests/support/verbs.h"

namespace roced::test {
namespace {

using Outcomes = std::vector<std::pair<uint64_t, int>>;  // wr_id and status

// Polls until that fails, as it must in the end.
Outcomes last_completions(ibv_cq* cq) {
  Outcomes outcomes;
  CHECK(eventually([&] {
    ibv_wc wc{};
    const int count = ibv_poll_cq(cq, 1, &wc);
    if (count == 1) outcomes.emplace_back(wc.wr_id, wc.status);
    return count < 0 && errno == EIO;
  }));
  return outcomes;
}

void post_numbered_receive(const Qp& qp, uint64_t number) {
  ibv_recv_wr wr{number, nullptr, nullptr, 0}, *bad = nullptr;
  REQUIRE(ibv_post_recv(qp.qp, &wr, &bad) == 0);
}

TEST_CASE("when the daemon goes, work is flushed once and in order, and memory is kept") {
  Daemon daemon;
  Link link(daemon);
  REQUIRE(link.a.run(IBV_WR_RDMA_WRITE, {link.local.all()}, link.remote.all()) == IBV_WC_SUCCESS);
  for (const uint64_t number : {1, 2, 3}) post_numbered_receive(link.b, number);
  REQUIRE(link.a.run(IBV_WR_SEND, {}) == IBV_WC_SUCCESS);
  ibv_send_wr unanswered{};  // the other side has no receive
  unanswered.opcode = IBV_WR_SEND;
  for (unanswered.wr_id = 7; unanswered.wr_id < 9; unanswered.wr_id++) REQUIRE(link.b.post(unanswered) == 0);

  daemon.stop(GENERATE(SIGKILL, SIGTERM));
  constexpr int kFlushed = IBV_WC_WR_FLUSH_ERR;
  CHECK(last_completions(link.b.qp->recv_cq) == Outcomes{{1, IBV_WC_SUCCESS}, {2, kFlushed}, {3, kFlushed}});
  CHECK(last_completions(link.b.qp->send_cq) == Outcomes{{7, kFlushed}, {8, kFlushed}});
  CHECK(last_completions(link.a.qp->send_cq).empty());
  CHECK(link.target.events() == std::vector<int>{IBV_EVENT_DEVICE_FATAL});
  for (uint64_t number = 4; number < 600; number++) {
    post_numbered_receive(link.b, number);
    REQUIRE(last_completions(link.b.qp->recv_cq) == Outcomes{{number, kFlushed}});
  }
  CHECK(link.b.move_to(IBV_QPS_RESET) == EIO);
  CHECK_SAME(link.remote.bytes, pattern(2 * kPage));
  CHECK(ibv_destroy_qp(link.b.qp) == 0);
  CHECK(ibv_dereg_mr(link.remote.mr) == 0);
  CHECK_SAME(link.remote.bytes, pattern(2 * kPage));
}

TEST_CASE("completions that a dying daemon had written but not published are not lost") {
  Daemon daemon;
  Link link(daemon);
  for (const uint64_t number : {1, 2, 3}) post_numbered_receive(link.b, number);
  for (int i = 0; i < 2; i++) REQUIRE(link.a.run(IBV_WR_SEND, {}) == IBV_WC_SUCCESS);
  daemon.stop(SIGKILL);

  // This is how a worker leaves the first entry of a burst until the burst's end.
  const std::vector<lib::Cq::Lane>& lanes = lib::Cq::of(link.b.qp->recv_cq).lanes;
  ipc::Cqe& first = lanes[ipc::qp_owner(link.b.qp->qp_num, lanes.size())].ring.at(0);
  REQUIRE(std::exchange(first.sequence, 0) == 1);
  first.held = true;
  CHECK(last_completions(link.b.qp->recv_cq) ==
        Outcomes{{1, IBV_WC_SUCCESS}, {2, IBV_WC_SUCCESS}, {3, IBV_WC_WR_FLUSH_ERR}});
}

TEST_CASE("a thread that waits on a channel is woken for the flush, and then gets an error") {
  Daemon daemon;
  Link link(daemon);
  ibv_comp_channel* channel = ibv_create_comp_channel(link.target.context);
  const Qp& qp = link.target.add_qp(nullptr, channel);
  connect(link.a, qp);
  post_numbered_receive(qp, 1);
  ibv_req_notify_cq(qp.qp->recv_cq, 0);
  ibv_cq* cq = nullptr;
  void* user_context = nullptr;
  auto waiter = std::async(std::launch::async, [&] { return ibv_get_cq_event(channel, &cq, &user_context); });
  daemon.stop(GENERATE(SIGKILL, SIGTERM));
  REQUIRE(waiter.get() == 0);
  REQUIRE(cq == qp.qp->recv_cq);
  ibv_ack_cq_events(cq, 1);
  ibv_req_notify_cq(cq, 0);
  ibv_wc wc{};
  CHECK(ibv_poll_cq(cq, 1, &wc) == 1);
  CHECK(wc.status == IBV_WC_WR_FLUSH_ERR);
  CHECK(ibv_get_cq_event(channel, &cq, &user_context) == -1);
  CHECK(errno == EIO);
}

TEST_CASE("a program goes on with a new daemon at the dead one's socket") {
  Daemon first;
  const Link old(first);
  first.stop(SIGKILL);
  const Child second([&] {
    return execl(kRoced.c_str(), "roced", "--socket", first.socket().c_str(), "--log-level", "error", nullptr) == 0;
  });
  REQUIRE(eventually([&] {
    try {
      return ipc::Connection(first.socket()).welcome().device_count == 2;
    } catch (const ipc::Error&) {
      return false;
    }
  }));
  Link fresh(first);
  const Buffer again = fresh.initiator.adopt(old.local.bytes.data(), old.local.bytes.size());
  CHECK(fresh.a.run(IBV_WR_RDMA_WRITE, {again.all()}, fresh.remote.all()) == IBV_WC_SUCCESS);
  CHECK_SAME(fresh.remote.bytes, pattern(2 * kPage));
}

// A user of the connection manager, with no QPs.
struct CmUser {
  explicit CmUser(const Daemon& daemon) : socket(daemon.socket()) {
    REQUIRE(eventually([&] { return socket.call(ipc::QueryPort{}).up != 0; }));
  }
  uint32_t new_id() { return socket.call(ipc::CmCreateId{{}, channel, RDMA_PS_TCP, IBV_QPT_RC}).value; }
  uint32_t expect(rdma_cm_event_type type) {
    ipc::CmEvent event{};
    REQUIRE(eventually([&] { return (event = socket.call(ipc::CmGetEvent{{}, channel}).event).id != 0; }));
    REQUIRE(event.type == type);
    return event.id;
  }

  ipc::Connection socket;
  const uint32_t channel = socket.call(ipc::CmCreateChannel{}).value;
};

TEST_CASE("SIGTERM disconnects every peer") {
  constexpr uint32_t kConnections = 100;
  const TemporaryDirectory directory;
  const std::string link = "--shared-link " + directory / "link";
  Daemon leaving(link + " --address 198.51.100.1/24"), staying(link + " --address 198.51.100.2/24");
  CmUser client(leaving), server(staying);
  const ipc::CmAddress address{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF, 198, 51, 100, 2}, 7471, 0, 0};
  const uint32_t listener = server.new_id();
  server.socket.call(ipc::CmBind{{}, listener, address});
  server.socket.call(ipc::CmListen{{}, listener, 8});
  for (uint32_t i = 0; i < kConnections; i++) {
    const ipc::CmParameters parameters{0x100 + i, 0, 0, 0, 7, 7, 0, 0, {}};
    const uint32_t id = client.new_id();
    client.socket.call(ipc::CmResolveAddress{{}, id, 20'000, 0, address});
    client.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    client.socket.call(ipc::CmResolveRoute{{}, id});
    client.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
    client.socket.call(ipc::CmConnect{{}, id, parameters});
    server.socket.call(ipc::CmAccept{{}, server.expect(RDMA_CM_EVENT_CONNECT_REQUEST), parameters});
    client.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
    client.socket.call(ipc::CmEstablish{{}, id});
    server.expect(RDMA_CM_EVENT_ESTABLISHED);
  }
  CHECK(leaving.stop(SIGTERM) == 0);
  for (uint32_t i = 0; i < kConnections; i++) server.expect(RDMA_CM_EVENT_DISCONNECTED);
}

}  // namespace
}  // namespace roced::test
