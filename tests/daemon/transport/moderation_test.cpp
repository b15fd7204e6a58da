#include "tests/sim/sim.h"

namespace roced::test {
namespace {

// A CQ whose events wait for three completions or 50 µs, on a worker that has nothing else to do.
struct Moderated : transport::EventSink {
  Moderated() { cq.moderate(0, &moderation); }
  void raise(ipc::Event /*event*/) override { events++; }

  void complete(int count, bool solicited = false) {
    ipc::Completion completion{};
    completion.time = sim.now().count();
    for (int i = 0; i < count; i++) REQUIRE(cq.write(0, completion, solicited));
    cq.publish(0, Time(completion.time));
    sim.settle();
  }

  static constexpr ipc::CqShape kShape{64, 1};
  int events = 0;
  Sim sim;
  ipc::CqHeader header{};
  ipc::Mapping memory = ipc::Mapping::anonymous(kShape.bytes());
  transport::CompletionQueue cq{header, memory.data(), kShape, 0, *this, this};
  transport::Moderation moderation{sim.runtime().moderation_timers, 3, 50us, [this] { cq.send_event(); }};
};

TEST_CASE_METHOD(Moderated, "moderation: the event comes with the third completion since arming, and once") {
  complete(2);
  for (int round = 0; round < 2; round++) {
    header.armed = ipc::kArmAny;
    complete(2);
    CHECK(events == round);
    complete(1);
    CHECK(events == round + 1);
  }
  header.armed = ipc::kArmAny;
  sim.advance(1ms);
  CHECK(events == 2);
}

TEST_CASE_METHOD(Moderated, "moderation: the event comes a period after the first completion, and wakes the worker") {
  header.armed = ipc::kArmAny;
  complete(1);
  CHECK(sim.scheduler().next_deadline() == sim.now() + 50us);
  sim.advance(49us);
  complete(1);
  CHECK(events == 0);
  sim.advance(1us);
  CHECK(events == 1);
  CHECK(sim.scheduler().next_deadline() == transport::kNever);
}

TEST_CASE_METHOD(Moderated, "moderation: only the completions that the CQ is armed for count") {
  header.armed = ipc::kArmSolicited;
  complete(5);
  sim.advance(1ms);
  complete(2, true);
  CHECK(events == 0);
  complete(1, true);
  CHECK(events == 1);
}

TEST_CASE_METHOD(Moderated, "moderation: ending it sends the event that was held back") {
  header.armed = ipc::kArmAny;
  complete(1);
  cq.moderate(0, nullptr);
  CHECK(events == 1);
}

}  // namespace
}  // namespace roced::test
