#include <poll.h>

#include <thread>

#include "tests/support/verbs.h"

namespace roced::test {
namespace {

// The simulator shows exactly when the event comes. A loaded machine can only make it later.
TEST_CASE_METHOD(Link, "moderation: an event waits for its count or its period, until moderation is turned off") {
  constexpr std::chrono::microseconds kPeriod(60000);
  ibv_comp_channel* channel = ibv_create_comp_channel(target.context);
  const Qp &from = initiator.add_qp(), &to = target.add_qp(nullptr, channel);
  connect(from, to);
  const auto moderate = [&](uint16_t count) {
    ibv_modify_cq_attr wanted{IBV_CQ_ATTR_MODERATE, {count, kPeriod.count()}};
    REQUIRE(ibv_modify_cq(to.qp->recv_cq, &wanted) == 0);
  };
  const auto has_event = [&] {
    to.state();  // the worker has finished with the completion
    pollfd watch{channel->fd, POLLIN, 0};
    return poll(&watch, 1, 0) == 1;
  };
  const auto arm_and_send = [&](int messages) {
    REQUIRE(ibv_req_notify_cq(to.qp->recv_cq, 0) == 0);
    for (int i = 0; i < messages; i++) {
      to.receive();
      REQUIRE(from.run(IBV_WR_SEND, {}) == kOk);
      REQUIRE(to.received().status == kOk);
    }
  };
  const auto take_event = [&] {
    ibv_cq* cq = nullptr;
    void* user_context = nullptr;
    REQUIRE(ibv_get_cq_event(channel, &cq, &user_context) == 0);
    ibv_ack_cq_events(cq, 1);
  };

  moderate(3);
  const auto start = std::chrono::steady_clock::now();
  arm_and_send(2);
  REQUIRE(eventually(has_event));
  CHECK(std::chrono::steady_clock::now() - start >= kPeriod - std::chrono::milliseconds(1));
  take_event();

  arm_and_send(3);
  REQUIRE(has_event());
  take_event();

  arm_and_send(1);
  moderate(0);
  REQUIRE(has_event());
  take_event();
  arm_and_send(1);
  REQUIRE(has_event());
  take_event();

  // A CQ may go while its event is held back.
  moderate(3);
  arm_and_send(1);
  ibv_cq* cq = to.qp->recv_cq;
  REQUIRE((ibv_destroy_qp(to.qp) == 0 && ibv_destroy_cq(cq) == 0));
  std::this_thread::sleep_for(kPeriod);
  CHECK(a.run(IBV_WR_RDMA_WRITE, {local.all()}, remote.all()) == kOk);
}

}  // namespace
}  // namespace roced::test
