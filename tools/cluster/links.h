#pragma once

#include <memory>
#include <vector>

#include "tools/cluster/layout.h"

struct mnl_socket;
struct nlmsghdr;

namespace roced::tools::cluster {

// Sets up the interfaces of the network namespace in which it is made. Throws ipc::Error.
class Links {
 public:
  static constexpr const char* kInterface = "eth0";

  Links();

  // For the supervisor's namespace, where each host's port on the bridge has the host's name.
  void add_bridge();
  // The other end of the cable goes to the namespace of that process.
  void plug_in(uint32_t host, pid_t process);
  void unplug(uint32_t host);
  // The host no longer gets the frames of these others, in place of those named earlier.
  void cut_off(uint32_t host, const std::vector<uint32_t>& others);

  // For a host's namespace. Returns when its link is running.
  void configure(uint32_t host, uint32_t hosts);

 private:
  template <class Header>
  nlmsghdr* begin(uint16_t type, uint16_t flags, const Header& header);
  void submit(nlmsghdr* request, const std::string& what, const char* module = nullptr);
  void bring_up(const char* name);

  std::unique_ptr<mnl_socket, int (*)(mnl_socket*)> socket_;
  std::vector<char> buffer_;
};

}  // namespace roced::tools::cluster
