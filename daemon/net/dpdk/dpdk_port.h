#pragma once

#include "daemon/net/queues/buffers.h"
#include "daemon/net/standalone_port.h"

namespace roced::net {

// A port on a device that a DPDK driver has to itself.
class DpdkPort : public StandalonePort {
 public:
  static constexpr uint32_t kSendDescriptors = 512;

  explicit DpdkPort(const PortSetup& setup);

  // The pool that the port makes for what it receives.
  static PoolSize receive_pool(const PortOptions& options, uint32_t workers, uint32_t frames_held);

  PortCounters counters() const override;
  void tick() override;

 private:
  // Stops the device, also when the constructor fails.
  struct Handle {
    explicit Handle(const std::string& arguments);
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;
    ~Handle();

    uint16_t id = 0;
  };

  void start(const PortSetup& setup);
  void read_link();

  Handle handle_;
};

}  // namespace roced::net
