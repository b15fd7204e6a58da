#include "daemon/transport/requester/requester.h"

#include "tests/sim/lone_qp.h"

namespace roced::test {
namespace {

using enum Opcode;

TEST_CASE_METHOD(LoneQp, "requester: a message is cut at the MTU, and completes when its last packet is acknowledged") {
  qp.post(Op::kWriteImmediate, {region.sge(0, 513)}, kRemote, IBV_SEND_SIGNALED | IBV_SEND_SOLICITED);
  CHECK(output() == "06@100 07@101 09@102");
  CHECK((last[0].dma_length == 513 && last[0].rkey == kRemote.key && last[0].address == kRemote.address));
  CHECK((!last[0].ack_request && !last[0].solicited && last[2].ack_request && last[2].solicited));
  respond(Syndrome::kAck, 101);
  CHECK(qp.statuses().empty());
  respond(Syndrome::kAck, 103);  // never sent
  CHECK(qp.statuses().empty());
  respond(Syndrome{0x64}, 102);  // reserved
  CHECK(qp.statuses().empty());
  respond(Syndrome{0x05}, 102);  // an ACK with credits
  CHECK(qp.statuses() == Statuses{IBV_WC_SUCCESS});
}

TEST_CASE_METHOD(LoneQp, "requester: the window closes on a packet that asks for an ACK") {
  qp.post(Op::kWrite, {region.sge(0, 300 * 256)}, kRemote);
  output();
  CHECK(last.size() == transport::kSendWindow);
  CHECK(last.back().ack_request);
  respond(Syndrome::kAck, 101);
  CHECK(output() == "07@356 07@357");
  CHECK(last.back().ack_request);
}

TEST_CASE_METHOD(LoneQp, "requester: a sequence NAK goes back once, with the same PSNs and opcodes") {
  qp.post(Op::kSend, {region.sge(0, 8)});
  qp.post(Op::kSend, {region.sge(0, 600)});
  CHECK(output() == "04@100 00@101 01@102 02@103");
  respond(Syndrome::kSequenceError, 102);
  CHECK(qp.statuses() == Statuses{IBV_WC_SUCCESS});
  CHECK(output() == "01@102 02@103");
  respond(Syndrome::kSequenceError, 102);
  CHECK(output().empty());
}

TEST_CASE("requester: retry_cnt is the number of resends, and 7 means seven") {
  const uint8_t retries = GENERATE(0, 3, 7);
  LoneQp lone({.retries = retries});
  lone.sim.runtime().recovery.probes = false;
  lone.qp.post(Op::kSend, {}, {}, 0);
  lone.sim.advance(kTimeout - 1us);
  CHECK(lone.qp.sent.size() == 1);
  lone.sim.advance(1s);
  CHECK(lone.qp.sent.size() == 1U + retries);
  CHECK(lone.qp.statuses() == Statuses{IBV_WC_RETRY_EXC_ERR});
  CHECK(lone.qp.state() == IBV_QPS_ERR);
}

TEST_CASE("requester: progress reloads the retries, and timeout 0 never fires") {
  LoneQp lone({.retries = 1}), patient({.timeout = 0});
  for (uint32_t i = 0; i < 3; i++) lone.qp.post(Op::kSend, {});
  for (uint32_t i = 0; i < 3; i++) {
    lone.sim.advance(kTimeout + 50us);
    lone.respond(Syndrome::kAck, 100 + i);
  }
  CHECK(lone.qp.statuses() == Statuses(3, IBV_WC_SUCCESS));
  patient.qp.post(Op::kSend, {});
  patient.sim.advance(1h);
  CHECK(patient.output() == "04@100");
}

TEST_CASE("requester: an RNR NAK waits as long as it says, and 7 retries means for ever") {
  const uint8_t retries = GENERATE(0, 2, 7);
  LoneQp lone({.rnr_retries = retries});
  lone.qp.post(Op::kSend, {});
  int sends = 0;
  for (; sends < 20 && lone.output() == "04@100"; sends++) {
    lone.respond(wire::rnr_syndrome(20), 100);  // 10.24 ms, longer than the ACK timeout
    lone.sim.advance(10230us);
    REQUIRE(lone.output().empty());
    lone.sim.advance(20us);
  }
  CHECK(sends == (retries == 7 ? 20 : retries + 1));
  CHECK(lone.qp.statuses() == (retries == 7 ? Statuses{} : Statuses{IBV_WC_RNR_RETRY_EXC_ERR}));
}

TEST_CASE_METHOD(LoneQp, "requester: a response beyond an unanswered READ is an implicit NAK") {
  qp.post(Op::kSend, {});
  qp.post(Op::kRead, {region.sge(0, 768)}, kRemote);
  qp.post(Op::kSend, {});
  CHECK(output() == "04@100 0c@101 04@104");
  respond(Syndrome::kAck, 104);
  CHECK(qp.statuses() == Statuses{IBV_WC_SUCCESS});
  CHECK(output() == "0c@101 04@104");

  arrive(kReadResponseFirst, 101, {}, full);
  arrive(kReadResponseLast, 103, {}, full);
  CHECK(output() == "0c@102 04@104");
  CHECK((last[0].address == kRemote.address + 256 && last[0].dma_length == 512));
  arrive(GENERATE(kReadResponseFirst, kReadResponseMiddle), 102, {}, full);
  arrive(kReadResponseLast, 103, {}, full);
  CHECK(qp.statuses() == Statuses{IBV_WC_SUCCESS});
  CHECK_SAME(region.part(512, 256), full);
}

TEST_CASE_METHOD(LoneQp, "requester: bad responses") {
  const auto [op, response, bytes, status] =
      GENERATE(table<Op, Opcode, size_t, int>({{Op::kWrite, kReadResponseOnly, 8, IBV_WC_BAD_RESP_ERR},
                                               {Op::kRead, kAtomicAcknowledge, 0, IBV_WC_BAD_RESP_ERR},
                                               {Op::kRead, kReadResponseLast, 8, IBV_WC_BAD_RESP_ERR},
                                               {Op::kRead, kReadResponseFirst, 8, IBV_WC_BAD_RESP_ERR},
                                               {Op::kFetchAdd, kReadResponseOnly, 8, IBV_WC_BAD_RESP_ERR},
                                               {Op::kRead, kReadResponseOnly, 7, IBV_WC_LOC_LEN_ERR},
                                               {Op::kRead, kReadResponseOnly, 9, IBV_WC_LOC_LEN_ERR}}));
  qp.post(op, {region.sge(0, 8)}, kRemote);
  output();
  arrive(response, 100, {}, pattern(bytes));
  CHECK(qp.statuses() == Statuses{status});
  CHECK(all_equal(region.bytes, 0));
}

TEST_CASE("requester: max_rd_atomic and the fence hold work back") {
  LoneQp lone({.reads = 2});
  for (int i = 0; i < 3; i++) lone.qp.post(Op::kRead, {}, kRemote);
  lone.qp.post(Op::kSend, {});
  lone.qp.post(Op::kSend, {}, {}, IBV_SEND_FENCE);
  CHECK(lone.output() == "0c@100 0c@101");
  lone.arrive(kReadResponseOnly, 100);
  CHECK(lone.output() == "0c@102 04@103");
  lone.arrive(kReadResponseOnly, 101);
  CHECK(lone.output().empty());
  lone.arrive(kReadResponseOnly, 102);
  CHECK(lone.output() == "04@104");
}

TEST_CASE_METHOD(LoneQp, "requester: a READ of half of all PSNs goes out alone, in parts") {
  qp.post(Op::kSend, {});
  qp.post(Op::kRead, {region.sge(0, 1U << 31)}, kRemote);
  qp.post(Op::kSend, {});
  CHECK(output() == "04@100");
  respond(Syndrome::kAck, 100);
  CHECK(output() == "0c@101 0c@165 0c@229 0c@293");
  CHECK((last.back().address == kRemote.address + 192 * 256 && last.back().dma_length == 64 * 256));
}

TEST_CASE_METHOD(LoneQp, "flush order: earlier work completes, the failing work gets its status, the rest is flushed") {
  int status = IBV_WC_LOC_PROT_ERR;
  qp.post(Op::kSend, {});
  SECTION("a local error waits for earlier work") {
    qp.post(Op::kSend, {region.sge(0, 300), {0, 8, 0}}, {}, 0);
    qp.post(Op::kSend, {}, {}, 0);
    CHECK(output() == "04@100");
    CHECK(qp.statuses().empty());
    respond(Syndrome::kAck, 100);
  }
  SECTION("a NAK acknowledges what came before it") {
    const auto [syndrome, remote] = GENERATE(table<Syndrome, int>({{Syndrome::kInvalidRequest, IBV_WC_REM_INV_REQ_ERR},
                                                                   {Syndrome::kRemoteAccess, IBV_WC_REM_ACCESS_ERR},
                                                                   {Syndrome::kRemoteOperation, IBV_WC_REM_OP_ERR}}));
    status = remote;
    qp.post(Op::kSend, {}, {}, 0);
    qp.post(Op::kSend, {}, {}, 0);
    output();
    respond(syndrome, 101);
  }
  sim.advance(1ms);
  CHECK(qp.statuses() == Statuses{IBV_WC_SUCCESS, status, IBV_WC_WR_FLUSH_ERR});

  // The QP is parked by now, so these need the doorbell.
  qp.post_receive();
  sim.advance(1ms);
  CHECK(qp.statuses() == Statuses{IBV_WC_WR_FLUSH_ERR});
  qp.post(Op::kRead, {}, {}, 0);
  CHECK(output().empty());
  CHECK(qp.completions().at(0).opcode == IBV_WC_RDMA_READ);
}

TEST_CASE_METHOD(LoneQp, "requester: a malformed request in the ring fails its own QP") {
  ipc::SendWqe wqe{};
  int status = IBV_WC_LOC_QP_OP_ERR;
  std::vector<ipc::Sge> sges;
  SECTION("an unknown operation") { wqe.op = Op{200}; }
  SECTION("too many SGEs") { wqe.count = 5; }
  SECTION("too much inline data") {
    wqe.flags = IBV_SEND_INLINE;
    wqe.count = 65;
  }
  SECTION("an inline READ") {
    wqe.op = Op::kRead;
    wqe.flags = IBV_SEND_INLINE;
  }
  SECTION("over 2 GiB") {
    sges = {region.sge(0, 1U << 31), region.sge(0, 1)};
    status = IBV_WC_LOC_LEN_ERR;
  }
  qp.post(wqe, sges);
  CHECK(output().empty());
  CHECK(qp.statuses() == Statuses{status});
}

TEST_CASE_METHOD(LoneQp, "SQD finishes what has started, says so, and starts nothing") {
  sim.runtime().recovery.probes = false;
  qp.post(Op::kSend, {});
  output();
  ibv_qp_attr notify{};
  notify.en_sqd_async_notify = 1;
  REQUIRE(sim.modify(qp, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY, notify) == 0);
  qp.post(Op::kWrite, {});
  sim.advance(kTimeout + 50us);
  CHECK(output() == "04@100");
  CHECK(qp.events.empty());
  respond(Syndrome::kAck, 100);
  CHECK(output().empty());
  CHECK(qp.events == std::vector<int>{IBV_EVENT_SQ_DRAINED});
  REQUIRE(sim.modify(qp, IBV_QPS_RTS) == 0);
  CHECK(output() == "0a@101");
}

TEST_CASE("a bad transition or attribute is refused, and changes nothing") {
  Sim sim;
  SimQp& qp = sim.add_qp();
  constexpr uint32_t kInit = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  ibv_qp_attr attributes{};
  CHECK(sim.modify(qp, IBV_QPS_INIT, kInit, attributes) == EINVAL);
  attributes.port_num = 1;
  CHECK(sim.modify(qp, IBV_QPS_RTS) == EINVAL);
  CHECK(sim.modify(qp, IBV_QPS_INIT, IBV_QP_PORT, attributes) == EINVAL);
  CHECK(sim.modify(qp, IBV_QPS_INIT, kInit | IBV_QP_QKEY, attributes) == EINVAL);
  CHECK(sim.modify(qp, IBV_QPS_INIT, kInit | IBV_QP_ALT_PATH, attributes) == EOPNOTSUPP);
  CHECK(qp.state() == IBV_QPS_RESET);
  CHECK(sim.modify(qp, IBV_QPS_INIT, kInit, attributes) == 0);
}

TEST_CASE_METHOD(LoneQp, "an idle QP is parked, and a post at any moment around that is not missed") {
  using worker::Scheduler;
  constexpr Time kLongestLinger = Scheduler::kLinger + Scheduler::kSporadicAskAfter - Scheduler::kAskAfter;
  for (uint32_t i = 0; i < 220; i++) {
    sim.advance(i * 1us);
    if (i * 1us < Scheduler::kLinger) CHECK(sim.scheduler().has_active());
    if (i * 1us > kLongestLinger + 10us) CHECK(!sim.scheduler().has_active());
    qp.post(Op::kSend, {}, {}, 0);
    REQUIRE(output() == fmt::format("04@{}", 100 + i));
    respond(Syndrome::kAck, 100 + i);
  }
}

TEST_CASE_METHOD(LoneQp, "a client that posts now and then is told to ring only once, until its QP has been parked") {
  uint32_t psn = 100;
  const auto rings_after = [&](Time pause) {
    sim.advance(pause);
    const bool rings = qp.qp->sends().header().unwatched != 0;
    qp.post(Op::kSend, {}, {}, 0);
    REQUIRE(output() == fmt::format("04@{}", psn));
    respond(Syndrome::kAck, psn++);
    return rings;
  };
  CHECK(rings_after(50us));
  for (int i = 0; i < 5; i++) CHECK(!rings_after(50us));
  CHECK(rings_after(1ms));
  sim.advance(worker::Scheduler::kLinger + 10us);
  CHECK(!sim.scheduler().has_active());
}

TEST_CASE_METHOD(LoneQp, "a post that shows only after its client found no need to ring is not missed") {
  sim.runtime().recovery.probes = false;
  std::atomic<uint32_t>& unwatched = qp.qp->sends().header().unwatched;
  const auto post_without_ringing = [&] {
    unwatched = 0;
    qp.post(Op::kSend, {}, {}, 0);
  };
  while (unwatched == 0) sim.advance(1us);

  SECTION("the worker polls on after its notice") {
    sim.advance(worker::Scheduler::kLinger - worker::Scheduler::kAskAfter - 1us);
    post_without_ringing();
    CHECK(output() == "04@100");
  }
  SECTION("also if it was held up as it gave notice") {
    sim.frozen = 0;
    sim.advance(10ms);
    sim.frozen.reset();
    sim.advance(1us);
    post_without_ringing();
    CHECK(output() == "04@100");
  }
  SECTION("and looks once more when the QP goes cold") {
    sim.advance(1ms);
    post_without_ringing();
    CHECK(output().empty());
    sim.advance(worker::Scheduler::kColdAfter - 500us);
    CHECK(output() == "04@100");
  }
}

}  // namespace
}  // namespace roced::test
