// What the parts of a cluster agree on: names, addresses, paths and requests.
//
// `roce cluster` is the supervisor. It lives in a network namespace that holds the bridges, and mounts a /run of the
// cluster's own. Each host is a child of it: the first process of new PID, network, mount, UTS and IPC namespaces,
// which starts the host's daemon and its commands. So when a host's first process dies, the kernel ends all the rest.
#pragma once

#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <string>

namespace roced::tools::cluster {

constexpr uint32_t kMaxHosts = 64, kMaxRails = 8;
constexpr uint32_t kLinkMtu = 4200;  // enough for a RoCE MTU of 4096

// Each rail is a switch, to which every host has a link and a device.
struct Shape {
  uint32_t hosts = 2, rails = 1;
  bool ipv6 = false;
};

const std::string kFolder = "/run/roce-cluster";
const std::string kSupervisorSocket = kFolder + "/supervisor.sock";
const std::string kHostsFile = kFolder + "/hosts", kProgramFolder = kFolder + "/bin";

inline std::string name_of(uint32_t host) { return "node" + std::to_string(host); }
inline std::string interface_of(uint32_t rail) { return "eth" + std::to_string(rail); }
inline std::string address_of(uint32_t host, uint32_t rail = 0) {
  return fmt::format("10.47.{}.{}", 91 + rail, host + 1);
}
inline std::string ipv6_address_of(uint32_t host, uint32_t rail) {
  return fmt::format("fd47:91:{}::{}", rail + 1, host + 1);
}
inline std::string link_local_of(uint32_t host, uint32_t rail) {
  return fmt::format("fe80::47:{}:{}", rail + 1, host + 1);
}
inline std::array<uint8_t, 6> mac_of(uint32_t host, uint32_t rail) {
  return {2, 0x47, 0x91, 0, static_cast<uint8_t>(rail), static_cast<uint8_t>(host + 1)};
}
// On the host itself this is also /run/roced, so that one value of ROCED_SOCKET is right on every host.
inline std::string folder_of(uint32_t host) { return kFolder + "/" + name_of(host); }
inline std::string daemon_socket_of(uint32_t host) { return folder_of(host) + "/roced.sock"; }
inline std::string exec_socket_of(uint32_t host) { return folder_of(host) + "/exec.sock"; }

// Requests to the supervisor. The body is a Side for each host to partition, a host's number, or a RailChange.
enum class Request : uint32_t { kPartition, kCrash, kRestart, kSetRail };
// A rail that is cut carries nothing, though its links stay up.
enum class RailState : uint32_t { kUp, kCut, kDown };
struct RailChange {
  uint32_t rail;
  RailState state;
};
// Hosts on different sides cannot reach each other. A host on side 0 reaches all.
using Sides = std::array<uint8_t, kMaxHosts>;

// Orders from the supervisor to a host's first process. That of node0 answers kRunCommand with the exit status.
enum class Order : uint32_t { kBoot, kRunCommand, kShutDown };

}  // namespace roced::tools::cluster
