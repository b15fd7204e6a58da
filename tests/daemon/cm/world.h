// Connection managers on a simulated network, under a manual clock.
#pragma once

#include <deque>
#include <functional>

#include "daemon/cm/manager.h"
#include "tests/support/common.h"

namespace roced::test {

using namespace std::chrono_literals;

wire::Gid ip(const std::string& text);
ipc::CmAddress address(const std::string& text, uint16_t port);
ipc::CmParameters parameters(uint32_t qpn, const std::string& private_data = "");
std::string text_of(const ipc::CmParameters& parameters);
// The errno that the call throws, or 0.
int error_of(const std::function<void()>& call);

class World;

// A daemon with one device, at 192.0.2.N and 2001:db8::N, and a client with one channel.
class Node : public cm::Host {
 public:
  Node(World& world, int number, uint64_t seed, const cm::Limits& limits);
  virtual ~Node() = default;
  // Forgets everything and tells nobody, like a host that lost power.
  void restart(uint64_t seed);

  template <class Request>
  auto call(const Request& request) {
    const auto reply = manager->serve(caller, request);
    if constexpr (std::is_base_of_v<ipc::CmEmptied, decltype(reply)>) bytes_waiting -= reply.emptied;
    return reply;
  }

  uint32_t new_id(rdma_port_space space = RDMA_PS_TCP);
  uint32_t listen(uint16_t port, rdma_port_space space = RDMA_PS_TCP, int backlog = 0, const std::string& at = "::");
  // An id with its route resolved. The channel must be empty.
  uint32_t resolve(const std::string& destination, uint16_t port, rdma_port_space space = RDMA_PS_TCP);
  uint32_t connect(const std::string& destination, uint16_t port, const ipc::CmParameters& with,
                   rdma_port_space space = RDMA_PS_TCP);
  ipc::CmNextEvent next() { return call(ipc::CmGetEvent{{}, channel}); }
  // Requires that this is the next event.
  ipc::CmNextEvent expect(rdma_cm_event_type type, int status = 0);
  bool quiet() { return next().event.id == 0; }
  ibv_qp_attr attributes(uint32_t id, ibv_qp_state state) { return call(ipc::CmQueryQp{{}, id, state}).attributes; }

  const std::vector<cm::Device>& devices() const override { return device_list; }
  std::optional<cm::PeerPath> peer_path_to(const wire::Gid& destination) override;
  int reach(const cm::PeerPath& /*way*/) override { return reachability; }
  void send(const cm::PeerPath& peer_path, const cm::Mad& mad) override;
  void wake(uint32_t /*channel*/, bool first) override { bytes_waiting += first ? 1 : 0; }

  std::vector<cm::Device> device_list;
  std::optional<cm::Manager> manager;
  cm::Caller caller{1};
  uint32_t channel = 0;
  int reachability = 0;
  int bytes_waiting = 0;  // on all its channels' descriptors

 private:
  World& world_;
  cm::Limits limits_;
};

struct Datagram {
  wire::Gid source, destination;
  cm::Mad mad;

  cm::Message message() const { return cm::decode(mad).value(); }
};

class World {
 public:
  explicit World(const cm::Limits& limits = {}, uint64_t seed = 1);

  // Runs deliveries and timers.
  void run(cm::Time duration = 1ms);
  void post(const Datagram& datagram);
  void deliver(const Datagram& datagram);
  // From now on these kinds are lost, and no others.
  void lose(const std::set<cm::Kind>& kinds);
  size_t count(cm::Kind kind) const;
  Datagram last(cm::Kind kind) const;

  cm::Time now = 1s;
  // After how long each copy of a datagram arrives.
  std::function<std::vector<cm::Time>(const Datagram&)> fate;
  std::vector<Datagram> sent;
  Node a, b;  // 1 and 2

 private:
  std::multimap<cm::Time, Datagram> flying_;
};

}  // namespace roced::test
