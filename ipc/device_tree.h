// The folder beside the socket in which the daemon describes its devices, laid out as / is.
#pragma once

#include <cstring>

namespace roced::ipc {

constexpr const char* kDeviceTreeSuffix = ".devices";
// Lines of "DEVICE ADDRESS", for the addresses that no kernel interface but the loopback one has.
constexpr const char* kUnlistedAddresses = "unlisted-addresses";

// For a program that finds no IPv4 address at GID index 3.
constexpr const char* kGidTableAdvice =
    "if the program expects a ConnectX's IPv4 address at GID index 3, start roced with --gid-table connectx, or with "
    "ROCED_GID_TABLE=connectx";

// Whether a path's next part is one of our devices.
inline bool is_device_name(const char* name) {
  return std::strncmp(name, "roced", 5) == 0 && name[5] >= '0' && name[5] <= '9';
}

}  // namespace roced::ipc
