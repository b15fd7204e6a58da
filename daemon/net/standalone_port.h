#pragma once

#include "daemon/net/ip/ip_host.h"
#include "daemon/net/port.h"

namespace roced::net {

// A port that no kernel knows of. It has the addresses and gateways that it was given, and answers for them itself.
class StandalonePort : public Port {
 public:
  std::optional<wire::Gid> next_hop(const wire::Gid& source, const wire::Gid& destination) override;
  std::optional<Offer> offer_for(const wire::Gid& destination) override;
  void tick() override;
  PortCounters counters() const override;

 protected:
  explicit StandalonePort(const PortSetup& setup);

  // To be called before the rest.
  void set_mac(const wire::Mac& mac);
  void set_link(bool up);

  rte_mempool* const pool_;

 private:
  static constexpr size_t kMostWaiting = 8 * ipc::kMaxGroups;

  std::optional<wire::Mac> solicit(const wire::Gid& neighbour) override;
  void subscribe(const wire::Gid& group, bool member) override;

  void answer_frames();
  void report_groups();
  void send(const IpHost::Bytes& frame);
  void send_backlog();

  ipc::Fd frames_waiting_ = ipc::make_eventfd();
  std::optional<IpHost> host_;
  std::deque<IpHost::Bytes> backlog_;
  uint64_t unsent_ = 0;
  uint32_t ticks_ = 0;
};

}  // namespace roced::net
