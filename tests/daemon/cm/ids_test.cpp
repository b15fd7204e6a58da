// Addresses, ports, channels and limits.
#include "tests/daemon/cm/world.h"

namespace roced::test {
namespace {

int bind_error(Node& node, const std::string& at, uint16_t port, std::optional<uint32_t> option = std::nullopt) {
  const uint32_t id = node.new_id();
  if (option) node.call(ipc::CmSetOption{{}, id, *option, 1});
  return error_of([&] { node.call(ipc::CmBind{{}, id, address(at, port)}); });
}

TEST_CASE_METHOD(World, "who may have a port") {
  const auto [first, second, error] = GENERATE(table<std::string, std::string, int>({
      {"192.0.2.1", "192.0.2.1", EADDRINUSE},
      {"0.0.0.0", "192.0.2.1", EADDRNOTAVAIL},
      {"192.0.2.1", "127.0.0.1", EADDRNOTAVAIL},
      {"0.0.0.0", "2001:db8::1", EADDRNOTAVAIL},
      {"192.0.2.1", "2001:db8::1", 0},
      {"192.0.2.1", "192.0.2.2", ipc::kForeignAddress},
  }));
  REQUIRE(bind_error(a, first, 5000) == 0);
  CHECK(bind_error(a, second, 5000) == error);
}

TEST_CASE_METHOD(World, "options and privilege decide on ports too") {
  CHECK(bind_error(a, "::", 5000, RDMA_OPTION_ID_AFONLY) == 0);
  CHECK(bind_error(a, "0.0.0.0", 5000, RDMA_OPTION_ID_REUSEADDR) == 0);
  const uint32_t sharer = a.new_id();
  a.call(ipc::CmSetOption{{}, sharer, RDMA_OPTION_ID_REUSEADDR, 1});
  a.call(ipc::CmBind{{}, sharer, address("192.0.2.1", 5000)});
  CHECK(error_of([&] { a.call(ipc::CmListen{{}, sharer, 1}); }) == EADDRNOTAVAIL);
  a.listen(5000, RDMA_PS_UDP);
  CHECK(bind_error(a, "0.0.0.0", 1023) == EACCES);
  a.caller.privileged = true;
  CHECK(bind_error(a, "0.0.0.0", 1023) == 0);
}

TEST_CASE_METHOD(World, "an id that sets REUSEADDR after resolving lets another have its port") {
  const uint32_t id = a.resolve("192.0.2.2", 5000);
  const uint16_t port = a.manager->ids().at(id).local.port;
  CHECK(bind_error(a, "192.0.2.1", port, RDMA_OPTION_ID_REUSEADDR) != 0);
  a.call(ipc::CmSetOption{{}, id, RDMA_OPTION_ID_REUSEADDR, 1});
  CHECK(bind_error(a, "192.0.2.1", port, RDMA_OPTION_ID_REUSEADDR) == 0);
}

TEST_CASE_METHOD(World, "a listener on a device can be disconnected, and listens on") {
  const uint32_t listener = b.listen(5000, RDMA_PS_TCP, 0, "192.0.2.2");
  CHECK(b.call(ipc::CmDisconnect{{}, listener}).event_follows == 0);
  a.connect("192.0.2.2", 5000, parameters(100));
  run();
  b.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
}

TEST_CASE_METHOD(World, "rejecting its own request withdraws it") {
  b.listen(5000);
  a.call(ipc::CmReject{{}, a.connect("192.0.2.2", 5000, parameters(100)), 0, {}});
  run(100s);
  b.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  b.expect(RDMA_CM_EVENT_REJECTED, 4);
  CHECK((a.quiet() && b.quiet()));
}

TEST_CASE_METHOD(World, "which requests a listener gets") {
  const auto [at, local, destination, heard] = GENERATE(table<std::string, bool, std::string, bool>({
      {"::", false, "192.0.2.2", true},
      {"0.0.0.0", false, "2001:db8::2", false},
      {"0.0.0.0", true, "127.0.0.1", true},
      {"127.0.0.1", true, "127.0.0.1", true},
      {"127.0.0.1", true, "0.0.0.0", true},
      {"::1", true, "::1", true},
      {"127.0.0.1", false, "192.0.2.2", false},
      {"192.0.2.2", true, "127.0.0.1", false},
  }));
  b.listen(5000, RDMA_PS_TCP, 0, at);
  Node& from = local ? b : a;
  from.connect(destination, 5000, parameters(100));
  run();
  if (heard) {
    const ipc::CmRoute route = b.expect(RDMA_CM_EVENT_CONNECT_REQUEST).route;
    CHECK(route.local.ip == ip(destination == "0.0.0.0" ? "127.0.0.1" : destination).bytes);
    CHECK((route.local_gid == route.remote_gid) == local);
  } else {
    from.expect(RDMA_CM_EVENT_REJECTED, 8);
  }
}

TEST_CASE_METHOD(World, "resolving waits for the next hop, fails with the reason, and can be tried again") {
  const uint32_t id = a.new_id();
  const auto resolve = [&](const char* destination, uint32_t probe = 0) {
    a.call(ipc::CmResolveAddress{{}, id, 500, probe, address(destination, 1)});
  };
  CHECK(error_of([&] { resolve("198.51.100.1", 1); }) == ENETUNREACH);
  resolve("198.51.100.1");
  a.expect(RDMA_CM_EVENT_ADDR_ERROR, -ENETUNREACH);
  a.reachability = EINPROGRESS;
  resolve("192.0.2.2");
  run(490ms);
  CHECK(a.quiet());
  run(20ms);
  a.expect(RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT);
  resolve("192.0.2.2");
  a.reachability = 0;
  run(5ms);
  CHECK(a.expect(RDMA_CM_EVENT_ADDR_RESOLVED).route.local.ip == ip("192.0.2.1").bytes);

  a.device_list[0].gids[0] = {};
  for (int times = 0; times < 2; times++) a.manager->devices_changed();
  a.expect(RDMA_CM_EVENT_ADDR_CHANGE);
  CHECK(a.quiet());
}

TEST_CASE_METHOD(World, "a link-local address is reached through the interface that it names") {
  a.device_list[0].gids.push_back(ip("fe80::1"));
  for (const uint32_t scope : {7, 8}) {
    a.call(ipc::CmResolveAddress{{}, a.new_id(), 500, 0, {ip("fe80::2").bytes, 1, 0, scope}});
  }
  const ipc::CmRoute route = a.expect(RDMA_CM_EVENT_ADDR_RESOLVED).route;
  CHECK(route.gid_index == 2);
  CHECK(route.local.scope == 7);
  a.expect(RDMA_CM_EVENT_ADDR_ERROR, -ENETUNREACH);
}

TEST_CASE_METHOD(World, "a listener takes its unread requests with it to another channel") {
  const uint32_t listener = b.listen(5000), old_channel = b.channel;
  a.call(ipc::CmDestroyId{{}, a.connect("192.0.2.2", 5000, parameters(100))});
  run();
  b.channel = b.call(ipc::CmCreateChannel{}).value;
  CHECK(b.call(ipc::CmMigrate{{}, listener, b.channel}).emptied == 1);
  b.call(ipc::CmDestroyChannel{{}, old_channel});
  const uint32_t id = b.expect(RDMA_CM_EVENT_CONNECT_REQUEST).event.id;
  CHECK(b.expect(RDMA_CM_EVENT_REJECTED, 4).event.id == id);
  CHECK(b.bytes_waiting == 0);
}

TEST_CASE_METHOD(World, "a client cannot use another's id, channel or connected QP number") {
  const uint32_t id = a.connect("192.0.2.2", 5000, parameters(100)), channel = a.channel;
  a.caller = {2, 1000};
  a.channel = a.call(ipc::CmCreateChannel{}).value;
  const uint32_t own = a.resolve("192.0.2.2", 5000);
  CHECK(error_of([&] { a.call(ipc::CmDestroyId{{}, id}); }) == EINVAL);
  CHECK(error_of([&] { a.call(ipc::CmMigrate{{}, id, a.channel}); }) == EINVAL);
  CHECK(error_of([&] { a.call(ipc::CmMigrate{{}, own, channel}); }) == EINVAL);
  CHECK(error_of([&] { a.call(ipc::CmGetEvent{{}, channel}); }) == EINVAL);
  CHECK(error_of([&] { a.call(ipc::CmDestroyChannel{{}, channel}); }) == EINVAL);
  CHECK(error_of([&] { a.call(ipc::CmConnect{{}, own, parameters(100)}); }) == EPERM);
}

TEST_CASE("limits hold against clients and against peers") {
  World world({.ids = {3, 6}, .channels = {2, 4}, .unread_events = {2, 9}, .lingering = 4});
  Node &a = world.a, &b = world.b;
  a.call(ipc::CmCreateChannel{});
  CHECK(error_of([&] { a.call(ipc::CmCreateChannel{}); }) == ENOMEM);

  const uint32_t id = a.new_id();
  const auto fail_to_resolve = [&] { a.call(ipc::CmResolveAddress{{}, id, 0, 0, address("198.51.100.1", 1)}); };
  for (const int error : {0, 0, ENOMEM}) CHECK(error_of(fail_to_resolve) == error);
  CHECK(error_of([&] { a.call(ipc::CmRaise{{}, id, ipc::kUserEvent, 0, {}}); }) == ENOMEM);
  CHECK(error_of([&] { a.call(ipc::CmRaise{{}, id, RDMA_CM_EVENT_CONNECT_REQUEST, 0, {}}); }) == EINVAL);
  a.call(ipc::CmDestroyId{{}, id});

  b.listen(5000);
  for (uint32_t round = 0; round < 10; round++) {
    a.call(ipc::CmDestroyId{{}, a.connect("192.0.2.2", 5000, parameters(round))});
    world.run();
    b.call(ipc::CmDestroyId{{}, b.expect(RDMA_CM_EVENT_CONNECT_REQUEST).event.id});
  }
  CHECK(b.manager->agent().connections().size() == 2);

  for (const uint32_t qpn : {100, 101, 102}) a.connect("192.0.2.2", 5000, parameters(qpn));
  world.run();
  a.expect(RDMA_CM_EVENT_REJECTED, 3);
  CHECK(error_of([&] { a.new_id(); }) == ENOMEM);
  a.caller = {2, 0, true};
  a.channel = a.call(ipc::CmCreateChannel{}).value;
  a.new_id();
  a.caller.client++;
  a.channel = a.call(ipc::CmCreateChannel{}).value;
  for (const int error : {0, 0, ENOMEM}) CHECK(error_of([&] { a.new_id(); }) == error);
}

TEST_CASE("however many processes a user has, it leaves ids, channels and events for the next") {
  const cm::Limits::Each small{20, 82}, large{1000, 1000};
  const int kind = GENERATE(0, 1, 2);
  World world({kind == 0 ? small : large, kind == 1 ? small : large, kind == 2 ? small : large});
  Node& a = world.a;
  const auto take_all_as = [&](uint32_t user) {
    int total = 0;
    for (int before = -1; std::exchange(before, total) != total;) {
      a.caller = {a.caller.client + 1, user};
      CHECK(error_of([&] {
              for (uint32_t id = 0;; total++) {
                if (kind == 1 || id == 0) a.channel = a.call(ipc::CmCreateChannel{}).value;
                if (kind == 0 || id == 0) id = a.new_id();
                if (kind == 2) a.call(ipc::CmRaise{{}, id, ipc::kUserEvent, 0, {}});
              }
            }) == ENOMEM);
    }
    return total;
  };
  for (const auto& [user, share] : {std::pair{1, 54}, {2, 18}, {3, 6}}) CHECK(take_all_as(user) == share);
}

}  // namespace
}  // namespace roced::test
