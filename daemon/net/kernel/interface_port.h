#pragma once

#include "daemon/net/kernel/bpf_filters.h"
#include "daemon/net/kernel/netlink.h"
#include "daemon/net/port.h"
#include "daemon/net/udp/udp_queues.h"

namespace roced::net {

// A port that shares a kernel interface. The kernel keeps the addresses, routes and neighbours, and this follows them.
class InterfacePort : public Port {
 public:
  explicit InterfacePort(const PortSetup& setup);

  std::optional<wire::Gid> next_hop(const wire::Gid& source, const wire::Gid& destination) override;
  uint8_t hop_limit(const wire::Gid& source, const wire::Gid& destination) override;
  std::optional<Offer> offer_for(const wire::Gid& destination) override;
  void tick() override;

  // UDP sockets are carried. Otherwise the new daemon opens af_packet beside the old one's driver, and goes over to
  // af_xdp once that has gone.
  void carry(state::Image& image) override;
  void resume() override;
  void retire() override { filter_.reset(); }

 private:
  std::optional<wire::Mac> solicit(const wire::Gid& neighbour) override;
  void subscribe(const wire::Gid& group, bool member) override;
  void admit(const ReceiveFilter& receive_filter) override;

  void read_news();
  void refresh();
  void follow(const KernelLink& link);
  void forget_routes();
  std::optional<KernelRoute> route_to(const wire::Gid& source, const wire::Gid& destination);
  void claim(const KernelLink& link);
  void release();
  void open_driver(const KernelLink& link);
  void open_xdp(const KernelLink& link);
  bool may_use_xdp() const;
  void go_over_to_xdp();
  void open_packet(const KernelLink& link);
  void open_udp(const KernelLink& link);
  void close_driver();
  void use(std::vector<std::unique_ptr<DriverQueue>> drivers, const char* name);
  // Adds the fix to a failure's cause.
  ipc::Error explained(const ipc::Error& error, SocketKind driver) const;

  Poller& poller_;
  rte_mempool* pool_;
  Netlink netlink_;
  std::vector<ipc::Fd> claim_;
  std::map<wire::Gid, ipc::Fd> memberships_;
  UdpListeners listeners_;
  bool has_duplicates_ = false;  // of frames that the old daemon takes
  uint32_t xdp_tries_left_ = 0;  // while the old daemon may have it
  std::optional<XdpFilter> filter_;
  std::optional<DiscardingFilter> discarder_;
  std::optional<bool> opened_for_jumbo_;                           // nothing while there is no driver
  std::string failure_;                                            // why the interface cannot be used, if it is there
  std::map<std::pair<wire::Gid, wire::Gid>, KernelRoute> routes_;  // by source and destination
};

}  // namespace roced::net
