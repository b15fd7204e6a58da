// UC and UD.
#include "tests/sim/lone_qp.h"

namespace roced::test {
namespace {

using enum Opcode;
using wire::Drop;

struct UcQp : LoneQp {
  explicit UcQp(uint32_t access = ipc::kAccessRemote) : LoneQp({.access = access, .service = Service::kUc}) {}

  void check_unmoved() {
    CHECK(output().empty());
    CHECK(qp.statuses().empty());
    CHECK(qp.events.empty());
    CHECK(qp.state() == IBV_QPS_RTS);
  }
};

TEST_CASE_METHOD(UcQp, "UC: a send completes once transmitted, asks for no ACK, and is never sent again") {
  qp.post(Op::kSend, {region.sge(0, 600)});
  qp.post(Op::kWriteImmediate, {region.sge(0, 300)}, {0x5000, 0, 0x1234});
  sim.link_room = 2;
  sim.step();
  CHECK(qp.statuses().empty());
  CHECK(output() == "20@100 21@101 22@102 26@103 29@104");
  CHECK(std::ranges::none_of(last, &Sent::ack_request));
  CHECK(qp.statuses() == Statuses(2, IBV_WC_SUCCESS));
  sim.advance(1s);
  check_unmoved();
}

TEST_CASE_METHOD(UcQp, "UC: no window holds back a long message") {
  qp.post(Op::kWrite, {region.sge(0, 1 << 17)});
  sim.advance(10ms);
  CHECK(qp.sent.size() == 512);
}

TEST_CASE_METHOD(UcQp, "UC: READs, atomics and send with invalidate cannot be posted") {
  qp.post(
      GENERATE(Op::kRead, Op::kReadInvalidate, Op::kCompareSwap, Op::kFetchAdd, Op::kAtomicWrite, Op::kSendInvalidate),
      {region.sge(0, 8)}, region.sge(0, 8));
  CHECK(output().empty());
  CHECK(qp.statuses() == Statuses{IBV_WC_LOC_QP_OP_ERR});
  CHECK(qp.state() == IBV_QPS_SQE);
}

TEST_CASE_METHOD(UcQp, "UC: RC's packets, and opcodes that UC lacks, are dropped") {
  const uint32_t window = sim.add_key(keys::Kind::kWindow2);
  qp.bind(window, region.sge(0, 64));
  output();
  qp.completions();
  qp.post_receive({region.sge(0, 64)});
  arrive(kSendOnly, 100, {}, small);
  for (const Opcode opcode : {kReadRequest, kFetchAdd, kSendOnlyInvalidate}) {
    arrive_as_own(opcode, 100, {region.iova, 8, window}, small);
  }
  check_unmoved();
  CHECK(all_equal(region.bytes, 0));
  CHECK(sim.table.snapshot(window >> 8)->valid);
}

TEST_CASE_METHOD(UcQp, "UC: a First or Only packet is taken at any PSN, and abandons the message before it") {
  const uint32_t psn = GENERATE(101, 100, 7, 5000, 0xFFFFFF);
  qp.post_receive({region.sge(0, 1024)});
  qp.post_receive({region.sge(2048, 1024)});
  arrive_as_own(kSendFirst, 100, {}, pattern(256, 9));
  arrive_as_own(kSendFirst, psn, {}, full);
  arrive_as_own(kSendLast, psn + 1, {}, small);
  const ipc::Completion completion = qp.completions().at(0);
  CHECK((completion.wr_id == 0 && completion.status == IBV_WC_SUCCESS && completion.byte_length == 264));
  CHECK_SAME(region.part(0, 256), full);
  CHECK_SAME(region.part(256, 8), small);
  check_unmoved();
}

TEST_CASE_METHOD(UcQp, "UC: after a wrong PSN, or with no message open, all is dropped until a First or Only") {
  qp.post_receive({region.sge(0, 2048)});
  SECTION("no message is open") { arrive_as_own(kSendMiddle, 100, {}, full); }
  SECTION("a gap") {
    arrive_as_own(kSendFirst, 98, {}, full);
    arrive_as_own(kSendMiddle, 100, {}, full);
  }
  SECTION("a duplicate") {
    arrive_as_own(kSendFirst, 99, {}, full);
    arrive_as_own(kSendMiddle, 100, {}, full);
    arrive_as_own(kSendMiddle, 100, {}, full);
  }
  SECTION("a packet of another operation") {
    arrive_as_own(kSendFirst, 99, {}, full);
    arrive_as_own(kWriteMiddle, 100, {}, full);
  }
  arrive_as_own(kSendLast, 101, {}, small);
  CHECK(sim.drops(Drop::kOutOfSequence) == 2);
  check_unmoved();
  arrive_as_own(kSendOnly, 102, {}, small);
  CHECK(qp.completions().at(0).byte_length == 8);
}

TEST_CASE("UC: a message that cannot be taken is dropped whole, and nobody is told") {
  enum Why { kNoReceive, kNoReceiveForImmediate, kBadKey, kBadKeyWithImmediate, kTooLong, kWrongTotal, kQpDenies };
  const Why why =
      GENERATE(kNoReceive, kNoReceiveForImmediate, kBadKey, kBadKeyWithImmediate, kTooLong, kWrongTotal, kQpDenies);
  CAPTURE(why);
  UcQp uc(why == kQpDenies ? 0 : ipc::kAccessRemote);
  const auto post = [&] { uc.qp.post_receive({uc.region.sge(4096, 100)}); };
  const bool late = why == kNoReceive || why == kNoReceiveForImmediate;
  ipc::Sge range = uc.region.sge(0, why == kBadKey ? 264 : 256);
  if (why == kBadKey || why == kBadKeyWithImmediate) range.key ^= 1;
  if (why == kWrongTotal) range.length--;

  if (!late) post();
  const bool send = why == kNoReceive || why == kTooLong;
  uc.arrive_as_own(send ? kSendFirst : why == kBadKey ? kWriteFirst : kWriteOnlyImmediate, 100, range, uc.full);
  if (late) post();
  if (send || why == kBadKey) uc.arrive_as_own(send ? kSendLast : kWriteLast, 101, {}, uc.small);
  uc.check_unmoved();
  CHECK(all_equal(uc.region.bytes, 0));
  CHECK(uc.sim.drops(late ? Drop::kNoReceive : Drop::kRefusedMessage) == 1);

  uc.arrive_as_own(kSendOnly, 102, {}, uc.small);
  CHECK(uc.qp.statuses() == Statuses{IBV_WC_SUCCESS});
  CHECK_SAME(uc.region.part(4096, 8), uc.small);
}

TEST_CASE_METHOD(UcQp, "UC: what an abandoned WRITE has written stays") {
  arrive_as_own(kWriteFirst, 100, region.sge(0, 520), full);
  arrive_as_own(kWriteLast, 102, {}, small);
  check_unmoved();
  CHECK_SAME(region.part(0, 256), full);
  CHECK(all_equal(region.part(256, 512), 0));
}

TEST_CASE_METHOD(UcQp, "UC: a window is bound, used and revoked, even halfway through a WRITE") {
  const keys::Kind kind = GENERATE(keys::Kind::kWindow1, keys::Kind::kWindow2);
  const ipc::Sge range{region.iova, 264, sim.add_key(kind)};
  qp.bind(range.key, region.sge(0, 264));
  CHECK(output().empty());
  const ipc::Completion bound = qp.completions().at(0);
  CHECK((bound.status == IBV_WC_SUCCESS && bound.opcode == IBV_WC_BIND_MW));

  arrive_as_own(kWriteFirst, 100, range, full);
  CHECK_SAME(region.part(0, 256), full);
  if (kind == keys::Kind::kWindow2) qp.invalidate(range.key);
  qp.bind(range.key, region.sge(0, 264));
  output();
  CHECK(qp.statuses() == Statuses(kind == keys::Kind::kWindow2 ? 2 : 1, IBV_WC_SUCCESS));
  arrive_as_own(kWriteLast, 101, {}, small);
  CHECK(all_equal(region.part(256, 8), 0));
  check_unmoved();
}

TEST_CASE_METHOD(UcQp, "UC: a failed bind or invalidate gives SQE") {
  SECTION("a bind beyond the region") { qp.bind(sim.add_key(keys::Kind::kWindow2), region.sge(1, 1 << 17)); }
  SECTION("an invalidate of a plain region") { qp.invalidate(region.key); }
  qp.post(Op::kSend, {});
  CHECK(output().empty());
  CHECK(qp.statuses() == Statuses{IBV_WC_MW_BIND_ERR, IBV_WC_WR_FLUSH_ERR});
  CHECK(qp.state() == IBV_QPS_SQE);
}

// This is the client's own fault, and dropping would leave the bad receive at the head of the queue for ever.
TEST_CASE("UC and UD: a receive with a bad key fails, with its QP") {
  LoneQp lone({.service = GENERATE(Service::kUc, Service::kUd)});
  lone.qp.post_receive({{lone.region.iova, 64, lone.region.key ^ 1}});
  lone.qp.post_receive();
  lone.arrive_as_own(kSendOnly, 100, {}, lone.small);
  lone.check_ended("", {}, {IBV_WC_LOC_PROT_ERR, IBV_WC_WR_FLUSH_ERR});
  CHECK(all_equal(lone.region.bytes, 0));
}

struct UdQp : LoneQp {
  UdQp() : LoneQp({.service = Service::kUd}) {}
  const uint32_t address = sim.add_address(qp, qp.inbound.source);
};

TEST_CASE_METHOD(UdQp, "UD: a receive begins with the network header, and says who sent it") {
  const bool ipv6 = GENERATE(false, true), immediate = GENERATE(false, true);
  wire::Route route = qp.inbound;
  if (ipv6) route.source.bytes[0] = route.destination.bytes[0] = 0xFD;
  std::ranges::fill(region.bytes, 0xEE);
  qp.post_receive({region.sge(0, 30), region.sge(30, 18)});
  const Bytes frame = encode(route,
                             {.opcode = immediate ? kDatagramImmediate : kDatagram,
                              .destination = qp.qp->number,
                              .psn = Psn(77777),
                              .immediate = 5,
                              .qkey = kSimQkey,
                              .source = wire::Qpn{0xABCDEF}},
                             small);
  sim.inject(0, frame);
  CHECK(output().empty());
  const ipc::Completion completion = qp.completions().at(0);
  CHECK((completion.status == IBV_WC_SUCCESS && completion.opcode == IBV_WC_RECV));
  CHECK((completion.byte_length == 48 && completion.source_qpn == 0xABCDEF));
  CHECK(completion.flags == (IBV_WC_GRH | (immediate ? IBV_WC_WITH_IMM : 0)));
  if (immediate) CHECK(completion.immediate == 5);
  const size_t header = ipv6 ? 40 : 20;
  CHECK(all_equal(region.part(0, 40 - header), 0));
  CHECK_SAME(region.part(40 - header, header), std::span(frame).subspan(14, header));
  CHECK_SAME(region.part(40, 8), small);
  CHECK(region.bytes[48] == 0xEE);
}

TEST_CASE_METHOD(UdQp, "UD: a wrong Q_Key, no receive and a small buffer are silent drops that use no receive") {
  arrive(kDatagram, 1, {}, small);
  CHECK(sim.drops(Drop::kNoReceive) == 1);
  qp.post_receive({region.sge(0, 48)});
  sim.inject(qp, {.opcode = kDatagram, .qkey = kSimQkey + 1}, small);
  CHECK(sim.drops(Drop::kBadQkey) == 1);
  arrive(kDatagram, 1, {}, pattern(9));
  CHECK(sim.drops(Drop::kNoReceive) == 2);
  for (const Opcode other : {kSendOnly, Opcode{0x24}, Opcode{0x6A}}) arrive(other, 1, {}, small);
  CHECK(sim.drops(Drop::kWrongTransport) == 3);
  CHECK(output().empty());
  CHECK((qp.statuses().empty() && qp.events.empty() && all_equal(region.bytes, 0)));
  arrive(kDatagram, 1, {}, small);
  CHECK(qp.statuses() == Statuses{IBV_WC_SUCCESS});
}

TEST_CASE_METHOD(UdQp, "UD: each send is one packet, and a Q_Key with its top bit set means the QP's own") {
  qp.post_datagram(Op::kSend, {region.sge(0, 256)}, {address, 0x123456, 7});
  qp.post_datagram(Op::kSendImmediate, {}, {address, 0x654321, 0x80000007});
  CHECK(output() == "64@100 65@101");
  CHECK((last[0].qkey == 7 && last[0].destination == wire::Qpn{0x123456} && last[0].source == qp.qp->number));
  CHECK((last[1].qkey == kSimQkey && last[1].immediate == 0x04030201 && !last[1].ack_request));
  CHECK(qp.statuses() == Statuses(2, IBV_WC_SUCCESS));
}

TEST_CASE_METHOD(UdQp, "UD: sends that fail") {
  int status = IBV_WC_LOC_QP_OP_ERR;
  SECTION("any operation but SEND") {
    const Op op = GENERATE(Op::kWrite, Op::kWriteImmediate, Op::kRead, Op::kFetchAdd, Op::kCompareSwap,
                           Op::kAtomicWrite, Op::kSendInvalidate, Op::kBind);
    send({region.sge(0, 8)}, op);
  }
  SECTION("an unknown address") { qp.post_datagram(Op::kSend, {}, {address + ipc::kMaxAddresses, 1, 0}); }
  SECTION("an address of another PD") {
    qp.post_datagram(Op::kSend, {}, {sim.add_address(qp, qp.inbound.source, keys::PdId{2}), 1, 0});
  }
  SECTION("more than the MTU") {
    send({region.sge(0, 257)});
    status = IBV_WC_LOC_LEN_ERR;
  }
  CHECK(output().empty());
  CHECK(qp.statuses() == Statuses{status});
  CHECK(qp.state() == IBV_QPS_SQE);
}

TEST_CASE("UD: a multicast reaches the wire, and each member once, on whichever worker") {
  const wire::Gid group = GENERATE(wire::Gid::from_ipv4({239, 0, 0, 1}), wire::Gid{{0xFF, 0x0E, 1}});
  Sim sim(3);
  Region& region = sim.add_region(64);
  std::vector<SimQp*> qps;
  for (int i = 0; i < 6; i++) {
    SimQp& qp = *qps.emplace_back(&sim.add_lone_qp({.service = Service::kUd}));
    for (int receives = 0; receives < 3; receives++) qp.post_receive({region.sge(0, 64)});
    if (i != 4) sim.scheduler(qp.worker).qps().join(*qp.qp, i == 5 ? wire::Gid::from_ipv4({239, 0, 0, 2}) : group);
  }
  const auto completions_after_a_send = [&] {
    qps[0]->post_datagram(Op::kSend, {}, {sim.add_address(*qps[0], group), 0xFFFFFF, kSimQkey});
    sim.settle();
    std::vector<size_t> counts(qps.size());
    std::ranges::transform(qps, counts.begin(), [](SimQp* qp) { return qp->completions().size(); });
    return counts;
  };
  CHECK(completions_after_a_send() == std::vector<size_t>{2, 1, 1, 1, 0, 0});
  CHECK((qps[0]->sent.size() == 1 && qps[0]->sent[0].destination == wire::kMulticastQpn));
  sim.scheduler(qps[1]->worker).qps().leave(*qps[1]->qp, group);
  sim.scheduler(qps[3]->worker).qps().leave(*qps[3]->qp, group);
  CHECK(completions_after_a_send() == std::vector<size_t>{2, 0, 1, 0, 0, 0});
}

}  // namespace
}  // namespace roced::test
