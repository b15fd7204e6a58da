// The queues that QPs on several workers share: SRQs and CQs.
#include <numeric>
#include <thread>

#include "tests/sim/lone_qp.h"

namespace roced::test {
namespace {

using enum Opcode;
using Ids = std::vector<uint64_t>;

// Two QPs on two workers with one SRQ of eight slots.
struct SrqUsers {
  explicit SrqUsers(Service service = Service::kRc, keys::PdId pd = kSimPd)
      : srq(8, pd),
        lone({.service = service, .srq = &srq.queue}, 2),
        other(lone.sim.add_lone_qp({.srq = &srq.queue})) {}

  void post(int count) {
    for (int i = 0; i < count; i++) REQUIRE(srq.post({lone.region.sge(0, 1024)}));
  }
  // Returns the receives that so many messages use.
  Ids deliver(SimQp& qp, int count = 1) {
    for (int i = 0; i < count; i++) {
      lone.sim.inject(qp, {.opcode = for_service(qp.qp->service, kSendOnly),
                           .psn = Psn(transport::query(*qp.qp).rq_psn),
                           .qkey = kSimQkey});
    }
    Ids ids;
    for (const ipc::Completion& completion : qp.completions()) {
      REQUIRE((completion.status == IBV_WC_SUCCESS && completion.qpn == value(qp.qp->number)));
      ids.push_back(completion.wr_id);
    }
    return ids;
  }

