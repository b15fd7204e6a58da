#include <fmt/format.h>

#include "tests/sim/sim.h"

namespace roced::test {
namespace {

constexpr transport::XrcDomainId kDomain{1};
constexpr keys::PdId kOtherPd{2};

// A send QP and a receive QP, with two SRQs of different PDs. Each SRQ completes into the CQ of a QP that is not in
// use.
struct Xrc {
  explicit Xrc(uint32_t workers = 1) : sim(workers) {
    for (uint32_t worker = 0; worker < workers; worker++) sim.runtime(worker).xrc_srqs = &srqs;
    srqs.add(first_listed);
    srqs.add(second_listed);
    target.qp->xrc_domain = kDomain;
    sim.connect(sender, value(target.qp->number), settings);
    sim.connect(target, value(sender.qp->number), settings);
    first_cq.worker = second_cq.worker = target.worker;
  }

  void post(Op op, uint32_t srq, uint32_t length, const ipc::Sge& remote = {}) {
    ipc::SendWqe wqe{};
    wqe.op = op;
    wqe.flags = IBV_SEND_SIGNALED;
    wqe.address = remote.address;
    wqe.key = remote.key;
    wqe.immediate = 0x04030201;
    wqe.atomic = {1, 0};
    ipc::xrc_srq_of(wqe) = srq;
    sender.post(wqe, {region.sge(0, length)});
  }
  void arrive(Opcode opcode, uint32_t psn, uint32_t srq) {
    sim.inject(target, {.opcode = for_service(Service::kXrc, opcode), .psn = Psn(psn), .srq = srq}, pattern(256));
    sim.settle();
  }
  void check_refused() const {
    REQUIRE(target.sent.size() == 1);
    CHECK(target.sent[0].syndrome == Syndrome::kInvalidRequest);
    CHECK(target.events == std::vector<int>{IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_LAST_WQE_REACHED});
  }

