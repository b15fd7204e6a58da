// The folder beside the socket in which the daemon describes its devices, laid out as / is.
#pragma once

#include <cstdlib>
#include <cstring>

namespace roced::ipc {

constexpr const char* kDeviceTreeSuffix = ".devices";
// Lines of "DEVICE ADDRESS", for the addresses that no kernel interface but the loopback one has.
constexpr const char* kUnlistedAddresses = "unlisted-addresses";

// Laid out as / is too, but with no real device in its listings.
constexpr const char* kOwnDevices = "own";
// If it is 1, a program sees no real device.
constexpr const char* kHideRealDevices = "ROCED_HIDE_REAL_DEVICES";
// Each device is on a bus of its own in this PCI domain.
constexpr const char* kPciDomain = "f0ce";

// For a program that finds no IPv4 address at GID index 3.
constexpr const char* kGidTableAdvice =
    "if the program expects a ConnectX's IPv4 address at GID index 3, start roced with --gid-table connectx, or with "
    "ROCED_GID_TABLE=connectx";

inline bool hides_real_devices() {
  const char* value = secure_getenv(kHideRealDevices);
  return value != nullptr && std::strcmp(value, "1") == 0;
}

}  // namespace roced::ipc
