#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>

#include "lib/cm/channel.h"

namespace roced::rdmacm {

// The start of what the system's library keeps behind an id. Its rsocket code reads the first and last of these in
// ours.
struct SystemLayout : rdma_cm_id {
  void* device = nullptr;
  const void* mark = nullptr;  // where the system's has null or a pointer into the heap
  std::array<uint64_t, 2> unused{};
  int synchronous = 0;
};
static_assert(sizeof(void*) != 8 || sizeof(SystemLayout) == sizeof(rdma_cm_id) + 40);

struct Membership {
  ipc::CmIp group;
  void* context;
  bool send_only, announced = false, attached = false;
};

struct FreeAddressInfo {
  void operator()(rdma_addrinfo* list) const { rdma_freeaddrinfo(list); }
};
using AddressInfo = std::unique_ptr<rdma_addrinfo, FreeAddressInfo>;

// A program is given an id before it says which device it wants. If that turns out to be a real one, the id is handed
// over: a twin in the system's library does the work, and this mirrors it. A wildcard listener listens with both.
struct Id : SystemLayout {
  // Without a channel it is synchronous, and makes one of its own. These throw ipc::Error.
  static Id& create(Session& session, Channel* channel, rdma_port_space space, ibv_qp_type type);
  // For a connection request. Call it with the session's mutex held.
  static Id& create_child(const Id& listener, uint32_t handle);
  static Id& of(rdma_cm_id* id) { return *static_cast<Id*>(id); }
  void destroy();

  Channel& events() const { return *static_cast<Channel*>(channel); }
  // With null, to a channel of its own.
  void migrate(Channel* to);
  // Fills in the public addresses, path and device.
  void learn(const ipc::CmRoute& known);
  // Makes a call that an event will answer. Once it is made, another thread may destroy an asynchronous id.
  template <class Call>
  void start(Call call) {
    const bool waits = synchronous != 0;
    call();
    if (waits) complete();
  }
  // For a synchronous id: waits for the next event, keeps it in `event`, and throws if it tells of a failure.
  void complete();
  void drop_event();

  // Gives it a twin with its options, if there can be one.
  bool make_twin();
  void destroy_twin();
  // Makes a call on the twin, which steers the id's QP.
  template <class Call>
  void on_twin(const char* what, Call call) {
    twin->qp = qp;
    check_status(call(), what);
  }
  // Copies the twin's addresses and device.
  void mirror_twin();

  Session& session;
  uint32_t handle = 0;  // 0 for a request that came to a real device
  Channel::Owner own_channel{};
  ibv_sa_path_rec path{};
  bool bound = false, ipv6_names = false;  // the program speaks IPv6, so IPv4 addresses are shown mapped
  uint8_t asked_responder_resources = 0, asked_initiator_depth = 0, most_reads = 0;
  std::optional<ibv_qp_init_attr> request_qp{};  // what rdma_get_request gives each new id
  ibv_pd* request_pd = nullptr;
  std::map<int, std::string> options{};
  rdma_cm_id* twin = nullptr;
  bool handed_over = false;

  // Guarded by the session's mutex.
  uint32_t unacknowledged = 0;
  bool failed = false, removed = false;  // it has had its CONNECT_ERROR, or its DEVICE_REMOVAL
  std::list<Membership> memberships{};   // the latest first; a group may be joined twice
  AddressInfo address_info{};            // from rdma_resolve_addrinfo, until the program takes it

 private:
  Id(Session& in, rdma_port_space space, ibv_qp_type type);
  void await_acknowledgements(std::unique_lock<std::mutex>& lock);
};

bool is_ours(const rdma_cm_id* id);

inline ibv_qp_type usual_qp_type(rdma_port_space space) {
  return space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
}

}  // namespace roced::rdmacm

// Calls the system's function on the twin of an Id.
#define ROCED_CM_ON_TWIN(self, function, ...) \
  (self).on_twin(#function, [&] { return ROCED_CM_SYSTEM(function, (self).twin __VA_OPT__(, ) __VA_ARGS__); })