  SimSrq srq;
  LoneQp lone;
  SimQp& other;
};

TEST_CASE("SRQ: QPs of any service and on any worker take its receives in turn") {
  SrqUsers users(GENERATE(Service::kRc, Service::kUc, Service::kUd));
  REQUIRE(users.lone.qp.worker != users.other.worker);
  for (uint64_t first = 0; first < 40; first += 8) {
    users.post(8);
    CHECK_FALSE(users.srq.post());
    CHECK(users.deliver(users.lone.qp, 2) == Ids{first, first + 1});
    CHECK(users.deliver(users.other, 5).back() == first + 6);
    CHECK(users.deliver(users.lone.qp, 2) == Ids{first + 7});
  }
}

TEST_CASE_METHOD(SrqUsers, "SRQ: an empty one gives an RNR NAK, and ACKs carry no credits") {
  lone.arrive(kSendOnly, 100);
  CHECK(lone.output() == "RNR@100");
  post(1);
  lone.arrive(kSendOnly, 100);
  CHECK(lone.output() == "ACK@100");
  CHECK(lone.last[0].syndrome == Syndrome{0x1F});
}

TEST_CASE_METHOD(SrqUsers, "SRQ: a message keeps its receive while others pass it and its slot is used again") {
  srq.post({lone.region.sge(4096, 1024)});
  lone.arrive(kSendFirst, 100, {}, lone.full);
  post(8);
  CHECK(deliver(other, 8).front() == 1);
  lone.arrive(kSendLast, 101, {}, lone.small);
  CHECK(lone.qp.completions().at(0).wr_id == 0);
  CHECK_SAME(lone.region.part(4096 + 256, 8), lone.small);
}

TEST_CASE("SRQ: a datagram that does not fit leaves the receive to others") {
  SrqUsers users(Service::kUd);
  users.srq.post({users.lone.region.sge(0, 39)});
  CHECK(users.deliver(users.lone.qp).empty());
  CHECK(users.deliver(users.other) == Ids{0});
}

TEST_CASE("SRQ: its buffers must be in its own PD, and not the QP's") {
  SrqUsers users(Service::kRc, keys::PdId{2});
  users.post(1);
  users.lone.arrive(kSendOnly, 100, {}, users.lone.small);
  users.lone.check_ended("NAK63@100", {IBV_EVENT_QP_LAST_WQE_REACHED}, {IBV_WC_LOC_PROT_ERR});
}

TEST_CASE_METHOD(SrqUsers, "SRQ: the limit event comes once, when fewer receives than the limit are left") {
  const int limit = GENERATE(1, 3, 8);
  post(8);
  srq.queue.arm(limit);
  deliver(other, 8 - limit);
  CHECK(srq.events.empty());
  deliver(lone.qp);
  CHECK(srq.events == std::vector<int>{IBV_EVENT_SRQ_LIMIT_REACHED});
  CHECK(srq.queue.limit() == 0);
  post(1);
  deliver(other, 8);
  CHECK(srq.events.size() == 1);

  post(2);
  srq.queue.arm(2);
  deliver(other);
  CHECK(srq.events.size() == 2);
}

TEST_CASE_METHOD(SrqUsers, "SRQ: a QP in ERR flushes only the receive that it holds, then says that was the last") {
  const bool holding = GENERATE(false, true);
  post(3);
  if (holding) lone.arrive(kSendFirst, 100, {}, lone.full);
  REQUIRE(lone.sim.modify(lone.qp, IBV_QPS_ERR) == 0);
  lone.sim.advance(1ms);
  REQUIRE(lone.sim.modify(lone.qp, IBV_QPS_ERR) == 0);
  lone.check_ended("", {IBV_EVENT_QP_LAST_WQE_REACHED}, Statuses(holding ? 1 : 0, IBV_WC_WR_FLUSH_ERR));
  CHECK(deliver(other, 3) == (holding ? Ids{1, 2} : Ids{0, 1, 2}));
  CHECK((srq.events.empty() && other.events.empty()));
}

TEST_CASE_METHOD(SrqUsers, "SRQ: the last-WQE event waits for a completion that another worker holds up") {
  const uint32_t key = lone.sim.add_key(keys::Kind::kFastRegion);
  lone.qp.fast_register(key, 0, lone.region.sge(0, 64));
  lone.output();
  lone.qp.completions();
  post(1);
  lone.sim.frozen = other.worker;
  lone.arrive(kSendOnlyInvalidate, 100, {0, 0, key});
  REQUIRE(lone.sim.modify(lone.qp, IBV_QPS_ERR) == 0);
  lone.check_ended("", {});
  lone.sim.frozen.reset();
  lone.check_ended("", {IBV_EVENT_QP_LAST_WQE_REACHED}, {IBV_WC_SUCCESS});
}

TEST_CASE_METHOD(SrqUsers, "SRQ: a malformed entry raises SRQ_ERR once, and fails each QP that then needs a receive") {
  srq.post({}, 5);
  post(1);
  lone.arrive(kSendOnly, 100);
  lone.check_ended("NAK63@100", {IBV_EVENT_QP_LAST_WQE_REACHED}, {IBV_WC_LOC_PROT_ERR});
  CHECK(other.state() == IBV_QPS_RTS);
  lone.sim.inject(other, {.opcode = kSendOnly, .psn = Psn(100)});
  lone.sim.settle();
  CHECK(other.statuses() == Statuses{IBV_WC_LOC_PROT_ERR});
  CHECK(srq.events == std::vector<int>{IBV_EVENT_SRQ_ERR});
}

TEST_CASE_METHOD(SrqUsers, "SRQ: a resize keeps the receives, their order and the limit, or is refused") {
  post(6);
  deliver(other, 6);
  post(5);  // these wrap round the ring
  srq.queue.arm(2);
  CHECK_FALSE(srq.resize(4));
  CHECK(deliver(lone.qp) == Ids{6});
  REQUIRE(srq.resize(4));
  CHECK_FALSE(srq.post());
  CHECK(deliver(other) == Ids{7});
  REQUIRE(srq.resize(32));
  post(29);
  CHECK_FALSE(srq.post());
  Ids rest(30);
  std::iota(rest.begin(), rest.end(), 8);
  CHECK(deliver(lone.qp, 30) == rest);
  CHECK(srq.events.empty());
  CHECK(deliver(other, 3) == Ids{38, 39});
  CHECK(srq.events == std::vector<int>{IBV_EVENT_SRQ_LIMIT_REACHED});
}

TEST_CASE("SRQ: real threads take each receive exactly once, and whole") {
  constexpr uint32_t kReceives = 30000;
  SimSrq srq(1024);
  std::atomic<uint32_t> taken = 0, torn = 0;
  std::vector<std::atomic<uint8_t>> uses(kReceives);
  const auto take = [&] {
    std::array<transport::LocalBuffer, 4> room{};
    while (taken < kReceives) {
      transport::ReceiveWork work;
      if (!srq.queue.take(room, 0, work)) {
        std::this_thread::yield();
        continue;
      }
      torn += work.buffers.size() != 1 || work.buffers[0].sge.address != work.wr_id ? 1 : 0;
      uses.at(work.wr_id)++;
      taken++;
    }
  };
  std::thread one(take), other(take);
  for (uint32_t i = 0; i < kReceives; i++) {
    while (!srq.post({{i, 8, 0}})) std::this_thread::yield();
  }
  one.join();
  other.join();
  CHECK(torn == 0);
  CHECK(std::ranges::all_of(uses, [](const auto& count) { return count == 1; }));
}

// A CQ of two lanes, which can be moved to new memory.
struct MovableCq : transport::EventSink {
  struct Memory {
    explicit Memory(uint32_t depth) : shape{depth, 2}, bytes(ipc::Mapping::anonymous(shape.bytes())) {}
    ipc::LaneView lane(uint32_t worker) const { return shape.lane(bytes.data(), worker); }

