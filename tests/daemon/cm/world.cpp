#include "tests/daemon/cm/world.h"

#include <arpa/inet.h>

#include "ipc/support/error.h"

namespace roced::test {

wire::Gid ip(const std::string& text) {
  wire::Gid gid;
  const bool ipv6 = text.find(':') != std::string::npos;
  if (inet_pton(AF_INET6, (ipv6 ? text : "::ffff:" + text).c_str(), gid.bytes.data()) != 1) FAIL(text);
  return gid;
}

ipc::CmAddress address(const std::string& text, uint16_t port) { return {ip(text).bytes, port, 0, 0}; }

ipc::CmParameters parameters(uint32_t qpn, const std::string& private_data) {
  ipc::CmParameters result{qpn, 1, 1, 0, 7, 7, 0, static_cast<uint16_t>(private_data.size()), {}};
  std::ranges::copy(private_data, result.private_data.begin());
  return result;
}

std::string text_of(const ipc::CmParameters& parameters) {
  const auto* begin = parameters.private_data.begin();
  return {begin, std::find(begin, begin + parameters.private_bytes, 0)};
}

int error_of(const std::function<void()>& call) {
  try {
    call();
    return 0;
  } catch (const ipc::Error& error) {
    return error.code();
  }
}

Node::Node(World& world, int number, uint64_t seed, const cm::Limits& limits)
    : device_list{{0xFFFE000000U + number,
                   IBV_MTU_1024,
                   true,
                   7,
                   {ip("192.0.2." + std::to_string(number)), ip("2001:db8::" + std::to_string(number))}}},
      world_(world),
      limits_(limits) {
  restart(seed);
}

void Node::restart(uint64_t seed) {
  manager.emplace(*this, seed, limits_);
  manager->advance(world_.now);
  bytes_waiting = 0;
  channel = call(ipc::CmCreateChannel{}).value;
}

uint32_t Node::new_id(rdma_port_space space) {
  return call(ipc::CmCreateId{{}, channel, space, space == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC}).value;
}

uint32_t Node::listen(uint16_t port, rdma_port_space space, int backlog, const std::string& at) {
  const uint32_t id = new_id(space);
  call(ipc::CmBind{{}, id, address(at, port)});
  call(ipc::CmListen{{}, id, backlog});
  return id;
}

uint32_t Node::resolve(const std::string& destination, uint16_t port, rdma_port_space space) {
  const uint32_t id = new_id(space);
  call(ipc::CmResolveAddress{{}, id, 1000, 0, address(destination, port)});
  expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  call(ipc::CmResolveRoute{{}, id});
  expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  return id;
}

uint32_t Node::connect(const std::string& destination, uint16_t port, const ipc::CmParameters& with,
                       rdma_port_space space) {
  const uint32_t id = resolve(destination, port, space);
  call(ipc::CmConnect{{}, id, with});
  return id;
}

ipc::CmNextEvent Node::expect(rdma_cm_event_type type, int status) {
  const ipc::CmNextEvent got = next();
  INFO("waiting for event " << type << " with status " << status);
  REQUIRE(got.event.id != 0);
  REQUIRE(got.event.type == type);
  REQUIRE(got.event.status == status);
  return got;
}

std::optional<cm::PeerPath> Node::peer_path_to(const wire::Gid& destination) {
  const wire::Gid& source = device_list[0].gids[destination.is_ipv4() ? 0 : 1];
  const bool on_link = std::equal(source.bytes.begin(), source.bytes.end() - 1, destination.bytes.begin());
  return on_link || destination.is_multicast() ? std::optional(cm::PeerPath{0, source, destination}) : std::nullopt;
}

void Node::send(const cm::PeerPath& peer_path, const cm::Mad& mad) {
  world_.post({peer_path.local, peer_path.remote, mad});
}

World::World(const cm::Limits& limits, uint64_t seed) : a(*this, 1, seed, limits), b(*this, 2, ~seed, limits) {
  lose({});
}

void World::run(cm::Time duration) {
  for (const cm::Time end = now + duration; now != end;) {
    now = std::min({end, a.manager->next_deadline(), b.manager->next_deadline(),
                    flying_.empty() ? cm::kNever : flying_.begin()->first});
    for (Node* node : {&a, &b}) node->manager->advance(now);
    while (!flying_.empty() && flying_.begin()->first <= now) deliver(flying_.extract(flying_.begin()).mapped());
  }
}

void World::post(const Datagram& datagram) {
  sent.push_back(datagram);
  for (const cm::Time delay : fate(datagram)) flying_.emplace(now + delay, datagram);
}

void World::deliver(const Datagram& datagram) {
  for (Node* node : {&a, &b}) {
    if (!node->device_list[0].index_of(datagram.destination)) continue;
    node->manager->receive({0, datagram.destination, datagram.source}, datagram.mad);
  }
}

void World::lose(const std::set<cm::Kind>& kinds) {
  fate = [kinds](const Datagram& datagram) {
    return std::vector<cm::Time>(kinds.contains(datagram.message().kind) ? 0 : 1, 10us);
  };
}

size_t World::count(cm::Kind kind) const {
  return std::ranges::count_if(sent, [&](const Datagram& datagram) { return datagram.message().kind == kind; });
}

Datagram World::last(cm::Kind kind) const {
  const auto found = std::find_if(sent.rbegin(), sent.rend(),
                                  [&](const Datagram& datagram) { return datagram.message().kind == kind; });
  REQUIRE(found != sent.rend());
  return *found;
}

}  // namespace roced::test
