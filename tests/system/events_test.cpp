// An event descriptor is readable just when the program has an event to read.
#include <fcntl.h>
#include <poll.h>

#include <atomic>
#include <thread>

#include "tests/support/event_loop.h"
#include "tests/system/other_qps.h"

namespace roced::test {
namespace {

struct Events : Link {
  static bool readable(int fd, int milliseconds = 0) {
    pollfd source{fd, POLLIN, 0};
    return poll(&source, 1, milliseconds) == 1;
  }

  // A QP with one CQ, on the channel. In ERR, it completes each receive at once.
  Qp failed_qp() const {
    const Qp qp = make_qp(target.pd, IBV_QPT_RC, nullptr, ibv_create_cq(target.context, 4, nullptr, channel, 0));
    REQUIRE(qp.move_to(IBV_QPS_ERR) == 0);
    return qp;
  }

  static void raise(const Qp& qp) {
    ibv_req_notify_cq(qp.qp->recv_cq, 0);
    qp.receive();
    qp.received();
    qp.state();  // answered by the worker, after it has raised the event
  }

  static void destroy(const Qp& qp) {
    ibv_cq* cq = qp.qp->recv_cq;
    REQUIRE((ibv_destroy_qp(qp.qp) == 0 && ibv_destroy_cq(cq) == 0));
  }

  ibv_cq* next() const {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    if (ibv_get_cq_event(channel, &cq, &context) != 0) return nullptr;
    ibv_ack_cq_events(cq, 1);
    return cq;
  }

