// The connection manager against what Linux's sent, and as tshark reads it.
#include "daemon/wire/parse.h"
#include "tests/daemon/cm/world.h"
#include "tests/support/capture.h"

namespace roced::test {
namespace {

using cm::Kind;

// Frames count from 1, as in tshark.
wire::Packet recorded_packet(size_t number) {
  static const std::vector<Bytes> frames = softroce_frames();
  wire::Packet packet;
  REQUIRE(wire::parse(frames.at(number - 1), packet) == wire::Drop::kNone);
  return packet;
}

Datagram recorded(size_t number) {
  const wire::Packet packet = recorded_packet(number);
  Datagram datagram{packet.source_gid(), packet.destination_gid(), {}};
  REQUIRE(packet.payload().size() == datagram.mad.size());
  std::ranges::copy(packet.payload(), datagram.mad.begin());
  return datagram;
}

// A recorded message, with our ID where the recorded peer had its own.
Datagram readdressed(size_t number, uint32_t our_id) {
  Datagram datagram = recorded(number);
  cm::Message message = datagram.message();
  message.remote_id = our_id;
  datagram.mad = cm::encode(message);
  return datagram;
}

TEST_CASE("every recorded CM message decodes, and encodes to the same bytes") {
  for (const size_t number : {1, 2, 57, 58, 59, 76, 77, 78, 79, 80, 93, 94, 95, 96, 99, 100, 101, 128}) {
    INFO("frame " << number);
    Datagram datagram = recorded(number);
    // Linux lets a rate that is too large for its field spill into the reserved bits before it.
    if (datagram.message().kind == Kind::kReq) datagram.mad[24 + 91] &= 0x3F;
    CHECK_SAME(cm::encode(datagram.message()), datagram.mad);
  }
}

TEST_CASE("as the passive side, we answer Linux's requests as Linux did") {
  struct Recording {
    size_t req, first_from_active, first_from_passive, dreq;
  };
  const Recording frames = GENERATE(Recording{57, 60, 62, 76}, Recording{78, 81, 83, 93});
  const cm::Message request = recorded(frames.req).message();
  World world;
  world.a.listen(request.service & 0xFFFF);
  world.deliver(recorded(frames.req));
  const ipc::CmNextEvent event = world.a.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  CHECK(event.route.remote.ip == recorded(frames.req).source.bytes);
  CHECK(event.route.local.ip == recorded(frames.req).destination.bytes);
  if (frames.req == 57) CHECK(event.route.remote.port == 0xD093);

  // Linux's passive side sent from the PSN in the REQ, and its active side from the one in the REP.
  const uint32_t id = event.event.id;
  cm::Message theirs = recorded(frames.req + 1).message();
  const ibv_qp_attr rtr = world.a.attributes(id, IBV_QPS_RTR), rts = world.a.attributes(id, IBV_QPS_RTS);
  CHECK(rts.sq_psn == recorded_packet(frames.first_from_passive).psn().value());
  CHECK(rtr.dest_qp_num == value(recorded_packet(frames.first_from_passive).destination()));
  CHECK(theirs.psn == recorded_packet(frames.first_from_active).psn().value());
  CHECK(rtr.path_mtu == IBV_MTU_1024);
  CHECK(rts.timeout == 17);

  world.a.call(ipc::CmAccept{{}, id, parameters(theirs.qpn)});
  const cm::Message ours = world.last(Kind::kRep).message();
  CHECK(rtr.rq_psn == ours.psn);
  theirs.local_id = ours.local_id;
  theirs.psn = ours.psn;
  CHECK_SAME(world.last(Kind::kRep).mad, cm::encode(theirs));

  world.deliver(readdressed(frames.req + 2, ours.local_id));
  world.a.expect(RDMA_CM_EVENT_ESTABLISHED);
  world.deliver(readdressed(frames.dreq, ours.local_id));
  world.a.expect(RDMA_CM_EVENT_DISCONNECTED);
  world.a.call(ipc::CmDisconnect{{}, id});
  cm::Message drep = recorded(frames.dreq + 1).message();
  drep.local_id = ours.local_id;
  CHECK_SAME(world.last(Kind::kDrep).mad, cm::encode(drep));
}

TEST_CASE("as the active side, we ask as Linux did, and send from the PSN that it did") {
  World world;
  world.lose({Kind::kReq, Kind::kRtu, Kind::kDreq});
  cm::Message theirs = recorded(57).message();
  const uint32_t id = world.b.new_id();
  world.b.call(ipc::CmBind{{}, id, address("192.0.2.2", 0xD093)});
  world.b.call(ipc::CmResolveAddress{{}, id, 1000, 0, address("192.0.2.1", 7174)});
  world.b.call(ipc::CmResolveRoute{{}, id});
  world.b.call(ipc::CmConnect{{}, id, parameters(theirs.qpn)});
  const cm::Message ours = world.last(Kind::kReq).message();
  for (const auto field : {&cm::Message::local_id, &cm::Message::psn, &cm::Message::flow_label}) {
    theirs.*field = ours.*field;
  }
  theirs.transaction = ours.transaction;
  theirs.rate = ours.rate;
  CHECK_SAME(world.last(Kind::kReq).mad, cm::encode(theirs));

  world.deliver(readdressed(58, ours.local_id));
  CHECK(world.b.attributes(id, IBV_QPS_RTS).sq_psn == recorded_packet(60).psn().value());
  CHECK(world.b.attributes(id, IBV_QPS_RTR).dest_qp_num == value(recorded_packet(60).destination()));
  CHECK(world.b.attributes(id, IBV_QPS_RTR).rq_psn == ours.psn);
  world.b.call(ipc::CmEstablish{{}, id});
  world.b.call(ipc::CmDisconnect{{}, id});
  for (const auto& [kind, number] : {std::pair{Kind::kRtu, 59}, {Kind::kDreq, 76}}) {
    cm::Message wanted = recorded(number).message();
    wanted.local_id = ours.local_id;
    wanted.transaction = kind == Kind::kRtu ? ours.transaction : world.last(kind).message().transaction;
    CHECK_SAME(world.last(kind).mad, cm::encode(wanted));
  }
}

TEST_CASE("a closed port and a UD lookup get the very bytes that Linux answered") {
  World world;
  world.deliver(recorded(1));
  CHECK_SAME(world.last(Kind::kRej).mad, recorded(2).mad);
  world.a.listen(7174, RDMA_PS_UDP);
  world.deliver(recorded(95));
  world.a.call(ipc::CmAccept{{}, world.a.expect(RDMA_CM_EVENT_CONNECT_REQUEST).event.id, parameters(0x1A)});
  CHECK_SAME(world.last(Kind::kSidrRep).mad, recorded(96).mad);
}

Bytes frame_of(const cm::Mad& mad) {
  return encode({{}, {}, ip("192.0.2.1"), ip("192.0.2.2")},
                {.opcode = wire::Opcode::kDatagram,
                 .destination = wire::kManagementQpn,
                 .qkey = 0x80010000,
                 .source = wire::kManagementQpn},
                mad);
}

TEST_CASE("an XRC connection goes from a send QP to a receive QP, and tshark reads its REQ and REP so") {
  World world;
  const auto new_id = [](Node& node, ibv_qp_type type) {
    return node.call(ipc::CmCreateId{{}, node.channel, RDMA_PS_IB, type}).value;
  };
  const ipc::CmAddress place{ip("192.0.2.2").bytes, 7000, 0, 0};
  const uint32_t listener = new_id(world.b, IBV_QPT_XRC_RECV), active = new_id(world.a, IBV_QPT_XRC_SEND);
  world.b.call(ipc::CmBind{{}, listener, place});
  world.b.call(ipc::CmListen{{}, listener, 0});
  world.a.call(ipc::CmResolveAddress{{}, active, 100, 0, place});
  world.a.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  world.a.call(ipc::CmResolveRoute{{}, active});
  world.a.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  world.a.call(ipc::CmConnect{{}, active, {0x44, 3, 4, 1, 5, 6, 0, 0, {}}});
  world.run();
  const uint32_t passive = world.b.expect(RDMA_CM_EVENT_CONNECT_REQUEST).event.id;
  world.b.call(ipc::CmAccept{{}, passive, {0x55, 4, 2, 1, 0, 7, 0, 0, {}}});
  world.run();
  CHECK(world.a.expect(RDMA_CM_EVENT_CONNECT_RESPONSE).event.parameters.qpn == 0x55);
  CHECK(world.a.attributes(active, IBV_QPS_RTR).dest_qp_num == 0x55);
  CHECK(world.a.attributes(active, IBV_QPS_RTS).max_rd_atomic == 4);
  CHECK(world.b.attributes(passive, IBV_QPS_RTR).dest_qp_num == 0x44);

  if (shell("command -v tshark").status != 0) return skip("tshark is not installed");
  const TemporaryDirectory directory;
  write_capture(directory / "cm.pcap", {frame_of(world.last(Kind::kReq).mad), frame_of(world.last(Kind::kRep).mad)});
  const std::string text = shell("tshark -V -O infiniband -r " + directory / "cm.pcap").text;
  size_t at = 0;
  for (const char* expected : {"Local QPN: 0x000044", "Responder Resources: 0x00", "Transport Service Type: 0x3",
                               "Extended Transport: 0x1", "ConnectReply", "Local QPN: 0x000000",
                               "Local EE Context Number: 0x000055", "Initiator Depth: 0x00", "SRQ: 0x1"}) {
    INFO(expected);
    REQUIRE((at = text.find(expected, at)) != std::string::npos);
  }
}

// The recording leaves many fields at zero, or equal to their neighbours.
TEST_CASE("tshark finds each field of ours where we meant it") {
  if (shell("command -v tshark").status != 0) return skip("tshark is not installed");
  cm::Message message{.local_id = 0x11, .remote_id = 0x22, .qkey = 0x33, .qpn = 0x44, .psn = 0x55, .reason = 28};
  message.responder_resources = 3;
  message.initiator_depth = 4;
  message.flow_control = message.srq = message.transport = message.about = 1;
  message.retry_count = 5;
  message.rnr_retry_count = 6;
  message.mtu = 2;
  message.traffic_class = 0x68;
  message.hop_limit = 9;
  message.remote_timeout = 18;
  message.local_timeout = 19;
  message.max_retries = 11;
  message.ack_timeout = 14;
  message.ack_delay = 13;
  message.info_bytes = 8;
  std::vector<Bytes> frames;
  for (const Kind kind : {Kind::kReq, Kind::kRep, Kind::kRej, Kind::kDreq}) {
    message.kind = kind;
    frames.push_back(frame_of(cm::encode(message)));
  }
  const TemporaryDirectory directory;
  write_capture(directory / "cm.pcap", frames);
  const std::string text = shell("tshark -V -O infiniband -r " + directory / "cm.pcap").text;
  size_t at = 0;
  for (const char* expected : {"ConnectRequest",
                               "Local Q_Key: 0x00000033",
                               "Local QPN: 0x000044",
                               "Responder Resources: 0x03",
                               "Initiator Depth: 0x04",
                               "Remote CM Response Timeout: 0x12",
                               "Transport Service Type: 0x1",
                               "Flow Control: 0x1",
                               "Starting PSN: 0x000055",
                               "Local CM Response Timeout: 0x13",
                               "Retry Count: 0x5",
                               "MTU: 0x2",
                               "RNR Retry Count: 0x6",
                               "Max CM Retries: 0xb",
                               "SRQ: 0x1",
                               "Primary Traffic Class: 0x68",
                               "Primary Hop Limit: 0x09",
                               "Primary Local ACK Timeout: 0x0e",
                               "ConnectReply",
                               "Responder Resources: 0x03",
                               "Initiator Depth: 0x04",
                               "Target ACK Delay: 0x0d",
                               "Flow Control: 0x1",
                               "RNR Retry Count: 0x6",
                               "SRQ: 0x1",
                               "ConnectReject",
                               "Message REJected: 0x1",
                               "Reject Info Length: 0x08",
                               "Reason: 0x001c",
                               "DisconnectRequest",
                               "0x000044"}) {
    INFO(expected);
    REQUIRE((at = text.find(expected, at)) != std::string::npos);
  }
}

}  // namespace
}  // namespace roced::test
