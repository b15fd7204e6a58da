#pragma once

#include <set>

#include "daemon/cm/host.h"
#include "daemon/cm/ports.h"
#include "daemon/state/image.h"
#include "ipc/cm_messages.h"

namespace roced::cm {

struct Endpoint {
  wire::Gid ip{};
  uint16_t port = 0;
};

enum class Stage : uint8_t { kIdle, kBound, kListening, kResolving, kAddressResolved, kRouteResolved, kConnecting };

// The daemon's half of an rdma_cm_id.
struct Id {
  uint32_t handle;
  int client;
  uint32_t channel;
  uint16_t port_space;
  ibv_qp_type type;
  Stage stage = Stage::kIdle;
  uint32_t unread = 0;  // events

  bool holds_port = false, bound_to_device = false;
  wire::Gid bound{};  // what was asked for, which may be a wildcard
  Endpoint local{}, remote{};
  std::optional<PeerPath> peer_path{};  // with only its own end, if the id is merely bound to a device
  bool address_lost = false;
  Time resolve_by{};
  uint8_t mtu = 0;
  uint32_t connection = 0;  // its local ID, from kConnecting on

  bool reuse_address = false;
  std::optional<bool> one_family{};
  uint8_t traffic_class = 0;
  std::optional<uint8_t> ack_timeout{};

  uint32_t backlog = 0;
  std::set<uint32_t> unclaimed{};  // the ids of requests whose events have not been read
  uint32_t listener = 0;           // while this is one of those

  void carry(state::Image& image) {
    image.carry(handle, client, channel, port_space, type, stage, unread, holds_port, bound_to_device, bound, local,
                remote, peer_path, address_lost, resolve_by, mtu, connection, reuse_address, one_family, traffic_class,
                ack_timeout, backlog, unclaimed, listener);
  }
};

inline Ports::Binding binding_of(const Id& id, bool listening = false) {
  return {id.handle,        id.bound, id.bound_to_device, id.one_family.value_or(id.bound.is_ipv4()),
          id.reuse_address, listening};
}

}  // namespace roced::cm
