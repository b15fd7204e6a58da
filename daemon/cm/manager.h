// RDMA CM: clients' ids and event channels, addresses and ports, on top of the agent. manager.cpp has lifetimes and
// events, manager_addresses.cpp everything before a connection, and manager_connections.cpp the rest.
#pragma once

#include <deque>
#include <functional>

#include "daemon/cm/agent.h"
#include "daemon/cm/early_requests.h"
#include "daemon/cm/id.h"
#include "daemon/cm/ports.h"

namespace roced::cm {

struct Limits {
  struct Each {
    size_t client, daemon;
  };
  Each ids{16384, 65536}, channels{16384, 65536};
  // Past this, calls that would raise another are refused. The few that an id's peer can raise are never lost.
  Each unread_events{65536, 262144};
  size_t backlog = 1024, lingering = 32768;
};

// Who is asking.
struct Caller {
  int client;
  uint32_t user = 0;
  bool privileged = false;  // may bind ports below 1024, and take more than a user's share of the daemon's limits
};

// Every `serve` throws ipc::Error if it refuses. Call `advance` before anything else that happens at a new time.
class Manager : private Owners {
 public:
  Manager(Host& host, uint64_t seed, const Limits& limits = {});
  virtual ~Manager() = default;

  void advance(Time now);
  Time next_deadline() const;
  void receive(const PeerPath& back, const Mad& mad);
  void devices_changed();
  // Destroys all that a client has, which tells its peers. Gives the channels that went.
  std::vector<uint32_t> remove_client(int client);

  ipc::Handle serve(const Caller& caller, const ipc::CmCreateChannel& request);
  ipc::Done serve(const Caller& caller, const ipc::CmDestroyChannel& request);
  ipc::CmNextEvent serve(const Caller& caller, const ipc::CmGetEvent& request);
  ipc::Handle serve(const Caller& caller, const ipc::CmCreateId& request);
  ipc::CmNextEvent serve(const Caller& caller, const ipc::CmDestroyId& request);
  ipc::CmEmptied serve(const Caller& caller, const ipc::CmMigrate& request);
  ipc::Done serve(const Caller& caller, const ipc::CmSetOption& request);
  ipc::Done serve(const Caller& caller, const ipc::CmRaise& request);
  ipc::CmRoute serve(const Caller& caller, const ipc::CmBind& request);
  ipc::CmRoute serve(const Caller& caller, const ipc::CmListen& request);
  ipc::CmRoute serve(const Caller& caller, const ipc::CmResolveAddress& request);
  ipc::Done serve(const Caller& caller, const ipc::CmResolveRoute& request);
  ipc::Done serve(const Caller& caller, const ipc::CmJoin& request);
  ipc::CmEmptied serve(const Caller& caller, const ipc::CmLeave& request);
  ipc::CmQpAttributes serve(const Caller& caller, const ipc::CmQueryQp& request);
  ipc::Done serve(const Caller& caller, const ipc::CmConnect& request);
  ipc::Done serve(const Caller& caller, const ipc::CmAccept& request);
  ipc::Done serve(const Caller& caller, const ipc::CmReject& request);
  ipc::Done serve(const Caller& caller, const ipc::CmEstablish& request);
  ipc::Done serve(const Caller& caller, const ipc::CmNotify& request);
  ipc::CmDisconnecting serve(const Caller& caller, const ipc::CmDisconnect& request);

  const std::unordered_map<uint32_t, Id>& ids() const { return ids_; }
  size_t ids_of(int client) const { return clients_.contains(client) ? clients_.at(client).ids : 0; }
  const Agent& agent() const { return agent_; }
  std::vector<int> clients() const;
  bool has_client(int client) const { return clients_.contains(client); }

  // `renumbered` gives each client's number in this daemon.
  void carry(state::Image& image, const std::function<int(int)>& renumbered);

 private:
  struct Channel {
    int client;
    std::set<uint32_t> ids{};
    std::deque<ipc::CmEvent> events{};
    bool woken = false;

    void carry(state::Image& image) { image.carry(client, ids, events, woken); }
  };
  struct Client {
    uint32_t user;
    bool privileged;
    std::set<uint32_t> channels{};
    size_t ids = 0, unread = 0;

    void carry(state::Image& image) { image.carry(user, privileged, channels, ids, unread); }
  };
  // Something that clients hold.
  struct Resource {
    const char* name;
    Limits::Each limit;
    size_t held_by_all;
    size_t (*held_by)(const Client&);
  };

  Resource ids_resource() const;
  // Why the client may not have one more. Empty if it may.
  std::string no_room_for(const Client& client, const Resource& resource) const;
  void require_room(const Client& client, const Resource& resource) const;

  Id& id_of(const Caller& caller, uint32_t handle);
  Channel& channel_of(const Caller& caller, uint32_t handle);
  uint32_t new_handle();
  Id& add_id(int client, uint32_t channel, uint16_t port_space, ibv_qp_type type);
  void destroy(Id& id);
  void destroy_channel(uint32_t handle);
  void require_room_for_event(const Id& id) const;
  void raise(Id& id, ipc::CmEvent event);
  void raise(Id& id, rdma_cm_event_type type, int status = 0);
  void count_as_read(const ipc::CmEvent& event);
  // Removes the unread events of an id and of its unclaimed requests.
  std::vector<ipc::CmEvent> take_events(const Id& id);
  static ipc::CmEmptied settle(Channel& channel);

  std::optional<uint32_t> device_with(const wire::Gid& ip, uint32_t scope) const;
  void bind(Id& id, const wire::Gid& ip, uint16_t port, uint32_t scope);
  std::optional<PeerPath> choose_way(const Id& id, const wire::Gid& destination, uint32_t scope);
  // Returns false while the answer is not known yet.
  bool try_resolving(Id& id);
  ipc::CmRoute route_of(const Id& id) const;

  Connection& connection_of(const Id& id);
  void require_unclaimed_qp(const Id& id, uint32_t qpn) const;
  bool is_early(const Message& request) const;
  Admission admit(const Connection& connection, const Message& request) override;
  void report(const Connection& connection, rdma_cm_event_type type, int status, const Message* cause) override;

  Host& host_;
  const Limits limits_;
  Agent agent_;
  Ports ports_;
  EarlyRequests early_requests_;
  Time now_{}, next_resolving_ = kNever;
  uint32_t last_handle_ = 0;
  size_t unread_ = 0;
  std::unordered_map<int, Client> clients_;
  std::unordered_map<uint32_t, Channel> channels_;
  std::unordered_map<uint32_t, Id> ids_;
  std::set<uint32_t> resolving_;
};

}  // namespace roced::cm
