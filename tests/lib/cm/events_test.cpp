// What event loops expect of an event channel.
#include <csignal>
#include <future>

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

// As rping does at its end. On Linux no call holds up a reader, so the event could not be taken from under it.
TEST_CASE("a reader that has polled gets its event, though another thread is destroying the id") {
  const Daemon& daemon = Daemon::with_one_worker();
  const EventChannel events;
  CmId id = with_an_event(events);
  REQUIRE(events.readable(30'000));
  fcntl(events.channel->fd, F_SETFL, O_NONBLOCK);
  const auto until_it_blocks = [](auto call) {
    std::promise<pid_t> started;
    auto thread = started.get_future();
    auto result = std::async(std::launch::async, [started = std::move(started), call]() mutable {
      started.set_value(gettid());
      return call();
    });
    const std::string is_asleep = "grep -q sleeping /proc/" + std::to_string(thread.get()) + "/status";
    CHECK(eventually([&] { return shell(is_asleep).status == 0; }));
    return result;
  };
  kill(daemon.pid(), SIGSTOP);
  const auto destroyed = until_it_blocks([&] { id.reset(); });
  rdma_cm_event* event = nullptr;
  auto read = until_it_blocks([&] { return rdma_get_cm_event(events.channel, &event); });
  kill(daemon.pid(), SIGCONT);
  REQUIRE(read.get() == 0);
  CHECK(event->event == RDMA_CM_EVENT_ADDR_RESOLVED);
  CHECK(destroyed.wait_for(std::chrono::milliseconds(30)) == std::future_status::timeout);
  rdma_ack_cm_event(event);
  destroyed.wait();
  CHECK(!events.readable());
}

}  // namespace
}  // namespace roced::test
