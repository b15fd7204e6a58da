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

}  // namespace
}  // namespace roced::test