  ibv_comp_channel* channel = ibv_create_comp_channel(target.context);
};

TEST_CASE_METHOD(Events, "a destroyed CQ takes its unread events along, and leaves the others in order") {
  // The larger number is more than the socket holds.
  const int events = GENERATE(12, 1500);
  REQUIRE(fcntl(channel->fd, F_SETFL, O_NONBLOCK) == 0);
  Random random;
  std::vector<Qp> qps{failed_qp(), failed_qp(), failed_qp()};
  std::deque<ibv_cq*> expected;
  const auto read_some = [&](size_t count) {
    for (; count != 0; count--, expected.pop_front()) {
      REQUIRE((readable(channel->fd, 30'000) && next() == expected.front()));
    }
  };
  for (int round = 0; round < 4; round++) {
    for (int event = 0; event < events; event++) {
      const Qp& qp = random.pick(qps);
      raise(qp);
      expected.push_back(qp.qp->recv_cq);
    }
    Qp& victim = random.pick(qps);
    std::erase(expected, victim.qp->recv_cq);
    destroy(victim);
    victim = failed_qp();
    read_some(random.below(expected.size() + 1));
  }
  if (GENERATE(false, true)) {
    read_some(expected.size());
  } else {
    std::ranges::for_each(qps, destroy);
  }
  CHECK(!readable(channel->fd, 50));
  CHECK((next() == nullptr && errno == EAGAIN));
}

TEST_CASE_METHOD(Events, "a thread that waits on a channel misses no event while others' CQs are destroyed") {
  constexpr int kEvents = 300;
  const Qp lasting = failed_qp();
  std::atomic<int> seen = 0;
  std::jthread waiter([&] {
    while (seen < kEvents) seen += next() == lasting.qp->recv_cq ? 1 : 0;
  });
  for (int event = 0; event < kEvents; event++) {
    const Qp brief = failed_qp();
    raise(brief);
    raise(lasting);
    destroy(brief);
  }
  waiter.join();
  CHECK(!readable(channel->fd));
}

TEST_CASE_METHOD(Events, "neither a completion channel nor a context's descriptor is ever writable") {
  for (const int fd : {channel->fd, target.context->async_fd}) CHECK(polled(fd) == 0);
  const Qp qp = failed_qp();
  raise(qp);
  CHECK(polled(channel->fd) == POLLIN);
  CHECK(next() == qp.qp->recv_cq);
  CHECK(polled(channel->fd) == 0);
}

// These two raise more events than the socket holds.
TEST_CASE_METHOD(Events, "each completion event is an edge, however many are unread") {
  constexpr int kEvents = 600;
  const Edges edges(channel->fd);
  const Qp qp = failed_qp(), brief = failed_qp();
  raise(brief);
  raise(qp);
  REQUIRE(edges.wakes());
  if (GENERATE(false, true)) destroy(brief);  // which leaves the unread event with the library
  for (int event = 0; event < kEvents; event++) {
    REQUIRE(!edges.wakes(0));
    raise(qp);
    REQUIRE(edges.wakes());
  }
}

TEST_CASE_METHOD(Events, "each asynchronous event is an edge, however many are unread") {
  constexpr size_t kEvents = 600;
  const Edges edges(target.context->async_fd);
  ibv_srq_init_attr wanted{nullptr, {4, 1, 0}};
  const Qp qp = make_qp(target.pd, IBV_QPT_RC, ibv_create_srq(target.pd, &wanted));
  for (size_t event = 0; event < kEvents; event++) {
    REQUIRE(qp.move_to(IBV_QPS_RESET) == 0);
    REQUIRE(!edges.wakes(0));
    REQUIRE(qp.move_to(IBV_QPS_ERR) == 0);
    REQUIRE(edges.wakes());
  }
  ibv_async_event first{};
  REQUIRE(ibv_get_async_event(target.context, &first) == 0);
  ibv_ack_async_event(&first);
  CHECK(first.event_type == IBV_EVENT_QP_LAST_WQE_REACHED);
}

// As libfabric reasons: if the CQ is empty and the peer has finished, nothing more will come. Being preempted at the
// wrong instant misleads it on any device, but rarely. A yield at that instant does so about one time in five.
TEST_CASE_METHOD(Link, "a poll that yields does not say empty about a message that came meanwhile") {
  constexpr int kRounds = 500;
  cpu_set_t one_core{};
  CPU_SET(sched_getcpu(), &one_core);
  std::atomic<int> asked = 0, delivered = 0;
  int misled = 0;
  std::jthread sender([&] {
    sched_setaffinity(0, sizeof one_core, &one_core);
    for (int round = 1; round <= kRounds; delivered = round++) {
      while (asked < round) sched_yield();
      ibv_send_wr send{}, *bad = nullptr;
      send.opcode = IBV_WR_SEND;
      send.send_flags = IBV_SEND_SIGNALED;
      ibv_post_send(a.qp, &send, &bad);
      for (ibv_wc wc{}; ibv_poll_cq(a.qp->send_cq, 1, &wc) == 0;) continue;
    }
  });
  std::jthread([&] {
    sched_setaffinity(0, sizeof one_core, &one_core);
    for (int round = 1; round <= kRounds; round++) {
      ibv_recv_wr receive{}, *bad = nullptr;
      ibv_post_recv(b.qp, &receive, &bad);
      asked = round;
      bool gave_up = false;
      for (ibv_wc wc{}; ibv_poll_cq(b.qp->recv_cq, 1, &wc) == 0;) gave_up |= delivered == round;
      misled += gave_up ? 1 : 0;
    }
  }).join();
  CHECK(misled < kRounds / 20);
}

TEST_CASE_METHOD(Events, "a destroyed QP, SRQ or CQ takes its unread asynchronous events along") {
  const int fd = target.context->async_fd;
  ibv_srq_init_attr shape{nullptr, {4, 1, 0}};
  ibv_srq* srq = ibv_create_srq(target.pd, &shape);
  SECTION("QPs, with more events than the socket holds") {
    std::vector<Qp> qps;
    while (qps.size() < 600) {
      REQUIRE(qps.emplace_back(make_qp(target.pd, IBV_QPT_RC, srq, b.qp->recv_cq)).move_to(IBV_QPS_ERR) == 0);
    }
    REQUIRE(readable(fd, 30'000));
    for (; qps.size() > 1; qps.pop_back()) REQUIRE(ibv_destroy_qp(qps.back().qp) == 0);
    CHECK(readable(fd));
    REQUIRE(ibv_destroy_qp(qps.back().qp) == 0);
  }
  SECTION("an SRQ") {
    const Qp user = make_qp(target.pd, IBV_QPT_RC, srq);
    connect(a, user);
    ibv_recv_wr receive{}, *bad = nullptr;
    ibv_srq_attr limit{0, 0, 1};
    REQUIRE((ibv_post_srq_recv(srq, &receive, &bad) == 0 && ibv_modify_srq(srq, &limit, IBV_SRQ_LIMIT) == 0));
    REQUIRE(a.run(IBV_WR_SEND, {}) == kOk);
    REQUIRE((ibv_destroy_qp(user.qp) == 0 && readable(fd, 30'000)));
    REQUIRE(ibv_destroy_srq(srq) == 0);
  }
  SECTION("a CQ") {
    const Qp qp = failed_qp();
    ibv_cq* cq = qp.qp->recv_cq;
    for (int receive = 0; receive < 8; receive++) qp.receive();
    REQUIRE((readable(fd, 30'000) && ibv_destroy_qp(qp.qp) == 0 && readable(fd)));
    REQUIRE(ibv_destroy_cq(cq) == 0);
  }
  CHECK(!readable(fd, 50));
}

}  // namespace
}  // namespace roced::test
