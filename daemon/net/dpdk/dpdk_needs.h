// What a DPDK device needs from the machine. It is checked beforehand, since DPDK's own messages name no fix.
#pragma once

#include <string>

namespace roced::net {

// These take device arguments, as in "0000:03:00.0" or "net_tap0,iface=roce0".
std::string device_name(const std::string& arguments);
bool is_virtual(const std::string& arguments);
bool needs_hugepages(const std::string& arguments);

// Both throw ipc::Error, with the cause and the fix.
void check_device(const std::string& arguments);
void check_hugepages(size_t megabytes);

}  // namespace roced::net
