// Revocation at exactly the awkward moment, which only a simulated network can arrange.
#include "tests/sim/lone_qp.h"

namespace roced::test {
namespace {

using enum Opcode;
using keys::Kind;

// A key over the first KiB of the region that another QP can take away. Unless it is freed, it comes straight back
// with the same value, range and rights, so that only the generation has changed.
struct Revocable : LoneQp {
  enum How { kDeregister, kRebindType1, kRegisterAgain };

  explicit Revocable(How way) : how(way) {
    if (how != kDeregister) range.key = sim.add_key(how == kRebindType1 ? Kind::kWindow1 : Kind::kFastRegion);
    map();
  }

  void map() {
    if (how == kRebindType1) other.bind(range.key, region.sge(0, 1024));
    if (how == kRegisterAgain) other.fast_register(range.key, range.address, region.sge(0, 1024));
    const uint32_t room = std::exchange(sim.link_room, 0);
    sim.settle();
    sim.link_room = room;
    for (const int status : other.statuses()) REQUIRE(status == IBV_WC_SUCCESS);
  }

  void revoke() {
    if (how == kDeregister) sim.deregister(range.key);
    if (how == kRegisterAgain) other.invalidate(range.key);
    map();
  }

  void check_reason() {
    REQUIRE(sim.refusals.size() == 1);
    CHECK(sim.refusals[0].refusal == (how == kDeregister ? keys::Refusal::kUnknownKey : keys::Refusal::kSuperseded));
  }

