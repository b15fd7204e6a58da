// A thin layer over librdmacm.
#pragma once

#include <rdma/rdma_verbs.h>

#include <memory>

#include "tests/support/daemon.h"

namespace roced::test {

constexpr const char *kFirstAddress = "127.47.91.1", *kSecondAddress = "127.47.91.2";

struct SocketAddress {
  SocketAddress(const std::string& ip, uint16_t port);
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  sockaddr_storage storage{};
};
std::string text_of(const sockaddr* address);

struct DestroyId {
  void operator()(rdma_cm_id* id) const { rdma_destroy_ep(id); }
};
using CmId = std::unique_ptr<rdma_cm_id, DestroyId>;

// An event that has been acknowledged.
struct CmEvent : rdma_cm_event {
  std::string data;
};

class EventChannel {
 public:
  EventChannel();
  EventChannel(const EventChannel&) = delete;
  EventChannel& operator=(const EventChannel&) = delete;
  ~EventChannel() { rdma_destroy_event_channel(channel); }

  CmId new_id(rdma_port_space space = RDMA_PS_TCP) const;
  // On a port of the daemon's choosing.
  CmId listen(const std::string& ip = "0.0.0.0") const;
  // With its route resolved and a QP, from the second device. The channel must be empty.
  CmId aim_at(const CmId& listener) const;

  bool readable(int wait_ms = 0) const;
  CmEvent next() const;
  // Passes over TIMEWAIT_EXIT, which comes when it will, unless that is what is expected.
  CmEvent expect(rdma_cm_event_type type, int status = 0) const;

  rdma_event_channel* const channel;
};

uint16_t port_of(const CmId& id);
void add_qp(rdma_cm_id* id, ibv_cq* cq = nullptr);
rdma_conn_param saying(const std::string& private_data);

// A listener, a client, and the connection between them.
struct Connected {
  Connected();

  EventChannel server, client;
  CmId listener = server.listen(), active = client.aim_at(listener), passive;
};

}  // namespace roced::test