    ipc::CqShape shape;
    ipc::Mapping bytes;
  };

  void raise(ipc::Event event) override { events.push_back(static_cast<int>(event.type)); }
  bool push(uint32_t worker, int count) {
    bool fitted = true;
    for (ipc::Completion completion{}; count != 0; count--) {
      completion.wr_id = pushed[worker]++;
      fitted = cq.write(worker, completion, false);
    }
    cq.publish(worker, {});
    return fitted;
  }
  static Ids poll(const ipc::LaneView& lane, size_t most = SIZE_MAX) {
    Ids ids;
    for (auto& next = lane.header->consumed; ids.size() < most && ipc::is_ready(lane.at(next), next); next++) {
      ids.push_back(lane.at(next).completion.wr_id);
    }
    return ids;
  }

  ipc::CqHeader header{};
  Memory first{4};
  transport::CompletionQueue cq{header, first.bytes.data(), first.shape, 0, *this, nullptr};
  std::array<uint64_t, 2> pushed{};
  std::vector<int> events;
};

TEST_CASE_METHOD(MovableCq, "CQ: a lane moves with what has not been polled, and the other lane stays") {
  push(0, 4);
  poll(first.lane(0), 3);
  push(0, 2);
  push(1, 1);
  const Memory larger(8);
  CHECK(cq.move_lane(0, larger.lane(0), UINT32_MAX) == 3U);
  CHECK(push(0, 5));
  CHECK(push(1, 1));
  CHECK(poll(larger.lane(0)) == Ids{3, 4, 5, 6, 7, 8, 9, 10});
  CHECK(poll(first.lane(1)) == Ids{0, 1});
  CHECK(events.empty());
}

TEST_CASE_METHOD(MovableCq, "CQ: a lane does not move to too little room, and overflows at its new size") {
  push(0, 3);
  const Memory smaller(2), same(4);
  CHECK_FALSE(cq.move_lane(0, smaller.lane(0), UINT32_MAX));
  CHECK_FALSE(cq.move_lane(0, same.lane(0), 2));
  CHECK(poll(first.lane(0), 2) == Ids{0, 1});
  CHECK(cq.move_lane(0, smaller.lane(0), 1) == 1U);
  CHECK(push(0, 1));
  CHECK_FALSE(push(0, 2));
  CHECK_FALSE(push(1, 1));
  CHECK(events == std::vector<int>{IBV_EVENT_CQ_ERR});
  CHECK(poll(smaller.lane(0)) == Ids{2, 3});
}

TEST_CASE_METHOD(MovableCq, "CQ: a lane moves back with what was written meanwhile") {
  push(0, 3);
  poll(first.lane(0), 2);
  const Memory smaller(2);
  REQUIRE(cq.move_lane(0, smaller.lane(0), 2));
  push(0, 1);
  cq.move_back(0, first.lane(0));
  CHECK(push(0, 2));
  CHECK(poll(first.lane(0)) == Ids{2, 3, 4, 5});
}

}  // namespace
}  // namespace roced::test
