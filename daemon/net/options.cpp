#include "daemon/net/options.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <map>
#include <sstream>
#include <stdexcept>

#include "ipc/support/printable.h"

namespace roced::net {
namespace {

void insist(bool condition, const std::string& complaint) {
  if (!condition) throw std::invalid_argument(complaint);
}

std::optional<uint32_t> number_between(const std::string& text, uint32_t least, uint32_t most) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < least || number > most) return std::nullopt;
  return number;
}

// A /31 and a /32 have neither a network nor a broadcast address.
bool is_reserved_in_subnet(const Prefix& prefix) {
  if (!prefix.address.is_ipv4() || prefix.length > 30) return false;
  const uint32_t all = UINT32_MAX >> prefix.length, host = ntohl(std::bit_cast<uint32_t>(prefix.address.ipv4())) & all;
  return host == 0 || host == all;
}

void describe_port(PortOptions& port, const std::string& flag, const std::string& value) {
  const std::string given = "--" + flag + " '" + value + "': ";
  if (flag == "driver") {
    insist(port.kind == PortKind::kInterface, "--driver belongs after an --interface");
    const std::map<std::string, SocketKind> drivers{{"auto", SocketKind::kAuto},
                                                    {"af_xdp", SocketKind::kXdp},
                                                    {"af_packet", SocketKind::kPacket},
                                                    {"udp", SocketKind::kUdp}};
    insist(drivers.contains(value), given + "choose auto, af_xdp, af_packet or udp");
    port.driver = drivers.at(value);
    return;
  }
  if (flag == "queues") {
    insist(port.kind == PortKind::kDpdk, "--queues belongs after a --dpdk");
    port.queues = number_between(value, 1, 1024).value_or(0);
    return insist(port.queues != 0, given + "give a number from 1 to 1024");
  }
  insist(port.kind != PortKind::kInterface && (port.kind != PortKind::kRouted || flag == "mtu"),
         "--" + flag + " does not apply to " + port.flag() + ", which follows the kernel; set it with the ip command");
  if (flag == "address") {
    const size_t slash = value.find('/');
    const std::optional<wire::Gid> address = parse_address(value.substr(0, slash));
    insist(address && slash != std::string::npos, given + "write it as 192.0.2.1/24 or 2001:db8::1/64");
    insist(is_unicast(*address), given + "a port needs a unicast address");
    const std::optional<uint32_t> length = number_between(value.substr(slash + 1), 0, address->is_ipv4() ? 32 : 128);
    insist(length.has_value(), given + "the prefix length is at most 32 for IPv4 and 128 for IPv6");
    insist(!is_reserved_in_subnet({*address, *length}),
           given + "that is the subnet's network or broadcast address; give the port one between them");
    port.addresses.push_back({*address, *length});
  } else if (flag == "gateway") {
    const std::optional<wire::Gid> address = parse_address(value);
    insist(address && is_unicast(*address), given + "write a unicast address, such as 192.0.2.254");
    port.gateways.push_back(*address);
  } else if (flag == "vlan") {
    port.vlan = number_between(value, 1, 4094).value_or(0);
    insist(port.vlan != 0, given + "a VLAN ID is from 1 to 4094");
  } else {
    insist(flag == "mtu", "there is no flag --" + flag);
    port.mtu = number_between(value, 576, 9000).value_or(0);
    insist(port.mtu != 0, given + "give the link's MTU, from 576 to 9000");
  }
}

void validate_addresses(const PortOptions& port) {
  insist(!port.addresses.empty(), port.flag() + " needs an address; add one such as --address 192.0.2.1/24");
  // One place is kept for the link-local address.
  insist(port.addresses.size() < ipc::kMaxGids,
         port.flag() + " can have at most " + std::to_string(ipc::kMaxGids - 1) + " addresses");
  for (const wire::Gid& gateway : port.gateways) {
    const auto same_family = [&](const wire::Gid& other) { return other.is_ipv4() == gateway.is_ipv4(); };
    insist(std::ranges::count_if(port.gateways, same_family) == 1,
           port.flag() + " can have one IPv4 gateway and one IPv6 gateway");
    const auto reaches = [&](const Prefix& own) {
      return own.contains(gateway) || (is_link_local(gateway) && same_family(own.address));
    };
    insist(std::ranges::any_of(port.addresses, reaches),
           "--gateway " + to_text(gateway) + " is in no subnet of " + port.flag() + "; check --address");
    const auto reserves = [&](const Prefix& own) {
      return own.contains(gateway) && is_reserved_in_subnet({gateway, own.length});
    };
    insist(std::ranges::none_of(port.addresses, reserves),
           "--gateway " + to_text(gateway) + " is the subnet's network or broadcast address; give the router's");
    insist(std::ranges::count(port.addresses, gateway, &Prefix::address) == 0,
           "--gateway " + to_text(gateway) + " is the port's own address; give the router's");
  }
}

}  // namespace

