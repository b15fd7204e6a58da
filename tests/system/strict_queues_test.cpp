// When a work request gives up its slot, with ROCED_STRICT_QUEUES and without.
#include "tests/system/other_qps.h"

namespace roced::test {
namespace {

constexpr int kDepth = 256;

struct Variable {
  explicit Variable(const char* value) { setenv("ROCED_STRICT_QUEUES", value, 1); }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { unsetenv("ROCED_STRICT_QUEUES"); }
};

int post_send(const Qp& qp, ibv_wr_opcode opcode, bool signaled) {
  ibv_send_wr wr{}, *bad = nullptr;
  wr.opcode = opcode;
  wr.send_flags = signaled ? IBV_SEND_SIGNALED : 0;
  return ibv_post_send(qp.qp, &wr, &bad);
}

// How many more requests the queue takes, up to twice its depth. The daemon has ample time to complete each.
int room_in(const Qp& qp, const std::function<int()>& post) {
  for (int taken = 0; taken < 2 * kDepth; taken++) {
    int error = post();
    for (int tries = 0; error == ENOMEM && tries < 200; tries++) error = (qp.state(), post());
    if (error == 0) continue;
    CHECK(error == ENOMEM);
    return taken;
  }
  return 2 * kDepth;
}

TEST_CASE("requests that are never signaled fill a send queue only if it is strict") {
  const bool strict = GENERATE(false, true);
  const Variable variable(strict ? "1" : "0");
  const Link link;
  CHECK(room_in(link.a, [&] { return post_send(link.a, IBV_WR_RDMA_WRITE, false); }) == (strict ? kDepth : 2 * kDepth));
}

TEST_CASE("polling a strict send queue frees the slots up to that completion") {
  const Variable variable("1");
  const Link link;
  const auto room = [&] { return room_in(link.a, [&] { return post_send(link.a, IBV_WR_RDMA_WRITE, false); }); };
  for (int i = 1; i <= kDepth; i++) REQUIRE(post_send(link.a, IBV_WR_RDMA_WRITE, i == 1 || i == 10 || i == 100) == 0);
  CHECK(room() == 0);
  for (const int freed : {1, 9, 90}) {
    REQUIRE(link.a.sent().status == kOk);
    CHECK(room() == freed);
  }
  connect(link.a, link.b, {.psn = 0x5000});
  CHECK(room() == kDepth);
}

TEST_CASE("a strict receive queue or SRQ frees a slot when its completion is polled or purged") {
  const Variable variable("1");
  Link link;
  ibv_srq_init_attr shape{nullptr, {kDepth, 1, 0}};
  ibv_srq* srq = GENERATE(false, true) ? ibv_create_srq(link.target.pd, &shape) : nullptr;
  const Qp to = make_qp(link.target.pd, IBV_QPT_RC, srq);
  connect(link.a, to);
  const auto room = [&] {
    return room_in(to, [&] {
      ibv_recv_wr wr{}, *bad = nullptr;
      return srq != nullptr ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(to.qp, &wr, &bad);
    });
  };
  REQUIRE(room() == kDepth);
  for (int i = 0; i < 5; i++) REQUIRE(link.a.run(IBV_WR_SEND, {}) == kOk);
  CHECK(room() == 0);
  for (int i = 0; i < 2; i++) REQUIRE(to.received().status == kOk);
  CHECK(room() == 2);
  connect(link.a, to, {.psn = 0x5000});
  CHECK(room() == (srq != nullptr ? 3 : kDepth));
}

TEST_CASE("stock programs run with strict queues, and a value that is not known is refused") {
  const Daemon& daemon = Daemon::with_one_worker();
  {
    const Variable variable("1");
    for (const char* program : {"ib_send_bw -s 64 -n 2000 -Q 16", "ibv_srq_pingpong -g 0 -n 1000"}) {
      const Output output = daemon.roce("run -- " + kRunPair + " " + program);
      INFO(output.text);
      CHECK(output.status == 0);
    }
  }
  const Variable variable("yes");
  Device device(0);
  CHECK_THROWS_WITH(device.add_qp(), Catch::Contains("Invalid argument"));
}

}  // namespace
}  // namespace roced::test
