#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace roced::control {

struct Devices;

// What the kernel would show of our devices in /sys and /dev, as plain files beside the socket. `roce run` leads
// programs here. It is a convenience, so a failure is logged and the daemon goes on.
class DeviceTree {
 public:
  // Make it only while holding the socket's lock.
  DeviceTree(const Devices& devices, const std::string& socket);
  DeviceTree(const DeviceTree&) = delete;
  DeviceTree& operator=(const DeviceTree&) = delete;
  ~DeviceTree();

  // Rewrites what has changed, each file at one stroke.
  void update();

 private:
  void create();
  void make_folder(const std::filesystem::path& folder) const;
  void write(const std::string& name, const std::string& text) const;

  const Devices& devices_;
  const std::filesystem::path root_;
  bool created_ = false;
  std::map<std::string, std::string> files_;
};

}  // namespace roced::control