std::string PortOptions::flag() const {
  return (kind == PortKind::kInterface ? "--interface "
          : kind == PortKind::kRouted  ? "--routed "
          : kind == PortKind::kDpdk    ? "--dpdk "
                                       : "--shared-link ") +
         name;
}

uint32_t PortOptions::link_mtu() const {
  if (mtu != 0) return mtu;
  return kind == PortKind::kSharedLink ? kLargestUsefulMtu : 1500;
}

void apply_flag(Options& options, const std::string& flag, const std::string& value) {
  insist(!value.empty(), "--" + flag + " needs a value");
  if (flag == "eal") {
    std::istringstream words(value);
    for (std::string word; words >> word;) options.eal.push_back(word);
  } else if (flag == "interface") {
    options.ports.push_back({PortKind::kInterface, value});
  } else if (flag == "routed") {
    const std::optional<wire::Gid> address = parse_address(value);
    insist(address && is_unicast(*address) && !is_link_local(*address),
           "--routed '" + ipc::printable(value) +
               "': give a unicast address of this host, such as 192.0.2.1, with no prefix length");
    options.ports.push_back({PortKind::kRouted, to_text(*address)});
  } else if (flag == "dpdk") {
    options.ports.push_back({PortKind::kDpdk, value});
  } else if (flag == "shared-link") {
    options.ports.push_back({PortKind::kSharedLink, value});
  } else {
    insist(!options.ports.empty(),
           "--" + flag + " describes a port; put it after --interface, --routed, --dpdk or --shared-link" +
               (flag == "mtu" ? ", or set the pair's with --active-mtu" : ""));
    describe_port(options.ports.back(), flag, value);
  }
}

void check_device_names(const std::vector<std::string>& names) {
  constexpr size_t kLongest = 28;  // which leaves room for counting on
  insist(!names.empty() && names.size() <= ipc::kMaxDevices,
         "give from 1 to " + std::to_string(ipc::kMaxDevices) + " names");
  const auto is_letter = [](char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; };
  const auto fits = [&](char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '_' || c == '-' || c == '.'; };
  for (const std::string& name : names) {
    insist(!name.empty() && name.size() <= kLongest && is_letter(name.front()) && std::ranges::all_of(name, fits),
           "'" + ipc::printable(name) +
               "' is no name for a device; begin with a letter, and use up to 28 letters, digits and _-.");
    insist(std::ranges::count(names, name) == 1, "the name " + name + " is given twice");
  }
}

std::vector<std::string> device_names(const Options& options, size_t count) {
  std::vector<std::string> names = options.names;
  const std::string last = names.back(), stem = last.substr(0, last.find_last_not_of("0123456789") + 1);
  for (uint32_t number = number_between(last.substr(stem.size()), 0, 900).value_or(0) + 1; names.size() < count;
       number++) {
    if (const std::string name = stem + std::to_string(number); std::ranges::count(names, name) == 0)
      names.push_back(name);
  }
  names.resize(count);
  return names;
}

void validate(const Options& options) {
  insist(options.ports.size() <= ipc::kMaxDevices,
         "a daemon can have at most " + std::to_string(ipc::kMaxDevices) + " ports");
  std::vector<wire::Gid> seen;
  for (const PortOptions& port : options.ports) {
    insist(std::ranges::count(options.ports, port.flag(), &PortOptions::flag) == 1, port.flag() + " is given twice");
    if (port.kind == PortKind::kInterface || port.kind == PortKind::kRouted) continue;
    validate_addresses(port);
    for (const Prefix& own : port.addresses) {
      insist(std::ranges::count(seen, own.address) == 0, "--address " + to_text(own.address) + " is given twice");
      seen.push_back(own.address);
    }
  }
}

}  // namespace roced::net
