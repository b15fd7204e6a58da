#pragma once

#include "daemon/net/dpdk/dpdk_device.h"
#include "daemon/net/standalone_port.h"

namespace roced::net {

// A port on a device that a DPDK driver has to itself. Its buffers are on the device's NUMA node.
class DpdkPort : public StandalonePort {
 public:
  explicit DpdkPort(const PortSetup& setup);

  // Of the pools that the port will make, if the device takes rings of the usual size.
  static size_t pool_bytes(const PortOptions& options, uint32_t workers, uint32_t frames_held);

  PortCounters counters() const override;
  void tick() override;

  // The old daemon closes the device, and the new one opens it.
  void carry(state::Image& image) override;
  void suspend() override;
  void resume() override;

 private:
  void admit(const ReceiveFilter& receive_filter) override;

  void make_pools(const DpdkDevice::Layout& layout, int numa_node);
  void start(const DpdkDevice::Layout& layout);
  void stop(const char* reason);
  void restart();
  void read_link();

  const std::chrono::nanoseconds timeout_;
  const uint32_t frames_held_;
  std::optional<DpdkDevice> nic_;
  rte_mempool* receive_pool_ = nullptr;
  bool running_ = false;
  uint64_t missed_before_reset_ = 0;
  mutable uint64_t missed_ = 0;  // as last read
  uint32_t ticks_to_restart_ = 0;
  std::string failure_;  // why the last restart failed
};

}  // namespace roced::net
