#pragma once

#include <deque>
#include <set>

#include "daemon/net/device.h"
#include "daemon/net/ip/neighbours.h"
#include "daemon/net/options.h"
#include "daemon/net/poller.h"
#include "daemon/net/queues/port_queue.h"
#include "daemon/state/image.h"
#include "daemon/wire/encode.h"

namespace roced::net {

struct PortSetup {
  const PortOptions& options;
  Device& device;  // which the port keeps up to date
  Poller& poller;
  rte_mempool* pool;
  uint32_t workers, frames_held;
  std::chrono::nanoseconds timeout;  // as in Options, like the next
  bool takes_over;
};

// A device's link to the world outside the daemon. For the control thread. Failures throw ipc::Error.
class Port {
 public:
  // An address of the port from which a destination can be reached.
  struct Offer {
    wire::Gid source;
    int merit;  // the port with the highest is used
  };

  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  virtual ~Port() = default;

  PortQueue& queue(uint32_t worker) { return queues_[worker]; }
  // Of the buffers that frames for this port are written in.
  rte_mempool* send_pool() const { return send_pool_; }
  bool adds_vlan_tags() const { return options_.vlan != 0; }
  virtual PortCounters counters() const;

  // The destination itself or a router. Nothing if there is no route.
  virtual std::optional<wire::Gid> next_hop(const wire::Gid& source, const wire::Gid& destination) = 0;
  // For the frames that go to what next_hop gave.
  virtual wire::Mac mac_of(const wire::Gid& /*source*/, const wire::Gid& hop) { return neighbours_.find(hop); }
  // Of the route that next_hop finds.
  virtual uint8_t hop_limit(const wire::Gid& /*source*/, const wire::Gid& /*destination*/) {
    return wire::kUsualHopLimit;
  }
  virtual std::optional<Offer> offer_for(const wire::Gid& destination) = 0;
  void join(const wire::Gid& group);
  void leave(const wire::Gid& group);

  // Called Neighbours::kTicksPerSecond times a second.
  virtual void tick() { neighbours_.tick(); }
  // Whether a route or a neighbour has changed since the last call.
  bool take_path_change();

  // The steps of a take-over. Both daemons carry, while the old one's traffic goes on. In the pause the old one
  // suspends, and the new one resumes. Then the old one retires, or else resumes.
  virtual void carry(state::Image& image) = 0;
  virtual void suspend() {}
  virtual void resume() = 0;
  virtual void retire() {}

 protected:
  explicit Port(const PortSetup& setup);

  virtual std::optional<wire::Mac> solicit(const wire::Gid& neighbour) = 0;
  virtual void subscribe(const wire::Gid& group, bool member) = 0;
  // Lets in frames for the device's present addresses and groups, and no others.
  virtual void admit(const ReceiveFilter& receive_filter);
  void update_receive_filter();
  // One for each worker.
  void set_drivers(std::vector<std::unique_ptr<DriverQueue>> drivers);
  void close_drivers();

  const PortOptions options_;
  Device& device_;
  rte_mempool* send_pool_;
  std::deque<PortQueue> queues_;
  Neighbours neighbours_;
  std::set<wire::Gid> groups_;
  bool routes_changed_ = false;
};

}  // namespace roced::net