  How how;
  SimQp& other = sim.add_lone_qp();
  ipc::Sge range = region.sge(0, 1024);
};

TEST_CASE("revocation stops a peer's operation halfway, even when the key comes back the same") {
  Revocable key(GENERATE(Revocable::kDeregister, Revocable::kRebindType1, Revocable::kRegisterAgain));
  SECTION("a WRITE") {
    key.arrive(kWriteFirst, 100, key.range, key.full);
    key.revoke();
    key.arrive(kWriteMiddle, 101, {}, key.full);
    key.check_ended("NAK62@101", {IBV_EVENT_QP_ACCESS_ERR});
    CHECK(all_equal(key.region.part(256, 768), 0));
  }
  SECTION("a READ whose responses have begun") {
    key.arrive(kReadRequest, 100, key.range);
    key.sim.link_room = 2;
    key.sim.step();
    key.revoke();
    key.check_ended("0d@100 0e@101 NAK62@102", {IBV_EVENT_QP_ACCESS_ERR});
  }
  SECTION("a replayed READ") {
    key.arrive(kReadRequest, 100, key.range);
    CHECK(key.output() == "0d@100 0e@101 0e@102 0f@103");
    key.revoke();
    key.arrive(kReadRequest, 100, key.range);
    key.check_ended("NAK62@100", {IBV_EVENT_QP_ACCESS_ERR});
  }
  key.check_reason();
}

TEST_CASE("revocation stops local work halfway, even when the key comes back the same") {
  Revocable key(GENERATE(Revocable::kDeregister, Revocable::kRegisterAgain));
  SECTION("a retransmission") {
    key.qp.post(Op::kSend, {key.range});
    CHECK(key.output() == "00@100 01@101 01@102 02@103");
    key.revoke();
    key.sim.advance(2 * kTimeout);
    CHECK(key.output().empty());
  }
  SECTION("a buffer that the message has not reached") {
    key.qp.post(Op::kSend, {key.sim.add_region(256).sge(0, 256), key.range});
    key.sim.link_room = 1;
    key.sim.step();
    key.revoke();
    CHECK(key.output() == "00@100");
  }
  SECTION("a READ whose response is on its way") {
    key.qp.post(Op::kRead, {key.range}, kRemote);
    key.output();
    key.revoke();
    key.arrive(kReadResponseFirst, 100, {}, key.full);
  }
  SECTION("a receive") {
    key.qp.post_receive({key.sim.add_region(256).sge(0, 256), key.range});
    key.arrive(kSendFirst, 100, {}, key.full);
    key.revoke();
    key.arrive(kSendLast, 101, {}, key.full);
    CHECK(key.output() == "NAK63@101");
  }
  CHECK(key.qp.statuses() == Statuses{IBV_WC_LOC_PROT_ERR});
  CHECK(all_equal(key.region.bytes, 0));
  key.check_reason();
}

TEST_CASE("a revocation is not reported while another worker may still be using the key") {
  LoneQp lone({}, 2);
  const uint32_t fast = lone.sim.add_key(Kind::kFastRegion), window = lone.sim.add_key(Kind::kWindow1);
  lone.qp.fast_register(fast, 0, lone.region.sge(0, 64));
  lone.qp.bind(window, lone.region.sge(0, 64));
  lone.output();
  REQUIRE(lone.qp.statuses() == Statuses(2, IBV_WC_SUCCESS));

  lone.sim.frozen = 1;
  std::string afterwards = "04@100";
  size_t completions = 1;
  SECTION("a local invalidate, and the work behind it") {
    lone.qp.invalidate(fast);
    lone.qp.post(Op::kSend, {});
  }
  SECTION("a rebind, and the work behind it") {
    lone.qp.bind(window ^ 1, lone.region.sge(0, 64));
    lone.qp.post(Op::kSend, {});
  }
  SECTION("a read-with-invalidate") {
    lone.qp.post(Op::kReadInvalidate, {{0, 8, fast}}, kRemote);
    lone.qp.post(Op::kSend, {});
    CHECK(lone.output() == "0c@100");
    lone.arrive(kReadResponseOnly, 100, {}, lone.small);
    afterwards = "04@101";
  }
  SECTION("a send-with-invalidate, its ACK, and the receives behind it") {
    lone.qp.post_receive();
    lone.qp.post_receive();
    lone.arrive(kSendOnlyInvalidate, 100, {0, 0, fast});
    lone.arrive(kSendOnly, 101);
    afterwards = "ACK@101";
    completions = 2;
  }
  lone.sim.advance(1ms);
  CHECK(lone.output().empty());
  CHECK(lone.qp.statuses().empty());
  lone.sim.frozen.reset();
  CHECK(lone.output() == afterwards);
  CHECK(lone.qp.statuses() == Statuses(completions, IBV_WC_SUCCESS));
}

TEST_CASE_METHOD(LoneQp, "a local invalidate waits for earlier work, which may need the key to retransmit") {
  sim.runtime().recovery.probes = false;
  const uint32_t key = sim.add_key(Kind::kFastRegion);
  qp.fast_register(key, 0, region.sge(0, 64));
  qp.post(Op::kSend, {{0, 64, key}});
  qp.invalidate(key);
  qp.post(Op::kWrite, {});
  sim.advance(kTimeout + 50us);
  CHECK(output() == "04@100 04@100");
  respond(Syndrome::kAck, 100);
  CHECK(output() == "0a@101");
  CHECK(qp.statuses() == Statuses(3, IBV_WC_SUCCESS));
}

TEST_CASE_METHOD(LoneQp, "a local invalidate waits only for the earlier work that names its key") {
  const uint32_t key = sim.add_key(Kind::kFastRegion);
  qp.fast_register(key, 0, region.sge(0, 64));
  SECTION("as a source") { qp.post(Op::kSend, {region.sge(0, 8), {0, 64, key}}); }
  SECTION("as an rkey") { qp.post(Op::kWrite, {region.sge(0, 8)}, {0, 0, key}); }
  qp.post(Op::kWrite, {region.sge(0, 8)});
  qp.invalidate(key);
  qp.post(Op::kWrite, {});
  output();
  CHECK(sim.table.snapshot(key >> 8).value().valid);
  respond(Syndrome::kAck, 100);
  CHECK(output() == "0a@102");
  CHECK_FALSE(sim.table.snapshot(key >> 8).value().valid);
  CHECK(qp.statuses() == Statuses(2, IBV_WC_SUCCESS));
  respond(Syndrome::kAck, 102);
  CHECK(qp.statuses() == Statuses(3, IBV_WC_SUCCESS));
}

TEST_CASE_METHOD(LoneQp, "a local invalidate with a fence waits for all earlier work") {
  const uint32_t key = sim.add_key(Kind::kFastRegion);
  qp.fast_register(key, 0, region.sge(0, 64));
  qp.post(Op::kWrite, {});
  qp.post(Op::kInvalidate, {}, {0, 0, key}, IBV_SEND_FENCE);
  qp.post(Op::kWrite, {});
  CHECK(output() == "0a@100");
  CHECK(sim.table.snapshot(key >> 8).value().valid);
  respond(Syndrome::kAck, 100);
  CHECK(output() == "0a@101");
  CHECK_FALSE(sim.table.snapshot(key >> 8).value().valid);
}

TEST_CASE_METHOD(LoneQp, "a bind uses no PSN, completes in order, and is not run again by a retransmission") {
  const uint32_t key = sim.add_key(Kind::kWindow2);
  qp.post(Op::kSend, {});
  qp.bind(key, region.sge(0, 64));
  qp.post(Op::kSend, {});
  CHECK(output() == "04@100 04@101");
  CHECK(qp.statuses().empty());

  qp.post_receive();
  arrive(kSendOnlyInvalidate, 100, {0, 0, key});
  respond(Syndrome::kSequenceError, 100);
  CHECK(output() == "ACK@100 04@100 04@101");
  respond(Syndrome::kAck, 101);
  CHECK(qp.statuses() == Statuses(4, IBV_WC_SUCCESS));
  CHECK_FALSE(sim.table.snapshot(key >> 8).value_or(keys::Snapshot{}).valid);
}

TEST_CASE_METHOD(LoneQp, "send with invalidate: a duplicate does not invalidate again") {
  const uint32_t key = sim.add_key(Kind::kWindow2);
  qp.bind(key, region.sge(0, 64));
  qp.post_receive();
  qp.post_receive();
  output();
  arrive(kSendOnlyInvalidate, 100, {0, 0, key});
  qp.bind(key, region.sge(0, 64));
  CHECK(output() == "ACK@100");
  arrive(kSendOnlyInvalidate, 100, {0, 0, key});
  arrive(kWriteOnly, 101, {region.iova, 8, key}, small);
  CHECK(output() == "ACK@101");
  CHECK_SAME(region.part(0, 8), small);
}

TEST_CASE_METHOD(LoneQp, "send with invalidate: a failure gets no answer, but the requests before it do") {
  qp.post_receive({region.sge(0, 8)});
  SECTION("alone") {
    arrive(kSendOnlyInvalidate, 100, region.sge(0, 0), small);
    check_ended("", {}, {IBV_WC_LOC_ACCESS_ERR});
  }
  SECTION("behind a WRITE") {
    arrive(kWriteOnly, 100);
    arrive(kSendOnlyInvalidate, 101, region.sge(0, 0), small);
    check_ended("ACK@100", {}, {IBV_WC_LOC_ACCESS_ERR});
  }
}

}  // namespace
}  // namespace roced::test
