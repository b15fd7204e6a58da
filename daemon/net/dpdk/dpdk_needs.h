// What a DPDK device needs from the machine. It is checked beforehand, since DPDK's own messages name no fix.
#pragma once

#include <string>
#include <vector>

namespace roced::net {

// These take device arguments, as in "0000:03:00.0" or "net_tap0,iface=roce0".
std::string device_name(const std::string& arguments);
bool is_virtual(const std::string& arguments);
bool needs_hugepages(const std::string& arguments);
// The device's own PCI address, or those that a virtual device names, as a bond does its members.
std::vector<std::string> pci_devices_of(const std::string& arguments);
// A bond takes slave= before DPDK 23.11, and member= from then on. This gives it the one that it knows.
std::string in_own_words(const std::string& arguments);

// If the device will listen on a Unix socket, and a process that died has left one there.
void remove_stale_socket(const std::string& arguments);

// Both throw ipc::Error, with the cause and the fix.
void check_device(const std::string& arguments);
void check_hugepages(size_t megabytes);

}  // namespace roced::net
