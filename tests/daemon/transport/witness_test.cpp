// Our transport against two witnesses that share no code with it: Soft-RoCE's recorded frames, and tshark.
#include "daemon/wire/parse.h"
#include "tests/sim/lone_qp.h"

namespace roced::test {
namespace {

struct Recording {
  // Frames count from 1, as in Wireshark.
  Decoded operator[](size_t number) const {
    Decoded packet;
    REQUIRE(decode_frame(frames.at(number - 1), packet) == wire::Drop::kNone);
    return packet;
  }

  void check_matches(const Sent& ours, size_t number, bool same_msn = true) const {
    INFO("frame " << number);
    const Decoded theirs = (*this)[number];
    CHECK(ours.opcode == theirs.opcode);
    CHECK(ours.psn == theirs.psn);
    CHECK(ours.syndrome == theirs.syndrome);
    const bool bit_matters = !info(theirs.opcode).is_response() && theirs.opcode != Opcode::kReadRequest;
    CHECK(ours.ack_request == (theirs.ack_request && bit_matters));
    CHECK(ours.dma_length == theirs.dma_length);
    if (same_msn) CHECK(ours.msn == theirs.msn);
    CHECK_SAME(ours.payload, theirs.payload);
  }

  std::vector<Bytes> frames = softroce_frames();
};

TEST_CASE("we answer Soft-RoCE's requests as Soft-RoCE did") {
  const Recording recorded;
  LoneQp lone({.mtu = IBV_MTU_1024, .psn = recorded[104].psn.value(), .rnr_timer = 0});
  Region& target = lone.sim.add_region(8192, kAllRights, recorded[116].address & ~0xFFFULL);
  const uint32_t window = lone.sim.add_key(keys::Kind::kWindow2);
  lone.qp.bind(window, target.sge(0, 8192));
  size_t answers = 0;
  for (size_t number = 104; number <= 127; number++) {
    Decoded packet = recorded[number];
    if (number == 108) {
      for (int i = 0; i < 8; i++) lone.qp.post_receive({lone.region.sge(0, 8192)});
    }
    if (info(packet.opcode).is_response()) {
      lone.output();
      REQUIRE(lone.last.size() == 1);
      recorded.check_matches(lone.last[0], number, packet.syndrome != Syndrome::kRemoteAccess);
      answers++;
    } else {
      packet.rkey = number >= 124 ? window : target.key;
      lone.sim.inject(lone.qp, packet, packet.payload);
    }
  }
  CHECK(answers == 10);
  CHECK_SAME(target.part(recorded[116].address - target.iova + 1024, 1024), recorded[117].payload);
}

TEST_CASE("we make Soft-RoCE's requests, and take its answers") {
  const Recording recorded;
  LoneQp lone({.mtu = IBV_MTU_1024, .psn = recorded[62].psn.value()});
  const uint32_t length = recorded[62].dma_length;
  lone.qp.post(Op::kRead, {lone.region.sge(0, length)});
  lone.output();
  recorded.check_matches(lone.last.at(0), 62);
  for (const size_t number : {63, 64, 65}) lone.sim.inject(lone.qp, recorded[number], recorded[number].payload);
  CHECK(lone.qp.statuses() == Statuses{IBV_WC_SUCCESS});

  // rping acknowledges the READ with a SEND, and writes back the text that it read.
  lone.qp.post(Op::kSend, {});
  lone.qp.post(Op::kWrite, {lone.region.sge(0, recorded[70].dma_length)});
  lone.output();
  REQUIRE(lone.last.size() == 4);
  for (size_t i = 0; i < 3; i++) recorded.check_matches(lone.last[1 + i], 70 + i);
  lone.sim.inject(lone.qp, recorded[73]);
  CHECK(lone.qp.statuses() == Statuses(2, IBV_WC_SUCCESS));
}

// From the BTH through the pad, less MigReq, which Soft-RoCE leaves clear.
Bytes transport_bytes(const Bytes& frame) {
  const bool ipv4 = wire::header_at<wire::Ethernet>(frame.data()).type == wire::kEtherTypeIpv4;
  Bytes bytes(frame.begin() + (ipv4 ? 42 : 62), frame.end() - wire::kIcrcBytes);
  bytes[offsetof(wire::Bth, flags)] &= ~wire::Bth::kMigrated;
  return bytes;
}

TEST_CASE("our UC frames are Soft-RoCE's, byte for byte, and we take its") {
  const Recording recorded;
  Sim sim;
  const Settings settings{.mtu = IBV_MTU_1024, .psn = recorded[27].psn.value(), .service = Service::kUc};
  SimQp& qp = sim.add_qp(256, settings);
  sim.connect(qp, value(recorded[27].destination), settings);
  Region& region = sim.add_region(4096);
  qp.post_receive({region.sge(0, 4096)});
  Bytes message;
  for (const size_t number : {27, 28, 29}) {
    const Decoded packet = recorded[number];
    sim.inject(qp, packet, packet.payload);
    message.insert(message.end(), packet.payload.begin(), packet.payload.end());
  }
  CHECK(qp.completions().at(0).byte_length == message.size());
  CHECK_SAME(region.part(0, message.size()), message);

  qp.post(Op::kSend, {region.sge(0, message.size())});
  sim.settle();
  REQUIRE(qp.sent.size() == 3);
  for (size_t i = 0; i < 3; i++)
    CHECK_SAME(transport_bytes(qp.sent[i].frame), transport_bytes(recorded.frames[26 + i]));
}

TEST_CASE("our UD frames are Soft-RoCE's but for the source QP, and we take its") {
  const Recording recorded;
  const size_t number = GENERATE(33, 97);
  const Decoded theirs = recorded[number];
  const auto length = static_cast<uint32_t>(theirs.payload.size());
  LoneQp lone({.psn = theirs.psn.value(), .service = Service::kUd});
  ibv_qp_attr attributes{};
  attributes.qkey = theirs.qkey;
  REQUIRE(lone.sim.modify(lone.qp, IBV_QPS_RTS, IBV_QP_QKEY, attributes) == 0);
  lone.qp.post_receive({lone.region.sge(0, 40 + length)});
  lone.sim.inject(lone.qp, theirs, theirs.payload);
  const ipc::Completion completion = lone.qp.completions().at(0);
  CHECK((completion.byte_length == 40 + length && completion.source_qpn == value(theirs.source)));
  CHECK_SAME(lone.region.part(40, length), theirs.payload);

  ipc::SendWqe wqe{};
  wqe.op = theirs.opcode == Opcode::kDatagram ? Op::kSend : Op::kSendImmediate;
  wqe.flags = theirs.solicited ? IBV_SEND_SOLICITED : 0;
  wqe.immediate = completion.immediate;
  wqe.datagram = {lone.sim.add_address(lone.qp, theirs.packet.destination_gid()), value(theirs.destination),
                  theirs.qkey};
  lone.qp.post(wqe, {lone.region.sge(40, length)});
  lone.output();
  Bytes expected = transport_bytes(recorded.frames[number - 1]);
  boost::endian::store_big_u24(&expected[sizeof(wire::Bth) + 5], value(lone.qp.qp->number));
  CHECK_SAME(transport_bytes(lone.last.at(0).frame), expected);
}

TEST_CASE("tshark reads in our UC and UD frames what we meant") {
  if (shell("command -v tshark").status != 0) return skip("tshark is not installed");
  LoneQp uc({.service = Service::kUc}), ud({.service = Service::kUd});
  uc.qp.post(Op::kSendImmediate, {uc.region.sge(0, 600)});
  uc.qp.post(Op::kWriteImmediate, {uc.region.sge(0, 301)}, {0x5000, 0, 0x1234});
  ud.send({ud.region.sge(0, 62)});
  const wire::Gid group{{0xFF, 0x0E, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
  ud.qp.post_datagram(Op::kSendImmediate, {ud.region.sge(0, 64)}, {ud.sim.add_address(ud.qp, group), 0xFFFFFF, 7});
  std::vector<Bytes> frames;
  for (LoneQp* lone : {&uc, &ud}) {
    lone->output();
    for (const Sent& sent : lone->last) frames.push_back(sent.frame);
  }

  const TemporaryDirectory directory;
  write_capture(directory / "ours.pcap", frames);
  const Output read =
      shell("tshark -r " + directory / "ours.pcap" +
            " -T fields -E occurrence=f -e ipv6.dst -e infiniband.bth.opcode -e infiniband.bth.destqp"
            " -e infiniband.bth.psn -e infiniband.bth.a -e infiniband.bth.padcnt -e infiniband.reth.dmalen"
            " -e infiniband.deth.q_key -e infiniband.deth.srcqp -e infiniband.immdt"
            " 2>/dev/null | tr -s '\\t' ' ' | sed 's/^ //; s/ $//'");
  CHECK(read.text ==
        "32 0x000800 100 0 0\n"
        "33 0x000800 101 0 0\n"
        "35 0x000800 102 0 0 01020304\n"
        "38 0x000800 103 0 0 301\n"
        "41 0x000800 104 0 3 01020304\n"
        "100 0x000800 100 0 2 0x0000000011111111 0x00000020\n"
        "ff0e::1 101 0xffffff 101 0 0 0x0000000000000007 0x00000020 01020304\n");
}

TEST_CASE("tshark reads in our frames what we meant") {
  if (shell("command -v tshark").status != 0) return skip("tshark is not installed");
  Sim sim;
  const auto pair = sim.add_pair();
  SimQp &a = pair.first, &b = pair.second;
  Region& region = sim.add_region(4096);
  const uint32_t window = sim.add_key(keys::Kind::kWindow2);
  b.bind(window, region.sge(0, 8));
  std::vector<Bytes> frames;
  sim.network = [&](const Sent& sent) {
    frames.push_back(sent.frame);
    return std::vector<Time>{0ns};
  };
  const auto run = [&](Op op, size_t length, const ipc::Sge& remote) {
    b.post_receive({region.sge(0, 1024)});
    a.post(op, {region.sge(0, length)}, remote);
    sim.settle();
  };
  run(Op::kWriteImmediate, 301, region.sge(16, 0));
  run(Op::kRead, 600, region.sge(32, 0));
  run(Op::kFetchAdd, 8, region.sge(2048, 0));
  run(Op::kSendInvalidate, 64, {0, 0, window});
  run(Op::kWrite, 64, {0, 0, window});

  const TemporaryDirectory directory;
  write_capture(directory / "ours.pcap", frames);
  const Output read =
      shell("tshark -r " + directory / "ours.pcap" +
            " -o ip.check_checksum:TRUE -T fields -E occurrence=f -e ip.checksum.status -e infiniband.bth.opcode"
            " -e infiniband.bth.psn -e infiniband.bth.padcnt -e infiniband.reth.va -e infiniband.reth.dmalen"
            " -e infiniband.immdt -e infiniband.atomiceth.swapdt -e infiniband.ieth -e infiniband.aeth.syndrome"
            " -e infiniband.aeth.msn 2>/dev/null | tr -s '\\t' ' ' | sed 's/ $//'");
  CHECK(read.text == fmt::format("1 6 100 0 0x0000000000010010 301\n"
                                 "1 9 101 3 01020304\n"
                                 "1 17 101 0 31 1\n"
                                 "1 12 102 0 0x0000000000010020 600\n"
                                 "1 13 102 0 31 2\n"
                                 "1 14 103 0\n"
                                 "1 15 104 0 31 2\n"
                                 "1 20 105 0 0x0000000000010800 1\n"
                                 "1 18 105 0 31 3\n"
                                 "1 23 106 0 {:08x}\n"
                                 "1 17 106 0 31 4\n"
                                 "1 10 107 0 0x0000000000000000 64\n"
                                 "1 17 107 0 98 4\n",
                                 window));
  CHECK(shell("tshark -r " + directory / "ours.pcap" + " -T fields -e infiniband.bth.m 2>/dev/null | sort -u").text ==
        "1\n");
}

}  // namespace
}  // namespace roced::test
