// What event loops expect of an event channel.
#include "tests/lib/cm/ends.h"
#include "tests/support/event_loop.h"

namespace roced::test {
namespace {

CmId with_an_event(const EventChannel& events) {
  CmId id = events.new_id();
  REQUIRE(rdma_resolve_addr(id.get(), nullptr, SocketAddress(kFirstAddress, 1).get(), 1000) == 0);
  return id;
}

TEST_CASE("an event channel is never writable") {
  Daemon::with_one_worker();
  const EventChannel events;
  CHECK(polled(events.channel->fd) == 0);
  const CmId id = with_an_event(events);
  REQUIRE(events.readable(30'000));
  CHECK(polled(events.channel->fd) == POLLIN);
  events.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  CHECK(polled(events.channel->fd) == 0);
}

TEST_CASE("each event is an edge on its channel, however many are unread") {
  Daemon::with_one_worker();
  const EventChannel events;
  const Edges direct(events.channel->fd);
  // Beside real devices, a program is given an epoll descriptor that watches the channel in this way.
  const ipc::Fd outer = ipc::make_epoll();
  epoll_event level{EPOLLIN, {}};
  REQUIRE(epoll_ctl(outer.get(), EPOLL_CTL_ADD, events.channel->fd, &level) == 0);
  const Edges nested(outer.get());
  std::vector<CmId> ids;
  for (int event = 0; event < 600; event++) {
    REQUIRE((!direct.wakes(0) && !nested.wakes(0)));
    ids.push_back(with_an_event(events));
    REQUIRE((direct.wakes() && nested.wakes()));
  }
  for (const CmId& id : ids) REQUIRE(events.expect(RDMA_CM_EVENT_ADDR_RESOLVED).id == id.get());
  CHECK(!events.readable());
}

TEST_CASE("a loop that is an event behind, and reads one for each edge, goes on hearing of requests") {
  Daemon::with_one_worker();
  const EventChannel server, client;
  const CmId listener = server.listen(), unread = with_an_event(server);
  const Edges edges(server.channel->fd);
  REQUIRE(edges.wakes());
  std::vector<CmId> ids;
  for (int round = 0; round < 3; round++) {
    REQUIRE(rdma_connect(ids.emplace_back(client.aim_at(listener)).get(), nullptr) == 0);
    REQUIRE(edges.wakes());
    const CmEvent event = server.expect(round == 0 ? RDMA_CM_EVENT_ADDR_RESOLVED : RDMA_CM_EVENT_CONNECT_REQUEST);
    if (round != 0) ids.emplace_back(event.id);
  }
}

}  // namespace
}  // namespace roced::test
