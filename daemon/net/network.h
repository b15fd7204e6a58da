#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/net/device.h"
#include "daemon/net/dpdk/eal.h"
#include "daemon/net/options.h"
#include "daemon/net/queues/link_queue.h"
#include "daemon/state/image.h"
#include "daemon/transport/path.h"
#include "ipc/support/fd.h"

namespace roced::net {

class Poller;
class Port;

// The devices and the links that they send on. For the control thread. Failures throw ipc::Error.
class Network {
 public:
  struct Source {
    uint32_t device, gid_index;
  };
  struct Change {
    uint32_t device;
    bool port = false;   // it went up or down
    bool gids = false;   // its GID table changed
    bool paths = false;  // find_path may now answer differently
  };

  // `frames_held` is how many received frames one worker can have queued for others.
  Network(const Options& options, uint32_t workers, uint32_t frames_held);
  ~Network();

  // Devices never move or go away.
  const std::vector<Device>& devices() const { return devices_; }
  // One queue of every link, in link order.
  std::vector<LinkQueue> queues_for(uint32_t worker) const;

  // Never waits: EINPROGRESS means that the next hop is being looked for, and the caller should ask again.
  transport::Path find_path(const Device& from, const ibv_global_route& to, uint8_t service_level);
  // Where traffic to an address would leave from. Nothing if no device reaches it.
  std::optional<Source> source_for(const wire::Gid& destination);
  // Called for a device's first member of a multicast group, and after its last.
  void join(const Device& device, const wire::Gid& group);
  void leave(const Device& device, const wire::Gid& group);
  // Frames that a device's port has dropped, by reason.
  std::map<std::string, uint64_t> drops(const Device& device) const;

  // Readable when poll has something to do, or -1.
  int fd() const;
  std::vector<Change> poll();

  // As in Port. Devices keep their addresses' indexes, and their GUIDs.
  void carry(state::Image& image);
  // Whether a port is closed by the old daemon and opened by the new one, which takes long, and privilege.
  bool must_open_again() const { return has_dpdk_port_; }
  void suspend();
  void resume();
  void retire();
  // For the new daemon: how each device differs from what the old one last told its clients.
  std::vector<Change> changes_in_take_over() const;

 private:
  void add_pair(uint32_t workers);
  void add_ports(const Options& options, uint32_t workers, uint32_t frames_held);
  void start_ticking();
  std::optional<Source> owner_of(const wire::Gid& address) const;
  wire::Mac next_hop_mac(const Device& from, const wire::Gid& source, const wire::Gid& destination);

  Eal eal_;
  rte_mempool* pool_;
  std::vector<Device> devices_, as_carried_;
  std::vector<uint16_t> pair_, loopbacks_;  // DPDK's ring ports, by device
  std::unique_ptr<Poller> poller_;
  ipc::Fd timer_;
  bool has_dpdk_port_ = false;
  std::vector<std::unique_ptr<Port>> ports_;  // by device; none for the pair
};

}  // namespace roced::net
