#pragma once

#include <vector>

#include "daemon/net/address.h"

namespace roced::net {

// What a port without a kernel must say for itself: ARP, neighbour discovery, echo replies and group reports. It keeps
// no state. Frames have no VLAN tag.
class IpHost {
 public:
  using Bytes = std::vector<uint8_t>;

  struct Sighting {
    wire::Gid address;
    wire::Mac mac;
    bool asked_for_us;
  };
  struct Reaction {
    Bytes reply;  // or empty
    std::optional<Sighting> sighting;
  };

  // With any IPv6 address comes a link-local one.
  IpHost(const wire::Mac& mac, std::vector<Prefix> addresses);

  const std::vector<Prefix>& addresses() const { return addresses_; }
  // The address in the destination's subnet, or else the first of its version.
  std::optional<wire::Gid> source_for(const wire::Gid& destination) const;

  // Takes any bytes at all.
  Reaction receive(std::span<const uint8_t> frame) const;
  // These give nothing if the host has no address of that version.
  Bytes solicitation(const wire::Gid& neighbour) const;
  Bytes membership_report(const wire::Gid& group) const;
  // Tells the link that one of its addresses is here now.
  Bytes announcement(const wire::Gid& own) const;

  // The group on which an IPv6 address is asked for.
  static wire::Gid solicited_node(const wire::Gid& address);

 private:
  struct OuterHeaders;

  bool owns(const wire::Gid& address) const;
  Reaction receive_arp(std::span<const uint8_t> packet) const;
  Reaction receive_icmp(const OuterHeaders& from, std::span<const uint8_t> message) const;
  Reaction receive_discovery(const OuterHeaders& from, std::span<const uint8_t> message) const;
  Bytes arp(uint16_t operation, const wire::Gid& own, const wire::Mac& to, const wire::Gid& target) const;
  Bytes discovery(uint8_t type, uint8_t flags, const wire::Gid& target, const OuterHeaders& to) const;
  Bytes wrap(const OuterHeaders& to, Bytes message, bool report = false) const;

  wire::Mac mac_;
  std::vector<Prefix> addresses_;
};

}  // namespace roced::net