  const Settings settings{.service = Service::kXrc};
  transport::XrcSrqs srqs;
  SimSrq first, second{8, kOtherPd};
  Sim sim;
  SimQp &sender = sim.add_qp(256, settings), &target = sim.add_qp(256, settings);
  SimQp &first_cq = sim.add_qp(), &second_cq = sim.add_qp();
  transport::XrcSrq first_listed{0xABCDEF, kDomain, first.queue, first_cq.qp->receive_cq, sim.engine.core};
  transport::XrcSrq second_listed{2, kDomain, second.queue, second_cq.qp->receive_cq, sim.engine.core};
  Region& region = sim.add_region(4096);
};

TEST_CASE_METHOD(Xrc, "xrc: each message goes to the SRQ that it names, and completes on that SRQ's CQ") {
  first.post({region.sge(1024, 600)});
  second.post();
  std::ranges::copy(pattern(600), region.bytes.begin());
  post(Op::kSendImmediate, 2, 0);
  post(Op::kSend, 0xABCDEF, 600);
  sim.settle();
  CHECK(sender.statuses() == Statuses{IBV_WC_SUCCESS, IBV_WC_SUCCESS});
  const auto on_first = first_cq.completions(), on_second = second_cq.completions();
  REQUIRE((on_first.size() == 1 && on_second.size() == 1));
  CHECK(on_first[0].byte_length == 600);
  CHECK(on_first[0].qpn == value(target.qp->number));
  CHECK(on_first[0].source_qpn == 0);
  CHECK(on_second[0].immediate == 0x04030201);
  CHECK_SAME(region.part(1024, 600), pattern(600));
  CHECK(target.completions().empty());
}

TEST_CASE_METHOD(Xrc, "xrc: a message cannot change its SRQ halfway") {
  first.post({region.sge(0, 1024)});
  arrive(Opcode::kSendFirst, 100, 0xABCDEF);
  arrive(Opcode::kSendLast, 101, 2);
  check_refused();
  CHECK(first_cq.statuses() == Statuses{IBV_WC_WR_FLUSH_ERR});
  CHECK(second_cq.statuses().empty());
}

TEST_CASE_METHOD(Xrc, "xrc: an SRQ that is destroyed halfway through a message takes its receive along") {
  first.post({region.sge(0, 1024)});
  arrive(Opcode::kSendFirst, 100, 0xABCDEF);
  srqs.remove(first_listed);
  const transport::XrcSrq successor{0x1ABCDEF, kDomain, first.queue, second_cq.qp->receive_cq, sim.engine.core};
  if (GENERATE(false, true)) srqs.add(successor);
  arrive(Opcode::kSendLast, 101, 0xABCDEF);
  check_refused();
  CHECK(first_cq.statuses().empty());
  CHECK(second_cq.statuses().empty());
  CHECK_SAME(region.part(256, 256), Bytes(256));
}

TEST_CASE("xrc: completions that wait for an invalidation go each to its own SRQ's CQ") {
  Xrc xrc(2);
  const uint32_t key = xrc.sim.add_key(keys::Kind::kFastRegion);
  xrc.sender.fast_register(key, 0x9000, xrc.region.sge(0, 64));
  xrc.sim.settle();
  xrc.first.post();
  xrc.second.post();
  xrc.post(Op::kSendInvalidate, 0xABCDEF, 0, {0, 0, key});
  xrc.post(Op::kSend, 2, 0);
  xrc.sim.frozen = xrc.target.worker;
  xrc.sim.settle();
  xrc.sim.frozen = xrc.sender.worker;
  xrc.sim.settle();
  CHECK((xrc.first_cq.statuses().empty() && xrc.second_cq.statuses().empty()));
  xrc.sim.frozen.reset();
  xrc.sim.settle();
  const auto on_first = xrc.first_cq.completions();
  REQUIRE(on_first.size() == 1);
  CHECK((on_first[0].flags == IBV_WC_WITH_INV && on_first[0].immediate == key));
  CHECK(xrc.second_cq.statuses() == Statuses{IBV_WC_SUCCESS});
}

TEST_CASE_METHOD(Xrc, "xrc: a send QP takes no request, and a receive QP no response or RC packet") {
  sim.inject(sender, {.opcode = for_service(Service::kXrc, Opcode::kSendOnly), .psn = Psn(100), .srq = 2});
  sim.inject(target, {.opcode = for_service(Service::kXrc, Opcode::kAcknowledge), .psn = Psn(100)});
  sim.inject(target, {.opcode = Opcode::kSendOnly, .psn = Psn(100)});
  sim.settle();
  CHECK(sim.drops(wire::Drop::kWrongTransport) == 3);
  CHECK((sender.sent.empty() && target.sent.empty()));
}

// tshark names XRC's opcodes and reads the BTH, and shows what follows as plain bytes.
TEST_CASE_METHOD(Xrc, "xrc: tshark reads in our frames what we meant") {
  if (shell("command -v tshark").status != 0) return skip("tshark is not installed");
  std::vector<Bytes> frames;
  sim.network = [&](const Sent& sent) {
    frames.push_back(sent.frame);
    return std::vector<Time>{0ns};
  };
  const auto run = [&](Op op, uint32_t length, uint32_t srq = 0xABCDEF) {
    first.post({region.sge(1024, 1024)});
    post(op, srq, length, region.sge(2048, 0));
    sim.settle();
  };
  run(Op::kSendImmediate, 4);
  run(Op::kWrite, 260);
  run(Op::kRead, 4);
  run(Op::kFetchAdd, 8);
  run(Op::kSend, 0, 7);

  const TemporaryDirectory directory;
  write_capture(directory / "ours.pcap", frames);
  const std::string tshark = "tshark -r " + directory / "ours.pcap";
  CHECK(shell(tshark + " -V 2>/dev/null | sed -n 's/.*Opcode: Extended Reliable Connection (XRC) - //p'").text ==
        "SEND Only with Immediate (165)\nAcknowledge (177)\n"
        "RDMA WRITE First (166)\nRDMA WRITE Last (168)\nAcknowledge (177)\n"
        "RDMA READ Request (172)\nRDMA READ response Only (176)\n"
        "FetchAdd (180)\nATOMIC Acknowledge (178)\n"
        "SEND Only (164)\nAcknowledge (177)\n");
  // The PSN, then at most 20 bytes from behind the BTH, without the ICRC.
  CHECK(shell(tshark + " -T fields -e infiniband.bth.psn -e udp.payload 2>/dev/null |"
                       " sed -E 's/\\t.{24}(.*).{8}$/ \\1/' | cut -c1-44")
            .text == fmt::format("100 00abcdef0102030400000000\n"
                                 "100 1f000001\n"
                                 "101 00abcdef0000000000010800{0:08x}00000104\n"
                                 "102 00abcdef00000000\n"
                                 "102 1f000002\n"
                                 "103 00abcdef0000000000010800{0:08x}00000004\n"
                                 "103 1f00000300000000\n"
                                 "104 00abcdef0000000000010800{0:08x}00000000\n"
                                 "104 1f0000040000000000000000\n"
                                 "105 00000007\n"
                                 "105 61000004\n",
                                 region.key));
}

}  // namespace
}  // namespace roced::test
