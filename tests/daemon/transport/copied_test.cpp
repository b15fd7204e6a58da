// Memory that a copy engine reaches: nothing that follows a copy is seen before the copy is done.
#include "tests/sim/lone_qp.h"

namespace roced::test {
namespace {

using enum Opcode;

struct CopiedQp : LoneQp {
  // The bytes from `gone` up to `end` have been unmapped.
  void use_engine(size_t gone = 1 << 17, size_t end = 1 << 17) {
    region.backing.clear();
    sim.engine.append(region.backing, region.bytes.data(), gone);
    if (end != gone) sim.engine.append_gone(region.backing, end - gone);
    if (end != region.bytes.size()) sim.engine.append(region.backing, &region.bytes[end], region.bytes.size() - end);
  }
  // Lets a stopped engine go on.
  std::string resume() {
    sim.engine_runs = true;
    return output();
  }

  Region& mapped = sim.add_region(4096);
};

struct StoppedEngine : CopiedQp {
  StoppedEngine() {
    use_engine();
    sim.engine_runs = false;
  }
};

TEST_CASE_METHOD(StoppedEngine, "copies: an ACK and a completion wait for the bytes") {
  qp.post_receive({region.sge(1024, 256)});
  arrive(kWriteOnly, 100, region.sge(0, 256), full);
  arrive(kSendOnly, 101, {}, full);
  CHECK(output().empty());
  CHECK(qp.statuses().empty());
  CHECK(resume() == "ACK@101");
  CHECK(qp.statuses() == Statuses{IBV_WC_SUCCESS});
  CHECK_SAME(region.part(0, 256), full);
  CHECK_SAME(region.part(1024, 256), full);
}

TEST_CASE_METHOD(StoppedEngine, "copies: a later access to mapped memory waits too") {
  std::ranges::copy(small, &mapped.bytes[8]);
  arrive(kWriteOnly, 100, region.sge(0, 256), full);
  const auto [opcode, reply] = GENERATE(table<Opcode, std::string>(
      {{kWriteOnly, "ACK@101"}, {kFetchAdd, "12@101"}, {kSendOnly, "ACK@101"}, {kReadRequest, "10@101"}}));
  qp.post_receive({mapped.sge(0, 8)});
  arrive(opcode, 101, mapped.sge(0, 8), opcode == kWriteOnly || opcode == kSendOnly ? small : Bytes());
  CHECK(output().empty());
  CHECK(all_equal(mapped.part(0, 8), 0));
  CHECK(resume().ends_with(reply));
  CHECK(all_equal(mapped.part(0, 8), 0) == (opcode == kReadRequest));
}

TEST_CASE_METHOD(StoppedEngine, "copies: requests leave in order, whatever their sources") {
  qp.post(Op::kSend, {region.sge(0, 8)});
  qp.post(Op::kSend, {mapped.sge(0, 8)});
  qp.post(Op::kSend, {});
  CHECK(output().empty());
  std::ranges::copy(small, region.bytes.begin());
  CHECK(resume() == "04@100 04@101 04@102");
  CHECK_SAME(last.front().payload, small);
}

TEST_CASE_METHOD(StoppedEngine,
                 "copies: a READ completes, and a fence behind it opens, only once its bytes are there") {
  qp.post(Op::kRead, {region.sge(0, 8)}, kRemote);
  qp.post(Op::kWrite, {}, kRemote, IBV_SEND_FENCE);
  qp.post(Op::kWrite, {region.sge(0, 8)}, kRemote, 0);
  CHECK(output() == "0c@100");
  arrive(kReadResponseOnly, 100, {}, small);
  CHECK(output().empty());
  CHECK(qp.statuses().empty());
  CHECK(resume() == "0a@101 0a@102");
  CHECK(qp.statuses() == Statuses{IBV_WC_SUCCESS});
  CHECK_SAME(last.back().payload, small);
}

TEST_CASE_METHOD(StoppedEngine, "copies: a QP that has only mapped memory is not held up") {
  SimQp& other = sim.add_lone_qp();
  for (uint32_t i = 0; i < 2000; i++) arrive(kWriteOnly, 100 + i, region.sge(0, 256), full);
  other.post_receive({mapped.sge(0, 8)});
  sim.inject(other, {.opcode = kSendOnly, .ack_request = true, .psn = Psn(100)}, small);
  CHECK(output().empty());
  CHECK(other.statuses() == Statuses{IBV_WC_SUCCESS});
  CHECK(other.sent.size() == 1);
  CHECK(resume().ends_with("ACK@2099"));
}

TEST_CASE_METHOD(StoppedEngine, "copies: a peer that has waited for half of its retries is told to go on waiting") {
  arrive(kWriteOnly, 100, region.sge(0, 256), full);
  sim.advance(3 * kTimeout);
  arrive(kWriteOnly, 100, region.sge(0, 256), full);
  CHECK(output().empty());
  sim.advance(kTimeout);
  arrive(kWriteOnly, 100, region.sge(0, 256), full);
  CHECK(output() == "RNR@100");
  CHECK(sim.runtime().counters.stalled_clients == 1);
  CHECK(resume().ends_with("ACK@100"));
  CHECK(qp.state() == IBV_QPS_RTS);
}

TEST_CASE_METHOD(CopiedQp, "copies: an RNR NAK reaches a peer that has the reply which is being repeated") {
  use_engine();
  arrive(kReadRequest, 100, region.sge(0, 8));
  CHECK(output() == "10@100");
  sim.engine_runs = false;
  arrive(kReadRequest, 100, region.sge(0, 8));
  arrive(kReadRequest, 101, region.sge(0, 8));
  sim.advance(4 * kTimeout);
  arrive(kReadRequest, 101, region.sge(0, 8));
  CHECK(output() == "RNR@100");
  sim.advance(kTimeout);
  arrive(kReadRequest, 101, region.sge(0, 8));
  CHECK(output() == "RNR@101");
}

TEST_CASE_METHOD(StoppedEngine, "copies: no RNR NAK acknowledges a message whose completion is held") {
  qp.post_receive();
  arrive(kReadRequest, 100, region.sge(0, 8));
  CHECK(output().empty());
  arrive(kSendOnly, 101);
  sim.advance(3 * kTimeout);
  for (const char* nak : {"RNR@100", "RNR@101"}) {
    sim.advance(kTimeout);
    arrive(kReadRequest, 102, region.sge(0, 8));
    CHECK(output() == nak);
  }
}

TEST_CASE_METHOD(StoppedEngine, "copies: no RNR NAK acknowledges a request whose copy has failed") {
  use_engine(0, 256);
  const auto [opcode, nak] =
      GENERATE(table<Opcode, std::string>({{kWriteOnly, "NAK62@100"}, {kSendOnly, "NAK63@100"}}));
  qp.post_receive({region.sge(0, 256)});
  arrive(opcode, 100, region.sge(0, 256), full);
  arrive(kWriteOnly, 101, region.sge(256, 256), full);
  sim.advance(5 * kTimeout);
  for (const uint32_t jobs : {0, 1, 0}) {
    sim.engine.run(jobs);  // it fails the first, and stops again before the second
    sim.advance(kTimeout);
    arrive(kWriteOnly, 101, region.sge(256, 256), full);
    CHECK(output() == "RNR@100");
  }
  CHECK(resume() == nak);
}

TEST_CASE_METHOD(StoppedEngine, "copies: a worker that was held up does not blame the engine") {
  arrive(kWriteOnly, 100, region.sge(0, 256), full);
  sim.advance(4 * kTimeout);
  sim.engine.run(1000);
  arrive(kWriteOnly, 100, region.sge(0, 256), full);
  CHECK(output().find("RNR") == std::string::npos);
}

TEST_CASE_METHOD(CopiedQp, "copies: an RNR wait ends though a later source fails meanwhile") {
  use_engine(4096, 8192);
  qp.post(Op::kSend, {region.sge(0, 8)});
  CHECK(output() == "04@100");
  sim.engine_runs = false;
  qp.post(Op::kSend, {region.sge(4096, 8)});
  CHECK(output().empty());
  respond(wire::rnr_syndrome(12), 100);
  CHECK(resume().empty());
  sim.advance(1ms);
  CHECK(output().starts_with("04@100"));
  respond(Syndrome::kAck, 100);
  output();
  CHECK(qp.statuses() == Statuses{IBV_WC_SUCCESS, IBV_WC_LOC_PROT_ERR});
}

TEST_CASE_METHOD(CopiedQp, "copies: a packet that is half gathered when a source fails is gathered afresh") {
  use_engine(4096, 8192);
  std::ranges::fill(region.part(0, 8), 1);
  std::ranges::fill(region.part(8, 8), 2);
  for (const uint32_t offset : {0, 8}) qp.post(Op::kSend, {region.sge(offset, 8), mapped.sge(0, 8)});
  CHECK(output() == "04@100 04@101");
  sim.engine_runs = false;
  qp.post(Op::kSend, {region.sge(4096, 8)});
  CHECK(output().empty());
  respond(Syndrome::kSequenceError, 100);
  CHECK(output().empty());
  REQUIRE(resume() == "04@100 04@101");
  CHECK(all_equal(std::span(last.front().payload).first(8), 1));
}

TEST_CASE_METHOD(StoppedEngine, "copies: a requester spends no retry on a source that is slow") {
  qp.post(Op::kSend, {region.sge(0, 8)});
  sim.advance(20 * kTimeout);
  CHECK(resume() == "04@100");
  CHECK(qp.state() == IBV_QPS_RTS);
}

TEST_CASE_METHOD(CopiedQp, "copies: no invalidation or failure is reported while a job could still land") {
  use_engine();
  SimQp& other = sim.add_lone_qp();
  const uint32_t key = sim.add_key(keys::Kind::kFastRegion);
  qp.fast_register(key, 0, region.sge(0, 1024));
  other.post_receive();
  output();
  qp.statuses();
  SimQp* reporter = &other;
  int status = IBV_WC_SUCCESS;
  sim.engine_runs = false;
  SECTION("another QP's peer invalidates the key") {
    arrive(kWriteFirst, 100, {0, 1024, key}, full);
    sim.inject(other, {.opcode = kSendOnlyInvalidate, .psn = Psn(100), .rkey = key});
  }
  SECTION("another QP invalidates it") {
    arrive(kWriteFirst, 100, {0, 1024, key}, full);
    other.invalidate(key);
  }
  SECTION("a READ gets a bad response") {
    qp.post(Op::kRead, {region.sge(0, 1024)});
    output();
    arrive(kReadResponseFirst, 100, {}, full);
    arrive(kReadResponseLast, 101, {}, full);
    reporter = &qp;
    status = IBV_WC_BAD_RESP_ERR;
  }
  SECTION("a receive is flushed") {
    qp.post_receive({region.sge(0, 1024)});
    arrive(kSendFirst, 100, {}, full);
    sim.modify(qp, IBV_QPS_ERR);
    reporter = &qp;
    status = IBV_WC_WR_FLUSH_ERR;
  }
  output();
  CHECK(reporter->statuses().empty());
  resume();
  CHECK(reporter->statuses() == Statuses{status});
  CHECK_SAME(region.part(0, 256), full);
}

TEST_CASE_METHOD(CopiedQp, "copies: messages that alternate, or outgrow the ring, land whole") {
  use_engine();
  SimQp& other = sim.add_lone_qp();
  const Bytes message = pattern(300 * 256 + 1);
  other.post_receive({region.sge(100000, 300), region.sge(90000, 300)});
  for (uint32_t i = 0; i < 5 * 301; i++) {
    const uint32_t packet = i % 301;
    const Opcode opcode = packet == 0 ? kWriteFirst : packet == 300 ? kWriteLast : kWriteMiddle;
    const auto part = std::span(message).subspan(256 * packet, packet == 300 ? 1 : 256);
    arrive(opcode, 100 + i, region.sge(0, message.size()), {part.begin(), part.end()});
    if (i < 2) sim.inject(other, {.opcode = i == 0 ? kSendFirst : kSendLast, .psn = Psn(100 + i)}, part);
  }
  CHECK(output().ends_with("ACK@1604"));
  CHECK_SAME(region.part(0, message.size()), message);
  CHECK(other.statuses() == Statuses{IBV_WC_SUCCESS});
  CHECK_SAME(region.part(100000, 300), std::span(message).first(300));
  CHECK_SAME(region.part(90000, 212), std::span(message).subspan(300, 212));
}

TEST_CASE_METHOD(CopiedQp, "copies: an incoming message fails if memory is gone midway, however the bursts fall") {
  const bool one_burst = GENERATE(false, true);
  const auto [op, first, middle, final] = GENERATE(
      table<Op, Opcode, Opcode, Opcode>({{Op::kWrite, kWriteFirst, kWriteMiddle, kWriteLast},
                                         {Op::kSend, kSendFirst, kSendMiddle, kSendLast},
                                         {Op::kRead, kReadResponseFirst, kReadResponseMiddle, kReadResponseLast}}));
  use_engine(256, 512);
  if (op == Op::kSend) qp.post_receive({region.sge(0, 768)});
  if (op == Op::kRead) qp.post(op, {region.sge(0, 768)});
  output();
  arrive(first, 100, region.sge(0, 768), full);
  arrive(middle, 101, {}, full);
  if (!one_burst) sim.settle();
  arrive(final, 102, {}, full);
  if (op == Op::kWrite) check_ended("NAK62@101", {IBV_EVENT_QP_ACCESS_ERR});
  if (op != Op::kWrite) check_ended(op == Op::kSend ? "NAK63@101" : "", {}, {IBV_WC_LOC_PROT_ERR});
  CHECK(all_equal(region.part(512, 256), 0));
}

TEST_CASE_METHOD(CopiedQp, "copies: a WRITE that fails ends its own connection, and nothing behind it lands") {
  use_engine(512);
  SimQp& other = sim.add_lone_qp();
  const ipc::Sge others = region.sge(16, 8);
  arrive(kWriteOnly, 100, region.sge(0, 8), small);
  arrive(kWriteOnly, 101, region.sge(512, 8), small);
  sim.inject(other,
             {.opcode = kWriteOnly,
              .ack_request = true,
              .psn = Psn(100),
              .rkey = others.key,
              .address = others.address,
              .dma_length = 8},
             small);
  arrive(kWriteOnly, 102, region.sge(32, 8), small);
  const Opcode next = GENERATE(kWriteOnly, kSendOnly, kFetchAdd);
  const ipc::Sge behind = GENERATE(false, true) ? mapped.sge(64, 8) : region.sge(64, 8);
  qp.post_receive({behind});
  arrive(next, 103, behind, next == kFetchAdd ? Bytes() : small);
  check_ended("NAK62@101", {IBV_EVENT_QP_ACCESS_ERR}, {IBV_WC_WR_FLUSH_ERR});
  CHECK((other.sent.size() == 1 && other.sent[0].syndrome == Syndrome::kAck));
  CHECK_SAME(region.part(0, 8), small);
  CHECK_SAME(region.part(16, 8), small);
  CHECK((all_equal(region.part(24, 100), 0) && all_equal(mapped.bytes, 0)));
}

TEST_CASE_METHOD(CopiedQp, "a word that two packets of a WRITE share lands with the second") {
  if (GENERATE(false, true)) use_engine();
  const size_t start = GENERATE(1, 4, 7);
  const Bytes message(515, 0xEE);
  arrive(kWriteFirst, 100, region.sge(start, message.size()), Bytes(256, 0xEE));
  output();
  CHECK((all_equal(region.part(start, 256 - start), 0xEE) && all_equal(region.part(256, 8), 0)));
  arrive(kWriteMiddle, 101, {}, Bytes(256, 0xEE));
  arrive(kWriteLast, 102, {}, Bytes(3, 0xEE));
  output();
  CHECK_SAME(region.part(start, message.size()), message);
  CHECK((region.bytes[start - 1] == 0 && region.bytes[start + message.size()] == 0));
}

TEST_CASE_METHOD(CopiedQp, "copies: the packets before memory that is gone still leave") {
  use_engine(512);
  SECTION("a READ") {
    arrive(kReadRequest, 100, region.sge(0, 1024));
    check_ended("0d@100 0e@101 NAK62@102", {IBV_EVENT_QP_ACCESS_ERR});
  }
  SECTION("a SEND") {
    qp.post(Op::kSend, {region.sge(0, 1024)});
    check_ended("00@100 01@101", {}, {IBV_WC_LOC_PROT_ERR});
  }
}

TEST_CASE_METHOD(CopiedQp, "copies: a region of mapped, copied and borrowed parts is read and written as one") {
  Random random;
  memory::Backing whole;
  sim.engine.append(whole, region.bytes.data(), 72);
  whole.append_mapped(&region.bytes[72], 128);
  sim.engine.append(whole, &region.bytes[200], 100);
  region.backing.clear();
  region.backing.append_part(whole, 0, 90);
  region.backing.append_mapped(&region.bytes[90], 50);
  region.backing.append_part(whole, 140, 160);
  Bytes expected(300);
  for (uint32_t psn = 100; psn < 2100; psn += 2) {
    const size_t offset = random.below(300), length = 1 + random.below(std::min<size_t>(300 - offset, 256));
    Bytes data(length);
    random.fill(data);
    std::ranges::copy(data, &expected[offset]);
    arrive(kWriteOnly, psn, region.sge(offset, length), data);
    arrive(kReadRequest, psn + 1, region.sge(offset, length));
    output();
    REQUIRE_SAME(region.part(0, 300), expected);
    REQUIRE_SAME(last.back().payload, data);
  }
}

TEST_CASE_METHOD(StoppedEngine, "copies: QPs that wait in line both for the ring and for their peer get through") {
  constexpr int kQps = 200, kPackets = 16;
  const uint32_t window = GENERATE(16, 64, 128, 1024);
  CAPTURE(window);
  sim.keep_sent = false;
  Region& target = sim.add_region(kPackets * 4096UL);
  std::vector<SimQp*> senders;
  for (int i = 0; i < kQps; i++) {
    senders.push_back(&sim.add_pair({.mtu = IBV_MTU_4096, .timeout = 20}).first);
    sim.runtime().peers.connect(*senders.back()->qp, {}, {.first_window = window, .least_window = window});  // just one
    senders.back()->post(Op::kWrite, {region.sge(0, target.bytes.size())}, target.sge(0, 0));
  }
  // The window opens each time the peer has long been silent, and the QPs that it lets in find the ring full.
  sim.advance(200ms);
  sim.engine_runs = true;
  for (int step = 0; step < kQps * kPackets; step++) sim.step();
  for (SimQp* sender : senders) REQUIRE(sender->statuses() == Statuses{IBV_WC_SUCCESS});
}

TEST_CASE_METHOD(StoppedEngine, "copies: the last frame before a wait for the ring asks for an ACK") {
  constexpr uint32_t kMtu = 4096;
  const uint32_t taken = GENERATE(40, 45, 50);  // of the ring's 60 or so places
  std::deque<SimQp*> senders;
  for (const uint32_t packets : {taken / 2, taken - taken / 2, 30U}) {
    senders.push_back(&sim.add_lone_qp({.mtu = IBV_MTU_4096}));
    senders.back()->post(Op::kWrite, {region.sge(0, uint64_t{packets} * kMtu)}, kRemote);
    sim.settle();
  }
  sim.engine.run();
  sim.settle();
  REQUIRE(senders.back()->sent.size() < 30);
  CHECK(senders.back()->sent.back().ack_request);
}

TEST_CASE_METHOD(StoppedEngine, "copies: the ACK timeout counts from when a request leaves, however long it waited") {
  const Time wait = kTimeout * GENERATE(9, 19, 35) / 10;
  if (GENERATE(false, true)) {
    // It waits in line for the ring, with its first packet sent from mapped memory.
    for (int i = 0; i < 3; i++)
      sim.add_lone_qp({.mtu = IBV_MTU_4096, .timeout = 20}).post(Op::kWrite, {region.sge(0, 1 << 17)}, kRemote);
    sim.settle();
    qp.post(Op::kWrite, {mapped.sge(0, 256), region.sge(0, 256)}, kRemote);
  } else {
    qp.post(Op::kWrite, {region.sge(0, 512)}, kRemote);
  }
  sim.advance(wait);
  CHECK(resume().ends_with("08@101"));
  sim.advance(kTimeout * 9 / 10);
  CHECK(qp.qp->counters.timeouts == 0);
  sim.advance(kTimeout / 5);
  CHECK(qp.qp->counters.timeouts == 1);
}

TEST_CASE_METHOD(CopiedQp, "copies: a repair and a new packet that both take several copies do not undo each other") {
  constexpr int kWrites = 60;
  sim.runtime().recovery = {};
  use_engine();
  std::ranges::copy(pattern(256), region.bytes.begin());
  Region& target = sim.add_region(256UL * kWrites);
  SimQp& sender = sim.add_pair({.timeout = 20}).first;
  int frames = 0;
  sim.network = [&](const Sent& sent) {
    return std::vector<Time>(!sent.payload.empty() && ++frames % 9 == 0 ? 0 : 1, 2us);
  };
  for (int i = 0; i < kWrites; i++)
    sender.post(Op::kWrite, {region.sge(0, 64), mapped.sge(0, 64), region.sge(128, 64), mapped.sge(0, 64)},
                target.sge(256UL * i, 0));
  for (int step = 0; step < 20000; step++) sim.step_after(10us);
  CHECK(sender.statuses() == Statuses(kWrites, IBV_WC_SUCCESS));
  CHECK(sim.runtime().counters.repairs > 0);
  for (int i = 0; i < kWrites; i++) CHECK_SAME(target.part(256UL * i + 128, 64), region.part(128, 64));
}

TEST_CASE_METHOD(StoppedEngine, "copies: whatever a client writes to its ring spoils only its own requests") {
  Random random;
  SimQp& other = sim.add_lone_qp();
  ipc::CopyRing& ring = sim.engine.header().ring(0);
  for (uint32_t round = 0; round < 500; round++) {
    arrive(round % 2 == 0 ? kWriteOnly : kReadRequest, 100 + round, region.sge(0, 8), round % 2 == 0 ? small : Bytes());
    ring.done = random.one_in(2) ? random.below(UINT32_MAX) : ring.submitted - random.below(200);
    ring.failed = random.one_in(50) ? 1 : 0;
    other.post_receive({mapped.sge(0, 8)});
    sim.inject(other, {.opcode = kSendOnly, .psn = Psn(100 + round)}, small);
    sim.settle();
    REQUIRE(other.statuses() == Statuses{IBV_WC_SUCCESS});
  }
}

}  // namespace
}  // namespace roced::test
