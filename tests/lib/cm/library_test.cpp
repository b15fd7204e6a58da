// librdmacm's calls, against a real daemon.
#include <fcntl.h>
#include <sys/time.h>

#include <csignal>
#include <cstring>
#include <future>
#include <thread>

#include "ipc/cm_messages.h"
#include "ipc/connection.h"
#include "tests/lib/cm/ends.h"

namespace roced::test {
namespace {

ibv_qp_attr query_qp(const CmId& id) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr ignored{};
  REQUIRE(ibv_query_qp(id->qp, &attributes, IBV_QP_STATE, &ignored) == 0);
  return attributes;
}

int errno_after(int status) { return status == 0 ? 0 : errno; }

// Sends a word from one id, and gives what arrives at the other.
std::string carry(const CmId& from, const CmId& to, std::string word) {
  std::string arrived(word.size(), '?');
  ibv_mr* region = rdma_reg_msgs(to.get(), arrived.data(), arrived.size());
  ibv_wc sent{}, received{};
  REQUIRE(rdma_post_recv(to.get(), nullptr, arrived.data(), arrived.size(), region) == 0);
  REQUIRE(rdma_post_send(from.get(), nullptr, word.data(), word.size(), nullptr, IBV_SEND_INLINE) == 0);
  REQUIRE(rdma_get_send_comp(from.get(), &sent) == 1);
  REQUIRE(sent.status == IBV_WC_SUCCESS);
  REQUIRE(rdma_get_recv_comp(to.get(), &received) == 1);
  rdma_dereg_mr(region);
  return arrived;
}

TEST_CASE("a connection carries private data, options and addresses, and ends in order") {
  Daemon::with_one_worker();
  const EventChannel server, client;
  const CmId listener = server.listen(), active = client.aim_at(listener);
  uint8_t tos = 0x68, timeout = 12;
  REQUIRE(rdma_set_option(active.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 1) == 0);
  REQUIRE(rdma_set_option(active.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1) == 0);
  CHECK(errno_after(rdma_set_option(active.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &tos, 1)) == EINVAL);
  CHECK(errno_after(rdma_set_option(active.get(), RDMA_OPTION_ID, 99, &tos, 1)) == ENOSYS);
  CHECK(active->route.path_rec->mtu == IBV_MTU_4096);

  const std::string question(56, 'q'), answer(196, 'a'), long_question = question + "!", long_answer = answer + "!";
  rdma_conn_param wanted = saying(long_question);
  CHECK(errno_after(rdma_connect(active.get(), &wanted)) == EINVAL);
  wanted = saying(question);
  REQUIRE(rdma_connect(active.get(), &wanted) == 0);
  const CmEvent request = server.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  const CmId passive(request.id);
  CHECK(request.listen_id == listener.get());
  CHECK(request.data == question);
  CHECK(std::string(passive->verbs->device->name) == "roced0");
  CHECK(std::string(active->verbs->device->name) == "roced1");
  CHECK(text_of(rdma_get_peer_addr(passive.get())) == text_of(rdma_get_local_addr(active.get())));
  CHECK(text_of(rdma_get_local_addr(passive.get())) == text_of(rdma_get_peer_addr(active.get())));

  add_qp(passive.get());
  wanted = saying(long_answer);
  CHECK(errno_after(rdma_accept(passive.get(), &wanted)) == EINVAL);
  wanted = saying(answer);
  REQUIRE(rdma_accept(passive.get(), &wanted) == 0);
  CHECK(client.expect(RDMA_CM_EVENT_ESTABLISHED).data == answer);
  server.expect(RDMA_CM_EVENT_ESTABLISHED);
  CHECK(query_qp(active).timeout == timeout);
  CHECK(query_qp(passive).timeout == 15);  // which allows for the active side's ACK delay
  for (const CmId* id : {&active, &passive}) CHECK(query_qp(*id).ah_attr.grh.traffic_class == tos);
  CHECK(carry(active, passive, "there") == "there");
  CHECK(carry(passive, active, "back") == "back");

  REQUIRE(rdma_disconnect(active.get()) == 0);
  server.expect(RDMA_CM_EVENT_DISCONNECTED);
  CHECK(query_qp(active).qp_state == IBV_QPS_ERR);
  CHECK(query_qp(passive).qp_state == IBV_QPS_RTS);
  REQUIRE(rdma_disconnect(passive.get()) == 0);
  client.expect(RDMA_CM_EVENT_DISCONNECTED);
  client.expect(RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

TEST_CASE("two Roced ends agree on 128 outstanding READs") {
  Daemon::with_one_worker();
  const EventChannel server, client;
  const CmId listener = server.listen(), active = client.aim_at(listener);
  REQUIRE(rdma_connect(active.get(), nullptr) == 0);
  const CmId passive(server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  add_qp(passive.get());
  REQUIRE(rdma_accept(passive.get(), nullptr) == 0);
  client.expect(RDMA_CM_EVENT_ESTABLISHED);
  for (const CmId* id : {&active, &passive}) {
    CHECK(query_qp(*id).max_rd_atomic == 128);
    CHECK(query_qp(*id).max_dest_rd_atomic == 128);
  }
}

TEST_CASE("a rejection brings its reason and private data, and fails the QP") {
  Daemon::with_one_worker();
  const EventChannel server, client;
  CmId listener = server.listen();
  const CmId active = client.aim_at(listener);
  const int reason = GENERATE(8, 28, 35);
  if (reason == 8) listener.reset();
  REQUIRE(rdma_connect(active.get(), nullptr) == 0);
  if (reason != 8) {
    const CmId passive(server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    REQUIRE((reason == 28 ? rdma_reject : rdma_reject_ece)(passive.get(), "no", 2) == 0);
  }
  CHECK(client.expect(RDMA_CM_EVENT_REJECTED, reason).data == (reason == 8 ? "" : "no"));
  CHECK(query_qp(active).qp_state == IBV_QPS_ERR);
}

TEST_CASE("a program's own QP sends before the RTU, into an id's SRQ, and rdma_notify establishes") {
  Daemon::with_one_worker();
  const EventChannel server, client;
  const CmId listener = server.listen(), active = client.aim_at(listener);
  int count = 0;
  ibv_context** devices = rdma_get_devices(&count);
  REQUIRE(count >= 2);
  CHECK(devices[1] == active->verbs);
  rdma_free_devices(devices);

  ibv_qp* own = std::exchange(active->qp, nullptr);
  rdma_conn_param wanted{nullptr, 0, 1, 1, 0, 7, 7, 0, own->qp_num};
  REQUIRE(rdma_connect(active.get(), &wanted) == 0);
  const CmId passive(server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  ibv_srq_init_attr shared{nullptr, {4, 1, 0}};
  REQUIRE(rdma_create_srq(passive.get(), nullptr, &shared) == 0);
  add_qp(passive.get());
  REQUIRE(rdma_accept(passive.get(), nullptr) == 0);
  CHECK(client.expect(RDMA_CM_EVENT_CONNECT_RESPONSE).param.conn.srq == 1);
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr attributes{};
    attributes.qp_state = state;
    int mask = 0;
    REQUIRE(rdma_init_qp_attr(active.get(), &attributes, &mask) == 0);
    REQUIRE(ibv_modify_qp(own, &attributes, mask) == 0);
  }
  active->qp = own;
  CHECK(carry(active, passive, "early") == "early");
  CHECK(!server.readable());
  REQUIRE(rdma_notify(passive.get(), IBV_EVENT_COMM_EST) == 0);
  server.expect(RDMA_CM_EVENT_ESTABLISHED);
}

TEST_CASE("synchronous endpoints connect over RC and UC, and failures are errnos") {
  Daemon::with_one_worker();
  const ibv_qp_type type = GENERATE(IBV_QPT_RC, IBV_QPT_UC);
  const auto endpoint = [&](const char* ip, int flags, CmId& out) {
    SocketAddress place(ip, 7000);
    rdma_addrinfo info{};
    info.ai_flags = flags;
    info.ai_qp_type = type;
    info.ai_port_space = RDMA_PS_IB;
    (flags == RAI_PASSIVE ? info.ai_src_addr : info.ai_dst_addr) = place.get();
    ibv_qp_init_attr wanted{nullptr, nullptr, nullptr, nullptr, {4, 4, 1, 1, 64}, type, 1};
    rdma_cm_id* id = nullptr;
    const int error = errno_after(rdma_create_ep(&id, &info, nullptr, &wanted));
    out.reset(id);
    return error;
  };
  CmId listener, active, passive;
  CHECK(endpoint("192.0.2.1", 0, active) == ENETUNREACH);
  CHECK(endpoint("192.0.2.1", RAI_PASSIVE, listener) == EADDRNOTAVAIL);
  REQUIRE(endpoint("::1", 0, active) == 0);
  CHECK(errno_after(rdma_connect(active.get(), nullptr)) == ECONNREFUSED);

  REQUIRE(endpoint("::", RAI_PASSIVE, listener) == 0);
  REQUIRE(rdma_listen(listener.get(), 1) == 0);
  REQUIRE(endpoint("::1", 0, active) == 0);
  auto connected = std::async(std::launch::async, [&] { return rdma_connect(active.get(), nullptr); });
  rdma_cm_id* request = nullptr;
  REQUIRE(rdma_get_request(listener.get(), &request) == 0);
  passive.reset(request);
  listener.reset();
  REQUIRE(rdma_accept(request, nullptr) == 0);
  REQUIRE(connected.get() == 0);
  CHECK(carry(active, passive, "word") == "word");
}

TEST_CASE("a channel is readable exactly while it has events, and they follow their id") {
  Daemon::with_one_worker();
  const EventChannel first, second;
  REQUIRE(fcntl(first.channel->fd, F_SETFL, O_NONBLOCK) == 0);
  rdma_cm_event* event = nullptr;
  CHECK(errno_after(rdma_get_cm_event(first.channel, &event)) == EAGAIN);
  CmId moved = first.new_id(), destroyed = first.new_id();
  for (const CmId* id : {&moved, &destroyed}) {
    REQUIRE(rdma_resolve_addr(id->get(), nullptr, SocketAddress(kFirstAddress, 1).get(), 1000) == 0);
  }
  REQUIRE(rdma_migrate_id(moved.get(), second.channel) == 0);
  CHECK(first.readable());
  destroyed.reset();
  CHECK(!first.readable());
  CHECK(second.expect(RDMA_CM_EVENT_ADDR_RESOLVED).id == moved.get());
  CHECK(!second.readable());

  REQUIRE(rdma_migrate_id(moved.get(), nullptr) == 0);
  REQUIRE(rdma_resolve_route(moved.get(), 1000) == 0);
  CHECK(moved->event->event == RDMA_CM_EVENT_ROUTE_RESOLVED);
}

TEST_CASE("a wait ends for a signal unless it restarts, can be cancelled, and outlasts its channel") {
  Daemon::with_one_worker();
  Child child([] {
    const auto tick = [](int flags) {
      struct sigaction action {};
      action.sa_handler = [](int /*signal*/) {};
      action.sa_flags = flags;
      sigaction(SIGUSR1, &action, nullptr);
    };
    std::atomic<int> ended = 0;
    const auto wait_on = [&](rdma_event_channel* channel) {
      return std::thread([&ended, channel] {
        rdma_cm_event* event = nullptr;
        ended = errno_after(rdma_get_cm_event(channel, &event));
      });
    };
    rdma_event_channel* channel = rdma_create_event_channel();
    tick(SA_RESTART);
    std::thread waiter = wait_on(channel);
    for (int times = 0; times < 20; times++, usleep(1000)) pthread_kill(waiter.native_handle(), SIGUSR1);
    REQUIRE(ended == 0);
    tick(0);
    REQUIRE(eventually([&] { return pthread_kill(waiter.native_handle(), SIGUSR1), ended == EINTR; }));
    waiter.join();

    ended = 0;
    waiter = wait_on(channel);
    rdma_destroy_event_channel(channel);
    usleep(20000);
    pthread_cancel(waiter.native_handle());
    waiter.join();
    return ended == 0 && EventChannel().listen() != nullptr;
  });
  CHECK(child.succeeded());
}

TEST_CASE("destroying an id waits until its events are acknowledged") {
  Daemon::with_one_worker();
  const EventChannel events;
  CmId id = events.new_id();
  REQUIRE(rdma_resolve_addr(id.get(), nullptr, SocketAddress(kFirstAddress, 1).get(), 1000) == 0);
  rdma_cm_event* event = nullptr;
  REQUIRE(rdma_get_cm_event(events.channel, &event) == 0);
  const auto destroyed = std::async(std::launch::async, [&] { id.reset(); });
  CHECK(destroyed.wait_for(std::chrono::milliseconds(30)) == std::future_status::timeout);
  rdma_ack_cm_event(event);
}

TEST_CASE("a process that is killed disconnects its peers, though a child of its lives on") {
  Daemon::with_one_worker();
  const EventChannel server;
  const CmId listener = server.listen();
  std::array<int, 2> lifeline{};
  REQUIRE(pipe(lifeline.data()) == 0);
  const ipc::Fd read_end(lifeline[0]), write_end(lifeline[1]);
  const Child child([&] {
    rdma_cm_event* event = nullptr;
    REQUIRE(errno_after(rdma_get_cm_event(server.channel, &event)) == EIO);
    const EventChannel client;
    const CmId active = client.aim_at(listener);
    REQUIRE(rdma_connect(active.get(), nullptr) == 0);
    client.expect(RDMA_CM_EVENT_ESTABLISHED);
    if (fork() != 0) return raise(SIGKILL) == 0;
    close(write_end.get());
    return read(read_end.get(), &event, 1) == 0;
  });
  const CmId passive(server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  add_qp(passive.get());
  REQUIRE(rdma_accept(passive.get(), nullptr) == 0);
  server.expect(RDMA_CM_EVENT_ESTABLISHED);
  server.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST_CASE("when the daemon dies each id gets DEVICE_REMOVAL, and a new daemon can be used") {
  {
    Daemon daemon;
    const Connected ends;
    daemon.stop(SIGKILL);
    CHECK(ends.client.expect(RDMA_CM_EVENT_DEVICE_REMOVAL).id == ends.active.get());
    rdma_cm_event* event = nullptr;
    CHECK(errno_after(rdma_get_cm_event(ends.client.channel, &event)) == EIO);
    CHECK(errno_after(rdma_disconnect(ends.active.get())) == EIO);
  }
  const Daemon daemon;
  const Connected ends;
  CHECK(carry(ends.active, ends.passive, "again") == "again");
}

TEST_CASE("a member gets a group's datagrams until it leaves, and one that only sends gets none") {
  const Daemon& daemon = Daemon::with_one_worker();
  const EventChannel events;
  SocketAddress group("239.1.2.3", 0);
  const CmId member = events.new_id(RDMA_PS_UDP), sender = events.new_id(RDMA_PS_UDP);
  std::array<char, 64> buffer{};
  CmEvent joined{};
  for (const CmId* id : {&member, &sender}) {
    REQUIRE(rdma_bind_addr(id->get(), SocketAddress(id == &member ? kFirstAddress : kSecondAddress, 0).get()) == 0);
    add_qp(id->get());
    rdma_cm_join_mc_attr_ex wanted{RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
                                   id == &member ? RDMA_MC_JOIN_FLAG_FULLMEMBER : RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
                                   group.get()};
    REQUIRE(rdma_join_multicast_ex(id->get(), &wanted, &group) == 0);
    joined = events.expect(RDMA_CM_EVENT_MULTICAST_JOIN);
    CHECK(joined.param.ud.private_data == &group);
  }
  ibv_mr* region = rdma_reg_msgs(member.get(), buffer.data(), buffer.size());
  ibv_ah* way = ibv_create_ah(sender->pd, &joined.param.ud.ah_attr);
  // Each datagram is offered to both devices.
  const auto devices_without_member = [&] {
    const uint64_t before = daemon.count("/drops/no_member"), frames = daemon.count("/workers/0/frames_received");
    REQUIRE(rdma_post_recv(member.get(), nullptr, buffer.data(), buffer.size(), region) == 0);
    std::string word = "all";
    REQUIRE(rdma_post_ud_send(sender.get(), nullptr, word.data(), word.size(), nullptr, IBV_SEND_INLINE, way,
                              joined.param.ud.qp_num) == 0);
    REQUIRE(eventually([&] { return daemon.count("/workers/0/frames_received") == frames + 2; }));
    return daemon.count("/drops/no_member") - before;
  };
  CHECK(devices_without_member() == 1);
  CHECK(std::string(&buffer[sizeof(ibv_grh)]) == "all");
  REQUIRE(rdma_leave_multicast(member.get(), group.get()) == 0);
  CHECK(devices_without_member() == 2);
  CHECK(errno_after(rdma_leave_multicast(member.get(), group.get())) == EADDRNOTAVAIL);
  ibv_destroy_ah(way);
  rdma_dereg_mr(region);
}

TEST_CASE("leaving a group, or destroying an id, takes its unread events along") {
  Daemon::with_one_worker();
  const EventChannel events;
  SocketAddress left("239.1.2.3", 0), kept("239.1.2.4", 0);
  CmId id = events.new_id(RDMA_PS_UDP);
  REQUIRE(rdma_bind_addr(id.get(), SocketAddress(kFirstAddress, 0).get()) == 0);
  REQUIRE((rdma_join_multicast(id.get(), left.get(), nullptr) == 0 && events.readable(30'000)));
  REQUIRE(rdma_leave_multicast(id.get(), left.get()) == 0);
  CHECK(!events.readable());
  for (SocketAddress* group : {&left, &kept}) REQUIRE(rdma_join_multicast(id.get(), group->get(), group) == 0);
  REQUIRE(rdma_leave_multicast(id.get(), left.get()) == 0);
  CHECK(events.expect(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud.private_data == &kept);
  std::array<int, 3> joins{};
  for (int& join : joins) REQUIRE(rdma_join_multicast(id.get(), left.get(), &join) == 0);
  REQUIRE(rdma_leave_multicast(id.get(), left.get()) == 0);
  for (const int which : {0, 1})
    CHECK(events.expect(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud.private_data == &joins[which]);
  CHECK(!events.readable());
  REQUIRE((rdma_join_multicast(id.get(), left.get(), nullptr) == 0 && events.readable(30'000)));
  id.reset();
  CHECK(!events.readable());
}

TEST_CASE("random CM requests get errors, and leave nothing") {
  const Daemon daemon;
  Random random;
  {
    ipc::Connection rude(daemon.socket());
    // Its descriptor is closed at once, so that every wake-up fails.
    const uint32_t channel = rude.call(ipc::CmCreateChannel{}).value;
    for (int id = 0; id < 8; id++) rude.call(ipc::CmCreateId{{}, channel, RDMA_PS_TCP, IBV_QPT_RC});
    size_t refused = 0;
    const auto send = [&]<class Request>(Request request) {
      random.fill({reinterpret_cast<uint8_t*>(&request), sizeof request});
      request.id = random.below(12);
      try {
        rude.call(request);
      } catch (const ipc::Error& error) {
        REQUIRE(error.code() != ipc::kDaemonGone);
        refused++;
      }
    };
    for (int round = 0; round < 200; round++) {
      std::apply([&](auto... request) { (send(request), ...); },
                 std::tuple<ipc::CmBind, ipc::CmResolveAddress, ipc::CmResolveRoute, ipc::CmConnect, ipc::CmAccept,
                            ipc::CmReject, ipc::CmQueryQp, ipc::CmSetOption, ipc::CmMigrate, ipc::CmJoin, ipc::CmLeave,
                            ipc::CmDisconnect, ipc::CmListen, ipc::CmRaise>());
    }
    CHECK(refused > 1000);
    struct Short : ipc::Request<ipc::CmConnect::kType, ipc::Done> {};
    struct Unknown : ipc::Request<ipc::cm_type(999), ipc::Done> {};
    CHECK_THROWS_WITH(rude.call(Short{}), Catch::Contains("wrong size"));
    CHECK_THROWS_WITH(rude.call(Unknown{}), Catch::Contains("does not know"));
  }
  CHECK(eventually([&] { return daemon.count("/objects/cm_ids") == 0; }));
}

}  // namespace
}  // namespace roced::test
