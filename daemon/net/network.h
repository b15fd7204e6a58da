#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/net/eal.h"
#include "daemon/net/link_queue.h"
#include "daemon/transport/modify.h"

namespace roced::net {

struct Device {
  std::string name;
  wire::Mac mac;
  wire::Gid address;
  uint64_t guid;
  ibv_mtu mtu;
  uint32_t link;
};

// The devices and the links that they send on: the pair, and a loopback for QPs that connect to their own device.
class Network {
 public:
  // `frames_held` is how many received frames one worker can have queued for others. Throws ipc::Error.
  Network(uint32_t workers, uint32_t frames_held);

  const std::vector<Device>& devices() const { return devices_; }
  // One queue of every link, in link order.
  std::vector<LinkQueue> queues_for(uint32_t worker) const;
  // Nothing if the device cannot reach that address.
  std::optional<transport::Path> find_path(const Device& from, const ibv_global_route& to) const;

 private:
  Eal eal_;
  rte_mempool* pool_;
  std::vector<uint16_t> ports_;  // by link
  std::vector<Device> devices_;
};

}  // namespace roced::net
