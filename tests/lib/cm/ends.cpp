#include "tests/lib/cm/ends.h"

#include <netdb.h>
#include <poll.h>

#include <cstring>

namespace roced::test {

SocketAddress::SocketAddress(const std::string& ip, uint16_t port) {
  addrinfo hints{}, *found = nullptr;
  hints.ai_flags = AI_NUMERICHOST;
  REQUIRE(getaddrinfo(ip.c_str(), std::to_string(port).c_str(), &hints, &found) == 0);
  std::memcpy(&storage, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
}

std::string text_of(const sockaddr* address) {
  std::array<char, 64> host{}, port{};
  REQUIRE(getnameinfo(address, sizeof(sockaddr_storage), host.data(), host.size(), port.data(), port.size(),
                      NI_NUMERICHOST | NI_NUMERICSERV) == 0);
  return std::string(host.data()) + " " + port.data();
}

EventChannel::EventChannel() : channel(rdma_create_event_channel()) { REQUIRE(channel != nullptr); }

CmId EventChannel::new_id(rdma_port_space space) const {
  rdma_cm_id* id = nullptr;
  REQUIRE(rdma_create_id(channel, &id, nullptr, space) == 0);
  return CmId(id);
}

CmId EventChannel::listen(const std::string& ip) const {
  CmId id = new_id();
  REQUIRE(rdma_bind_addr(id.get(), SocketAddress(ip, 0).get()) == 0);
  REQUIRE(rdma_listen(id.get(), 0) == 0);
  return id;
}

CmId EventChannel::aim_at(const CmId& listener) const {
  CmId id = new_id();
  REQUIRE(rdma_resolve_addr(id.get(), SocketAddress(kSecondAddress, 0).get(),
                            SocketAddress(kFirstAddress, port_of(listener)).get(), 1000) == 0);
  expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  REQUIRE(rdma_resolve_route(id.get(), 1000) == 0);
  expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  add_qp(id.get());
  return id;
}

bool EventChannel::readable(int wait_ms) const {
  pollfd watch{channel->fd, POLLIN, 0};
  return poll(&watch, 1, wait_ms) == 1;
}

CmEvent EventChannel::next() const {
  rdma_cm_event* event = nullptr;
  REQUIRE(readable(30000));
  REQUIRE(rdma_get_cm_event(channel, &event) == 0);
  CmEvent copy{*event, {}};
  if (const rdma_conn_param& said = event->param.conn; said.private_data_len != 0) {
    const auto* text = static_cast<const char*>(said.private_data);
    copy.data.assign(text, strnlen(text, said.private_data_len));
  }
  REQUIRE(rdma_ack_cm_event(event) == 0);
  return copy;
}

CmEvent EventChannel::expect(rdma_cm_event_type type, int status) const {
  CmEvent event = next();
  while (event.event != type && event.event == RDMA_CM_EVENT_TIMEWAIT_EXIT) event = next();
  REQUIRE(std::string(rdma_event_str(event.event)) == rdma_event_str(type));
  REQUIRE(event.status == status);
  return event;
}

uint16_t port_of(const CmId& id) { return ntohs(rdma_get_src_port(id.get())); }

void add_qp(rdma_cm_id* id, ibv_cq* cq) {
  ibv_qp_init_attr wanted{nullptr, cq, cq, nullptr, {4, 4, 1, 1, 64}, id->qp_type, 1};
  REQUIRE(rdma_create_qp(id, nullptr, &wanted) == 0);
}

rdma_conn_param saying(const std::string& private_data) {
  return {private_data.data(), static_cast<uint8_t>(private_data.size()), 1, 1, 0, 7, 7, 0, 0};
}

Connected::Connected() {
  REQUIRE(rdma_connect(active.get(), nullptr) == 0);
  passive.reset(server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  add_qp(passive.get());
  REQUIRE(rdma_accept(passive.get(), nullptr) == 0);
  client.expect(RDMA_CM_EVENT_ESTABLISHED);
  server.expect(RDMA_CM_EVENT_ESTABLISHED);
}

}  // namespace roced::test
