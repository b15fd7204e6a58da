// One rule of the protocol at a time.
#include "tests/daemon/cm/world.h"

namespace roced::test {
namespace {

using cm::Kind;

constexpr uint16_t kPort = 4420;

// `a` connects to `b`, one step at a time.
struct Handshake : World {
  using World::World;

  void request(const ipc::CmParameters& with = parameters(100)) {
    active = a.connect("192.0.2.2", kPort, with);
    run();
    passive = b.expect(RDMA_CM_EVENT_CONNECT_REQUEST).event.id;
  }
  void reply() {
    request();
    b.call(ipc::CmAccept{{}, passive, parameters(200)});
    run();
    a.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
  }
  void establish() {
    reply();
    a.call(ipc::CmEstablish{{}, active});
    run();
    b.expect(RDMA_CM_EVENT_ESTABLISHED);
  }
  // Sends the last message of this kind again, changed.
  void resend(Kind kind, const std::function<void(cm::Message&)>& change) {
    Datagram datagram = last(kind);
    cm::Message message = datagram.message();
    change(message);
    datagram.mad = cm::encode(message);
    deliver(datagram);
    run();
  }

  uint32_t listener = b.listen(kPort), active = 0, passive = 0;
};

TEST_CASE_METHOD(Handshake, "each QP attribute comes from the right message") {
  active = a.resolve("192.0.2.2", kPort);
  a.call(ipc::CmSetOption{{}, active, RDMA_OPTION_ID_TOS, 0x68});
  CHECK(a.attributes(active, IBV_QPS_INIT).qp_access_flags == 0);
  CHECK((a.call(ipc::CmQueryQp{{}, active, IBV_QPS_RTR}).mask & IBV_QP_DEST_QPN) == 0);
  a.call(ipc::CmConnect{{}, active, {100, 8, 4, 1, 5, 6, 1, 2, {'h', 'i'}}});
  run();
  const ipc::CmEvent asked = b.expect(RDMA_CM_EVENT_CONNECT_REQUEST).event;
  CHECK(asked.listener == listener);
  CHECK(text_of(asked.parameters) == "hi");
  CHECK(asked.parameters.private_bytes == 56);
  CHECK(asked.parameters.responder_resources == 4);
  CHECK(asked.parameters.initiator_depth == 8);
  b.call(ipc::CmAccept{{}, asked.id, {200, 3, 0, 0, 1, 2, 0, 2, {'h', 'o'}}});
  run();
  const ipc::CmEvent answered = a.expect(RDMA_CM_EVENT_CONNECT_RESPONSE).event;
  CHECK(text_of(answered.parameters) == "ho");
  CHECK(answered.parameters.private_bytes == 196);

  const auto summary = [](Node& node, uint32_t id) {
    const ibv_qp_attr rtr = node.attributes(id, IBV_QPS_RTR), rts = node.attributes(id, IBV_QPS_RTS);
    return std::vector<uint32_t>{rtr.dest_qp_num,
                                 rtr.max_dest_rd_atomic,
                                 rts.max_rd_atomic,
                                 rts.retry_cnt,
                                 rts.rnr_retry,
                                 rts.timeout,
                                 rtr.min_rnr_timer,
                                 rtr.ah_attr.grh.traffic_class,
                                 node.attributes(id, IBV_QPS_INIT).qp_access_flags};
  };
  constexpr uint32_t kAll = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  CHECK(summary(a, active) == std::vector<uint32_t>{200, 0, 3, 5, 2, 17, 0, 0x68, IBV_ACCESS_REMOTE_WRITE});
  CHECK(summary(b, asked.id) == std::vector<uint32_t>{100, 3, 0, 5, 6, 17, 0, 0x68, kAll});
}

TEST_CASE_METHOD(Handshake, "an unanswered REQ is sent 16 times, and ends in UNREACHABLE") {
  lose({Kind::kReq});
  a.connect("192.0.2.2", kPort, parameters(100));
  run(74s);
  CHECK(a.quiet());
  run(4s);
  a.expect(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
  CHECK(count(Kind::kReq) == 16);
}

TEST_CASE_METHOD(Handshake, "a repeated REQ gets an MRA and no event, and the MRA buys time") {
  request();
  run(5s);
  CHECK(count(Kind::kMra) == 1);
  run(65s);
  CHECK(count(Kind::kReq) == 2);
  run(100s);
  CHECK(b.quiet());
  b.call(ipc::CmAccept{{}, passive, parameters(200)});
  run();
  a.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
}

TEST_CASE_METHOD(Handshake, "a peer that only ever sends MRAs is given up, and told so") {
  request();
  run(30min);
  a.expect(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
  b.expect(RDMA_CM_EVENT_REJECTED, cm::kTimedOut);
}

TEST_CASE_METHOD(Handshake, "a lost RTU is made good by a repeated REP, by data, or by the DREQ") {
  reply();
  lose({Kind::kRtu});
  a.call(ipc::CmEstablish{{}, active});
  lose({});
  run();
  CHECK(b.quiet());
  SECTION("REP") { run(5s); }
  SECTION("data") {
    b.call(ipc::CmNotify{{}, passive});
    CHECK(error_of([&] { b.call(ipc::CmNotify{{}, passive}); }) == EISCONN);
  }
  SECTION("DREQ") { a.call(ipc::CmDisconnect{{}, active}); }
  run();
  b.expect(RDMA_CM_EVENT_ESTABLISHED);
}

TEST_CASE_METHOD(Handshake, "a disconnect before the RTU takes effect after it") {
  reply();
  b.call(ipc::CmDisconnect{{}, passive});
  a.call(ipc::CmEstablish{{}, active});
  run();
  a.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST_CASE_METHOD(Handshake, "an unanswered REP ends in UNREACHABLE") {
  request();
  lose({Kind::kRep, Kind::kReq, Kind::kRej});
  b.call(ipc::CmAccept{{}, passive, parameters(200)});
  run(80s);
  b.expect(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
  CHECK(count(Kind::kRep) == 16);
}

TEST_CASE_METHOD(Handshake, "a lost REJ is sent again, with its private data, even after the id has gone") {
  request();
  lose({Kind::kRej});
  b.call(ipc::CmReject{{}, passive, 0, parameters(0, "no")});
  b.call(ipc::CmDestroyId{{}, passive});
  lose({});
  run(5s);
  const ipc::CmEvent rejected = a.expect(RDMA_CM_EVENT_REJECTED, 28).event;
  CHECK(text_of(rejected.parameters) == "no");
  CHECK(rejected.parameters.private_bytes == 148);
  CHECK(b.quiet());
}

TEST_CASE_METHOD(Handshake, "destroying an id tells the peer what its state calls for") {
  SECTION("waiting for the REP") {
    request();
    a.call(ipc::CmDestroyId{{}, active});
    run();
    b.expect(RDMA_CM_EVENT_REJECTED, 4);
    CHECK(boost::endian::load_big_u64(last(Kind::kRej).message().info.data()) == a.device_list[0].guid);
  }
  SECTION("deciding") {
    request();
    b.call(ipc::CmDestroyId{{}, passive});
    run();
    a.expect(RDMA_CM_EVENT_REJECTED, 28);
  }
  SECTION("before the RTU") {
    reply();
    a.call(ipc::CmDestroyId{{}, active});
    run();
    b.expect(RDMA_CM_EVENT_REJECTED, 28);
  }
  SECTION("after the REP, and its first REJ is lost") {
    reply();
    lose({Kind::kRej});
    b.call(ipc::CmDestroyId{{}, passive});
    lose({});
    a.call(ipc::CmEstablish{{}, active});
    run();
    a.expect(RDMA_CM_EVENT_REJECTED, 28);
  }
  SECTION("a listener that has not read the request") {
    a.connect("192.0.2.2", kPort, parameters(100));
    run();
    b.call(ipc::CmDestroyId{{}, listener});
    run();
    a.expect(RDMA_CM_EVENT_REJECTED, 28);
    CHECK(b.bytes_waiting == 0);
    CHECK(b.manager->ids().empty());
  }
  SECTION("established, and its first DREQ is lost") {
    establish();
    lose({Kind::kDreq});
    a.manager->remove_client(a.caller.client);
    lose({});
    run(5s);
    b.expect(RDMA_CM_EVENT_DISCONNECTED);
  }
}

TEST_CASE_METHOD(Handshake, "teardown") {
  establish();
  int status = 0;
  SECTION("the DREP waits for the program") {
    a.call(ipc::CmDisconnect{{}, active});
    run(10s);
    b.expect(RDMA_CM_EVENT_DISCONNECTED);
    CHECK(a.quiet());
    b.call(ipc::CmDisconnect{{}, passive});
  }
  SECTION("DREQs cross") {
    a.call(ipc::CmDisconnect{{}, active});
    b.call(ipc::CmDisconnect{{}, passive});
    run();
    b.expect(RDMA_CM_EVENT_DISCONNECTED);
    CHECK(count(Kind::kDrep) == 2);
  }
  SECTION("the peer has forgotten the connection") {
    b.restart(9);
    a.call(ipc::CmDisconnect{{}, active});
  }
  SECTION("a DREQ that names the wrong QP is ignored, and one that is never answered times out") {
    lose({Kind::kDreq});
    a.call(ipc::CmDisconnect{{}, active});
    resend(Kind::kDreq, [](cm::Message& message) { message.qpn++; });
    CHECK(b.quiet());
    run(16 * (cm::time_of(20) + cm::time_of(17)));
    status = -ETIMEDOUT;
  }
  run();
  a.expect(RDMA_CM_EVENT_DISCONNECTED, status);
  CHECK(a.quiet());
  run(600ms);
  a.expect(RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

TEST_CASE_METHOD(Handshake, "a QP that is named again ends its old connection") {
  establish();
  SECTION("in a REQ") {
    a.restart(9);
    a.connect("192.0.2.2", kPort, parameters(100));
    run();
    a.expect(RDMA_CM_EVENT_REJECTED, 10);
    b.expect(RDMA_CM_EVENT_DISCONNECTED);
    request();
  }
  SECTION("in a REP") {
    b.restart(9);
    b.listen(kPort);
    request(parameters(101));
    b.call(ipc::CmAccept{{}, passive, parameters(200)});
    run();
    b.expect(RDMA_CM_EVENT_REJECTED, 10);
    a.expect(RDMA_CM_EVENT_REJECTED, 10);
    a.expect(RDMA_CM_EVENT_DISCONNECTED);
  }
}

TEST_CASE_METHOD(Handshake, "a request that cannot be served gets its reason") {
  using Change = std::function<void(cm::Message&)>;
  const auto [reason, change] = GENERATE(table<int, Change>({
      {8, [](cm::Message& m) { m.service++; }},
      {8, [](cm::Message& m) { m.private_data[1] = 0x50; }},
      {8,
       [](cm::Message& m) {
         cm::write_ip_header(m, {ip("127.0.0.1"), ip("127.0.0.1"), 1});
       }},
      {9, [](cm::Message& m) { m.transport = 2; }},
      {12, [](cm::Message& m) { m.remote_gid = ip("192.0.2.9"); }},
      {26, [](cm::Message& m) { m.mtu = IBV_MTU_4096; }},
      {28, [](cm::Message& m) { m.transport = cm::kTransportUc; }},
  }));
  lose({Kind::kReq});
  a.connect("192.0.2.2", kPort, parameters(100));
  resend(Kind::kReq, change);
  a.expect(RDMA_CM_EVENT_REJECTED, reason);
  CHECK(b.quiet());
}

TEST_CASE_METHOD(Handshake, "a message from another address does not touch a connection") {
  establish();
  lose({Kind::kDreq});
  a.call(ipc::CmDisconnect{{}, active});
  Datagram forged = last(Kind::kDreq);
  forged.source = ip("192.0.2.9");
  deliver(forged);
  CHECK(b.quiet());
  CHECK(b.manager->agent().counters().unexpected == 1);
}

TEST_CASE_METHOD(Handshake, "the passive side takes a request's service level, but not its hop limit") {
  lose({Kind::kReq});
  a.connect("192.0.2.2", kPort, parameters(100));
  Datagram datagram = last(Kind::kReq);
  datagram.mad[24 + 93] = 1;
  datagram.mad[24 + 94] = 3 << 4;
  deliver(datagram);
  const ibv_ah_attr path = b.attributes(b.expect(RDMA_CM_EVENT_CONNECT_REQUEST).event.id, IBV_QPS_RTR).ah_attr;
  CHECK(path.sl == 3);
  CHECK(path.grh.hop_limit == 64);
}

TEST_CASE_METHOD(Handshake, "only a peer that takes more than 16 outstanding READs hears of more") {
  using Depths = std::pair<int, int>;
  const auto said = [&](Kind kind) {
    return Depths{last(kind).message().responder_resources, last(kind).message().initiator_depth};
  };
  const auto used = [](Node& node, uint32_t id) {
    return Depths{node.attributes(id, IBV_QPS_RTR).max_dest_rd_atomic, node.attributes(id, IBV_QPS_RTS).max_rd_atomic};
  };
  const auto accept = [&](Depths asked, uint32_t most) {
    const ipc::CmEvent event = b.expect(RDMA_CM_EVENT_CONNECT_REQUEST).event;
    CHECK(Depths{event.parameters.responder_resources, event.parameters.initiator_depth} == asked);
    CHECK(event.most_reads == most);
    passive = event.id;
    b.call(ipc::CmAccept{{}, passive, {200, 100, 128, 0, 7, 7, 0, 0, {}}});
    run();
    a.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
  };
  lose({Kind::kReq});
  active = a.connect("192.0.2.2", kPort, {100, 128, 100, 0, 7, 7, 0, 0, {}});
  CHECK(said(Kind::kReq) == Depths{16, 16});
  SECTION("Roced") {
    deliver(last(Kind::kReq));
    accept({100, 128}, 128);
    CHECK(used(a, active) == Depths{128, 100});
    CHECK(used(b, passive) == Depths{100, 128});
  }
  SECTION("another stack") {
    const int offered = GENERATE(0, 1, 16, 64), most = std::max(offered, 16);
    resend(Kind::kReq, [&](cm::Message& message) {
      message.transaction = uint64_t{2} << 32 | message.local_id;
      message.responder_resources = message.initiator_depth = offered;
    });
    accept({offered, offered}, most);
    CHECK(said(Kind::kRep) == Depths{most, most});
    CHECK(used(b, passive) == Depths{most, most});
  }
}

TEST_CASE_METHOD(Handshake, "the ACK timeout in a request allows for our own delay") {
  const auto [chosen, sent_as] = GENERATE(table<uint32_t, int>({{0, 15}, {8, 15}, {14, 16}, {17, 17}, {31, 31}}));
  active = a.resolve("192.0.2.2", kPort);
  a.call(ipc::CmSetOption{{}, active, RDMA_OPTION_ID_ACK_TIMEOUT, chosen});
  a.call(ipc::CmConnect{{}, active, parameters(100)});
  run();
  passive = b.expect(RDMA_CM_EVENT_CONNECT_REQUEST).event.id;
  CHECK(b.attributes(passive, IBV_QPS_RTS).timeout == sent_as);
  b.call(ipc::CmAccept{{}, passive, parameters(200)});
  run();
  CHECK(a.attributes(active, IBV_QPS_RTS).timeout == chosen);
}

TEST_CASE_METHOD(Handshake, "a peer may use an ID again once its connection has ended") {
  SECTION("rejected") {
    request();
    b.call(ipc::CmReject{{}, passive, 0, {}});
  }
  SECTION("disconnected") {
    establish();
    a.call(ipc::CmDisconnect{{}, active});
    run();
    b.expect(RDMA_CM_EVENT_DISCONNECTED);
    b.call(ipc::CmDisconnect{{}, passive});
  }
  lose({Kind::kRej, Kind::kMra});
  resend(Kind::kReq, [](cm::Message& /*unchanged*/) {});
  CHECK(b.quiet());
  const auto renew = [](cm::Message& message) { message.psn ^= 1; };
  resend(Kind::kReq, renew);
  CHECK(b.expect(RDMA_CM_EVENT_CONNECT_REQUEST).event.id != passive);
  // The old connection's end does not make the new request look new again.
  a.restart(9);
  b.call(ipc::CmDestroyId{{}, passive});
  run(5min);
  resend(Kind::kReq, renew);
  CHECK(b.quiet());
  CHECK(last(Kind::kMra).message().remote_id == last(Kind::kReq).message().local_id);
}

TEST_CASE_METHOD(Handshake, "destroying the id of an XRC receive QP leaves its peer connected") {
  const uint32_t target = b.call(ipc::CmCreateId{{}, b.channel, RDMA_PS_IB, IBV_QPT_XRC_RECV}).value;
  b.call(ipc::CmBind{{}, target, address("::", kPort)});
  b.call(ipc::CmListen{{}, target, 0});
  active = a.call(ipc::CmCreateId{{}, a.channel, RDMA_PS_IB, IBV_QPT_XRC_SEND}).value;
  a.call(ipc::CmResolveAddress{{}, active, 1000, 0, address("192.0.2.2", kPort)});
  a.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  a.call(ipc::CmResolveRoute{{}, active});
  a.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  a.call(ipc::CmConnect{{}, active, parameters(100)});
  run();
  passive = b.expect(RDMA_CM_EVENT_CONNECT_REQUEST).event.id;
  b.call(ipc::CmAccept{{}, passive, parameters(200)});
  run();
  a.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
  a.call(ipc::CmEstablish{{}, active});
  run();
  b.expect(RDMA_CM_EVENT_ESTABLISHED);
  b.call(ipc::CmDestroyId{{}, passive});
  run(10s);
  CHECK(a.quiet());
  a.call(ipc::CmDisconnect{{}, active});
  run();
  a.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST_CASE("a request waits a moment for a listener that is likely to come") {
  World world;
  Node &client = world.a, &server = world.b;
  const rdma_port_space space = GENERATE(RDMA_PS_TCP, RDMA_PS_UDP);
  const auto expect_refusal = [&] {
    space == RDMA_PS_TCP ? client.expect(RDMA_CM_EVENT_REJECTED, 8) : client.expect(RDMA_CM_EVENT_UNREACHABLE, 1);
  };
  const uint32_t id = server.new_id(space);
  const auto bind = [&] { server.call(ipc::CmBind{{}, id, address("::", 4000)}); };
  const auto connect = [&](cm::Time wait) {
    client.connect("192.0.2.2", 4000, parameters(0x100), space);
    world.run(wait);
  };

  SECTION("the port is bound") {
    bind();
    connect(200ms);
    CHECK(client.quiet());
    server.call(ipc::CmListen{{}, id, 0});
    server.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  }
  SECTION("its listener has just been destroyed") {
    server.call(ipc::CmDestroyId{{}, server.listen(4000, RDMA_PS_TCP)});
    world.run(1500ms);
    connect(200ms);
    CHECK(client.quiet());
    server.listen(4000, space);
    server.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  }
  SECTION("but not for long") {
    bind();
    connect(260ms);
    expect_refusal();
  }
  SECTION("and not if that was a while ago") {
    server.call(ipc::CmDestroyId{{}, server.listen(4000, space)});
    world.run(5s);
    connect(1ms);
    expect_refusal();
  }
}

TEST_CASE("a full backlog drops a request, which comes again") {
  World world;
  world.b.listen(kPort, RDMA_PS_TCP, 1);
  for (const uint32_t qpn : {100, 101}) world.a.connect("192.0.2.2", kPort, parameters(qpn));
  world.run();
  CHECK(world.b.expect(RDMA_CM_EVENT_CONNECT_REQUEST).event.parameters.qpn == 100);
  CHECK((world.a.quiet() && world.b.quiet()));
  world.run(5s);
  CHECK(world.b.expect(RDMA_CM_EVENT_CONNECT_REQUEST).event.parameters.qpn == 101);
}

TEST_CASE("UD lookups") {
  World world;
  world.a.connect("2001:db8::2", kPort, parameters(0), RDMA_PS_UDP);
  world.run();
  world.a.expect(RDMA_CM_EVENT_UNREACHABLE, 1);

  world.b.listen(kPort, RDMA_PS_UDP);
  world.a.connect("2001:db8::2", kPort, parameters(0, "where?"), RDMA_PS_UDP);
  world.run(10s);
  const ipc::CmEvent asked = world.b.expect(RDMA_CM_EVENT_CONNECT_REQUEST).event;
  CHECK(text_of(asked.parameters) == "where?");
  CHECK(asked.parameters.private_bytes == 180);
  SECTION("answered, though the first answer is lost") {
    world.lose({Kind::kSidrRep});
    world.b.call(ipc::CmAccept{{}, asked.id, parameters(200, "here")});
    world.lose({});
    world.run(5s);
    const ipc::CmEvent answer = world.a.expect(RDMA_CM_EVENT_ESTABLISHED).event;
    CHECK(text_of(answer.parameters) == "here");
    CHECK(answer.parameters.private_bytes == 136);
    CHECK(answer.parameters.qpn == 200);
    CHECK(answer.qkey == RDMA_UDP_QKEY);
  }
  SECTION("refused") {
    world.b.call(ipc::CmReject{{}, asked.id, 0, {}});
    world.run();
    world.a.expect(RDMA_CM_EVENT_UNREACHABLE, 2);
  }
  CHECK(world.b.quiet());
}

}  // namespace
}  // namespace roced::test
