#pragma once

#include <atomic>
#include <optional>
#include <set>

#include "daemon/net/options.h"
#include "daemon/net/queues/frame.h"

namespace roced::net {

// The control calls of one DPDK Ethernet device, and what its drivers need that their descriptions do not say. For
// the control thread. Failures throw ipc::Error.
class DpdkDevice {
 public:
  struct Layout {
    uint16_t receivers = 1, senders = 1;  // queues
    uint16_t receive_descriptors = 1024, send_descriptors = 512;
    bool rss = false;
  };
  struct Link {
    bool up;
    std::optional<uint32_t> mbps;
  };
  // As the driver last reported it.
  enum class Health { kWell, kNeedsReset, kRecovering, kGone };

  // `options` must outlive it. `timeout` is as in Options.
  DpdkDevice(const PortOptions& options, std::chrono::nanoseconds timeout);
  DpdkDevice(const DpdkDevice&) = delete;
  DpdkDevice& operator=(const DpdkDevice&) = delete;
  ~DpdkDevice();

  // Closes the device, so that another process can open it.
  static void give_up(std::optional<DpdkDevice>& device);

  uint16_t id() const { return id_; }
  const std::string& driver() const { return driver_; }
  bool is_bond() const { return driver_ == "net_bonding"; }
  int numa_node() const;

  // With a queue for each worker, as far as the device has them.
  Layout configure(uint32_t workers);
  void start(const Layout& layout, rte_mempool* pool);
  // No worker may be using it. It must then be configured and started again.
  void reset();

  Health health() const { return health_; }
  // Runs the driver's own watchdog, if it has one. Call it a few times a second.
  void tick() const;
  wire::Mac mac() const;
  Link link() const;
  uint64_t missed() const;
  // Makes it receive at least these multicast addresses.
  void accept_groups(const std::set<wire::Mac>& groups);

 private:
  std::vector<uint16_t> members() const;
  uint16_t queues_for(uint32_t workers, uint16_t offered) const;
  void set_mtu() const;
  void filter_vlan() const;

  const PortOptions& options_;
  const std::chrono::nanoseconds timeout_;
  uint16_t id_ = 0;
  std::string driver_;
  std::atomic<Health> health_ = Health::kWell;
  bool all_multicast_ = false;
};

}  // namespace roced::net
