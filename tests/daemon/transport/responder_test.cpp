#include "tests/sim/lone_qp.h"

namespace roced::test {
namespace {

using enum Opcode;
using wire::Drop;

TEST_CASE_METHOD(LoneQp, "responder: a past, an expected and a future WRITE") {
  arrive(kWriteOnly, 100, region.sge(0, 8), small);
  CHECK(output() == "ACK@100");
  CHECK(last[0].msn == 1);
  CHECK(last[0].syndrome == Syndrome::kAck);
  CHECK_SAME(region.part(0, 8), small);

  SECTION("a duplicate is acknowledged with the latest PSN, and not executed") {
    arrive(kWriteOnly, 90, region.sge(8, 8), small);
    CHECK(output() == "ACK@100");
    CHECK(last[0].msn == 1);
  }
  SECTION("a gap gets one NAK, until the expected packet has come") {
    arrive(kWriteOnly, 102, region.sge(8, 8), small);
    CHECK(output() == "NAK60@101");
    arrive(kWriteOnly, 103, region.sge(8, 8), small);
    CHECK(output().empty());
    CHECK(sim.drops(Drop::kOutOfSequence) == 2);
    arrive(kWriteOnly, 101, region.sge(0, 8), small);
    arrive(kWriteOnly, 103, region.sge(8, 8), small);
    CHECK(output() == "NAK60@102");
  }
  SECTION("half the range ahead is a gap, and one more is the past") {
    arrive(kWriteOnly, 101 + (1 << 23) + 1, region.sge(8, 8), small);
    CHECK(output() == "ACK@100");
    arrive(kWriteOnly, 101 + (1 << 23), region.sge(8, 8), small);
    CHECK(output() == "NAK60@101");
  }
  CHECK(all_equal(region.part(8, 8), 0));
}

TEST_CASE_METHOD(LoneQp, "responder: each of a burst of like WRITEs is checked on its own") {
  constexpr uint32_t kCount = 9;
  const uint32_t odd = GENERATE(range(0U, 9U));
  Region& revoked = sim.add_region(256);
  const auto frame = [&](uint32_t psn, const ipc::Sge& to) {
    return encode(qp.inbound,
                  {.opcode = kWriteOnly,
                   .ack_request = true,
                   .destination = qp.qp->number,
                   .psn = Psn(psn),
                   .rkey = to.key,
                   .address = to.address,
                   .dma_length = to.length},
                  small);
  };
  Bytes unusual = frame(100 + odd, region.sge(8UL * odd, 8));
  std::string answer;
  SECTION("for its key") {
    sim.deregister(revoked.key);
    unusual = frame(100 + odd, revoked.sge(0, 8));
    answer = "NAK62";
  }
  SECTION("for its range") {
    unusual = frame(100 + odd, revoked.sge(252, 8));
    answer = "NAK62";
  }
  SECTION("for its ICRC") {
    unusual.back() ^= 1;
    answer = "NAK60";
  }
  SECTION("for its PSN") {
    unusual = frame(200, region.sge(8UL * odd, 8));
    answer = "NAK60";
  }
  Burst burst;
  for (uint32_t i = 0; i <= kCount; i++) burst.add(0, i == odd ? unusual : frame(100 + i, region.sge(8UL * i, 8)));
  burst.deliver(sim.scheduler());

  CHECK(output().ends_with(fmt::format("{}@{}", answer, 100 + odd)));
  for (uint32_t i = 0; i < odd; i++) CHECK_SAME(region.part(8UL * i, 8), small);
  CHECK(all_equal(region.part(8UL * odd, 256), 0));
  CHECK(all_equal(revoked.bytes, 0));
}

TEST_CASE_METHOD(LoneQp, "responder: without a receive there is an RNR NAK, and what follows is dropped quietly") {
  arrive(kSendOnly, 100, {}, small);
  arrive(kSendOnly, 101, {}, small);
  CHECK(output() == "RNR@100");
  CHECK(last[0].syndrome == Syndrome{0x20 | 14});

  qp.post_receive({region.sge(0, 8)});
  qp.post_receive();
  arrive(kSendOnly, 100, {}, small);
  arrive(kSendOnly, 100, {}, small);
  CHECK(output() == "ACK@100");
  CHECK(qp.statuses() == Statuses{IBV_WC_SUCCESS});
}

TEST_CASE_METHOD(LoneQp, "responder: a WRITE needs its receive only at the packet with the immediate") {
  arrive(kWriteFirst, 100, region.sge(0, 264), full);
  arrive(kWriteLastImmediate, 101, {}, small);
  CHECK(output() == "RNR@101");
  qp.post_receive();
  arrive(kWriteLastImmediate, 101, {}, small);
  CHECK(output() == "ACK@101");
  CHECK(qp.completions().at(0).byte_length == 264);
  CHECK_SAME(region.part(256, 8), small);
}

TEST_CASE_METHOD(LoneQp, "responder: READ responses, in order with ACKs, and replayed from current memory") {
  arrive(kReadRequest, 100, region.sge(0, 700));
  arrive(kWriteOnly, 103, region.sge(1000, 8), small);
  CHECK(output() == "0d@100 0e@101 0f@102 ACK@103");
  CHECK(last[2].payload.size() == 188);
  CHECK(last[3].msn == 2);

  region.bytes[256] = 7;
  arrive(kReadRequest, 101, region.sge(256, 444));
  CHECK(output() == "0d@101 0f@102");
  CHECK(last[0].payload[0] == 7);
  arrive(kReadRequest, 102, region.sge(512, 188));
  CHECK(output() == "10@102");

  arrive(kReadRequest, 101, region.sge(0, 444));
  CHECK(output().empty());
  CHECK(sim.drops(Drop::kUnmatchedDuplicate) == 1);
}

TEST_CASE_METHOD(LoneQp, "responder: a duplicate atomic gets the saved value, even after its key has gone") {
  arrive(kFetchAdd, 100, region.sge(0, 8));
  arrive(kFetchAdd, 101, region.sge(0, 8));
  CHECK(output() == "12@100 12@101");
  sim.deregister(region.key);
  arrive(kFetchAdd, 101, region.sge(0, 8));
  CHECK(output() == "12@101");
  CHECK(last[0].operand == 1);
  CHECK(region.bytes[0] == 2);
}

TEST_CASE_METHOD(LoneQp, "responder: the ACK for a late duplicate never has the PSN of a response") {
  const auto [opcode, length] = GENERATE(table<Opcode, uint32_t>(
      {{kReadRequest, 8}, {kReadRequest, 700}, {kFetchAdd, 8}, {kCompareSwap, 8}, {kAtomicWrite, 8}}));
  const uint32_t next = 102 + (length + 255) / 256;
  arrive(kWriteFirst, 100, region.sge(1000, 264), full);
  arrive(kWriteLast, 101, {}, small);
  arrive(opcode, 102, region.sge(0, length), opcode == kAtomicWrite ? small : Bytes{});
  CHECK_THAT(output(), Catch::EndsWith(fmt::format("@{}", next - 1)));

  arrive(kWriteFirst, 100, region.sge(1000, 264), full);
  CHECK(output().empty());
  arrive(kWriteLast, 101, {}, small);
  SECTION("alone") { CHECK(output() == "ACK@101"); }
  SECTION("ahead of a new WRITE") {
    arrive(kWriteOnly, next, region.sge(1000, 8), small);
    CHECK(output() == fmt::format("ACK@{}", next));
    arrive(kWriteFirst, 100, region.sge(1000, 264), full);
    CHECK(output() == fmt::format("ACK@{}", next));
  }
  SECTION("ahead of a request that ends the connection with no NAK") {
    qp.post_receive();
    arrive(kSendOnlyInvalidate, next);
    CHECK(output() == "ACK@101");
  }
}

TEST_CASE_METHOD(LoneQp, "responder: a NAK waits until earlier requests are answered") {
  arrive(kReadRequest, 100, region.sge(0, 512));
  arrive(kWriteOnly, 102, {0, 8, 0}, small);
  arrive(kWriteOnly, 102, region.sge(0, 8), small);
  check_ended("0d@100 0f@101 NAK62@102", {IBV_EVENT_QP_ACCESS_ERR});
  CHECK(all_equal(region.part(0, 8), 0));
}

TEST_CASE_METHOD(LoneQp, "remote check 1: the opcode is known and fits the sequence") {
  SECTION("unknown") { arrive(Opcode{0x1F}, 100); }
  SECTION("a middle with no first") { arrive(kWriteMiddle, 100, {}, full); }
  SECTION("a first inside a WRITE") {
    arrive(kWriteFirst, 100, region.sge(0, 512), full);
    arrive(kReadRequest, 101, region.sge(0, 8));
    return check_ended("NAK61@101", {IBV_EVENT_QP_REQ_ERR});
  }
  SECTION("inside a SEND, the receive reports it") {
    qp.post_receive({region.sge(0, 512)});
    qp.post_receive();
    arrive(kSendFirst, 100, {}, full);
    arrive(kWriteLast, 101, {}, small);
    return check_ended("NAK61@101", {}, {IBV_WC_REM_INV_REQ_ERR, IBV_WC_WR_FLUSH_ERR});
  }
  check_ended("NAK61@100", {IBV_EVENT_QP_REQ_ERR});
}

TEST_CASE("remote check 2: the QP allows the operation, whatever the key") {
  const auto [opcode, right] = GENERATE(table<Opcode, uint32_t>({{kWriteOnly, IBV_ACCESS_REMOTE_WRITE},
                                                                 {kAtomicWrite, IBV_ACCESS_REMOTE_WRITE},
                                                                 {kReadRequest, IBV_ACCESS_REMOTE_READ},
                                                                 {kCompareSwap, IBV_ACCESS_REMOTE_ATOMIC},
                                                                 {kFlush, ipc::kAccessFlushGlobal}}));
  LoneQp lone({.access = ipc::kAccessRemote & ~right});
  lone.arrive(opcode, 100);
  lone.check_ended("NAK61@100", {IBV_EVENT_QP_REQ_ERR});
}

TEST_CASE("remote check 3: a READ or atomic needs a responder slot") {
  const Opcode opcode = GENERATE(kReadRequest, kFetchAdd);
  const uint8_t slots = GENERATE(0, 2);
  LoneQp lone({.reads = slots});
  for (uint32_t i = 0; i < slots; i++) lone.arrive(kReadRequest, 100 + i, lone.region.sge(0, 8));
  lone.arrive(opcode, 100 + slots, {0, 8, 0});
  lone.check_ended(slots == 0 ? "NAK61@100" : "10@100 10@101 NAK61@102", {IBV_EVENT_QP_ACCESS_ERR});
}

TEST_CASE_METHOD(LoneQp, "remote check 4: sizes fit the opcode and the DMA length") {
  SECTION("a short first") { arrive(kWriteFirst, 100, region.sge(0, 512), small); }
  SECTION("more than the MTU") { arrive(kSendOnly, 100, {}, pattern(260)); }
  SECTION("a READ with a payload") { arrive(kReadRequest, 100, region.sge(0, 8), small); }
  SECTION("a READ of over 2 GiB") { arrive(kReadRequest, 100, region.sge(0, (1U << 31) + 1)); }
  SECTION("a WRITE of over 2 GiB") { arrive(kWriteFirst, 100, region.sge(0, (1U << 31) + 1), full); }
  SECTION("less than the DMA length") { arrive(kWriteOnly, 100, region.sge(0, 9), small); }
  SECTION("more than the DMA length") { arrive(kWriteOnly, 100, region.sge(0, 7), small); }
  SECTION("a payload with DMA length 0") { arrive(kWriteOnly, 100, region.sge(0, 0), small); }
  SECTION("a first that leaves nothing for the last") { arrive(kWriteFirst, 100, region.sge(0, 256), full); }
  SECTION("an ATOMIC WRITE of 4 bytes") { arrive(kAtomicWrite, 100, region.sge(0, 4), pattern(4)); }
  check_ended("NAK61@100", {IBV_EVENT_QP_ACCESS_ERR});
  CHECK(all_equal(region.bytes, 0));
}

TEST_CASE_METHOD(LoneQp, "remote check 5: an atomic is aligned, and that comes before its key") {
  const Opcode opcode = GENERATE(kFetchAdd, kCompareSwap, kAtomicWrite);
  arrive(opcode, 100, {4, 8, 0}, opcode == kAtomicWrite ? small : Bytes());
  check_ended("NAK61@100", {IBV_EVENT_QP_ACCESS_ERR});
}

TEST_CASE_METHOD(LoneQp, "remote check 6: an empty READ or WRITE has no key check") {
  qp.post_receive();
  arrive(kReadRequest, 100);
  arrive(kWriteOnly, 101);
  arrive(kWriteOnlyImmediate, 102);
  CHECK(output() == "10@100 ACK@102");
  CHECK(qp.statuses() == Statuses{IBV_WC_SUCCESS});
}

TEST_CASE_METHOD(LoneQp, "responder: FLUSH and ATOMIC WRITE") {
  const auto flush = [&](uint32_t psn, uint32_t feth, const ipc::Sge& range) {
    sim.inject(qp, {.opcode = kFlush,
                    .psn = Psn(psn),
                    .rkey = range.key,
                    .address = range.address,
                    .dma_length = range.length,
                    .flush = feth});
  };
  SECTION("are answered by an empty READ response, and a duplicate only repeats that") {
    arrive(kAtomicWrite, 100, region.sge(8, 8), small);
    flush(101, wire::kFlushGlobal, region.sge(0, 64));
    flush(102, wire::kFlushGlobal | wire::kFlushWholeRegion, {5, 1U << 30, region.key});
    CHECK(output() == "10@100 10@101 10@102");
    arrive(kAtomicWrite, 100, region.sge(8, 8), pattern(8, 3));
    CHECK(output() == "10@100");
    CHECK(last[0].payload.empty());
    CHECK_SAME(region.part(8, 8), small);
    return;
  }
  SECTION("FLUSH needs a key even at length 0") { flush(100, wire::kFlushGlobal, {}); }
  SECTION("FLUSH needs the right for each placement") { flush(100, wire::kFlushPlacementBits & 3, region.sge(0, 8)); }
  SECTION("FLUSH stays in range") { flush(100, wire::kFlushGlobal, region.sge(1, region.bytes.size())); }
  SECTION("ATOMIC WRITE needs remote write") {
    arrive(kAtomicWrite, 100, sim.add_region(8, kAllRights & ~IBV_ACCESS_REMOTE_WRITE).sge(0, 8), small);
  }
  check_ended("NAK62@100", {IBV_EVENT_QP_ACCESS_ERR});
}

TEST_CASE_METHOD(LoneQp, "frames that are not for the connection are dropped and counted by reason") {
  const wire::Headers write{.opcode = kWriteOnly, .ack_request = true, .destination = qp.qp->number, .psn = Psn(100)};
  const auto dropped = [&](Drop reason, auto change) {
    wire::Headers headers = write;
    wire::Route route = qp.inbound;
    change(headers, route);
    const uint64_t before = sim.drops(reason);
    sim.inject(0, encode(route, headers));
    return sim.drops(reason) == before + 1 && output().empty();
  };
  CHECK(dropped(Drop::kUnknownQp, [](auto& h, auto&) { h.destination = wire::Qpn{0}; }));
  CHECK(dropped(Drop::kUnknownQp,
                [](auto& h, auto&) { h.destination = wire::Qpn{value(h.destination) + ipc::kQpSlots}; }));
  CHECK(dropped(Drop::kWrongTransport, [](auto& h, auto&) { h.opcode = Opcode{0x2A}; }));
  CHECK(dropped(Drop::kBadPkey, [](auto& h, auto&) { h.pkey = 0x8001; }));
  CHECK(dropped(Drop::kWrongPath, [](auto&, auto& r) { r.source.bytes[15]++; }));
  CHECK(dropped(Drop::kWrongPath, [](auto&, auto& r) { r.destination.bytes[15]++; }));
  CHECK(dropped(Drop::kStrayResponse, [](auto& h, auto&) { h.opcode = kAcknowledge; }));
  Bytes corrupt = encode(qp.inbound, write);
  corrupt.back()++;
  sim.inject(0, corrupt);
  CHECK(sim.drops(Drop::kBadIcrc) == 1);

  CHECK_FALSE(dropped(Drop::kBadPkey, [](auto& h, auto&) { h.pkey = 0x7FFF; }));
  CHECK(output() == "ACK@100");
  sim.modify(qp, IBV_QPS_ERR);
  CHECK(dropped(Drop::kQpNotReady, [](auto&, auto&) {}));
}

TEST_CASE("responder: the first packet in RTR raises COMM_EST, once") {
  Sim sim;
  SimQp& qp = sim.add_qp();
  sim.connect(qp, 0x800, {}, IBV_QPS_RTR);
  for (const uint32_t psn : {100, 101}) sim.inject(qp, {.opcode = kWriteOnly, .psn = Psn(psn)});
  CHECK(qp.events == std::vector<int>{IBV_EVENT_COMM_EST});
}

TEST_CASE("responder: a receive that overflows its CQ is not acknowledged") {
  Sim sim;
  SimQp& qp = sim.add_lone_qp({}, 1);
  for (const uint32_t psn : {100, 101}) {
    qp.post_receive();
    sim.inject(qp, {.opcode = kSendOnly, .ack_request = true, .psn = Psn(psn)});
    sim.settle();
  }
  CHECK(qp.events == std::vector<int>{IBV_EVENT_CQ_ERR, IBV_EVENT_QP_FATAL});
  CHECK(qp.state() == IBV_QPS_ERR);
  CHECK(qp.sent.size() == 1);
}

}  // namespace
}  // namespace roced::test
