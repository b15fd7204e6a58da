#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <string>

#include "daemon/control/port_counters.h"
#include "daemon/state/image.h"
#include "ipc/bounds.h"

namespace roced::control {

struct Devices;

// What the kernel would show of our devices in /sys and /dev, as plain files beside the socket. `roce run` leads
// programs here. It is a convenience, so a failure is logged and the daemon goes on.
class DeviceTree {
 public:
  using AllCounters = std::array<PortCounters, ipc::kMaxDevices>;

  // Make it only while holding the socket's lock.
  DeviceTree(const Devices& devices, const std::string& socket);
  DeviceTree(const DeviceTree&) = delete;
  DeviceTree& operator=(const DeviceTree&) = delete;
  ~DeviceTree();

  // Rewrites what has changed, each file at one stroke.
  void update();
  // After a failure this waits for the next change of a device, so that the log hears of it once.
  void update(const AllCounters& counters);

  // The next daemon keeps the files where they are.
  void carry(state::Image& image) { image.carry(counters_, links_, created_, files_); }

 private:
  struct Link {
    bool up = false;
    uint64_t times_down = 0;
  };

  void create();
  void make_folder(const std::filesystem::path& folder) const;
  void write(const std::string& name, const std::string& text) const;

  const Devices& devices_;
  const std::filesystem::path root_;
  AllCounters counters_{};
  std::array<Link, ipc::kMaxDevices> links_{};
  bool created_ = false;
  std::map<std::string, std::string> files_;
};

}  // namespace roced::control
