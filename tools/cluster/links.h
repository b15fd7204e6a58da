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
  explicit Links(const Shape& shape);

  // For the supervisor's namespace, which has a bridge for each rail.
  void add_bridges();
  // The other ends of the cables go to the namespace of that process.
  void plug_in(uint32_t host, pid_t process);
  void unplug(uint32_t host);
  // The host no longer gets the frames of these others, in place of those named earlier.
  void cut_off(uint32_t host, const std::vector<uint32_t>& others);
  // For the hosts that are plugged in.
  void set_rail(uint32_t rail, RailState state);

  // For a host's namespace. Returns when its links are running.
  void configure(uint32_t host);

 private:
  template <class Header>
  nlmsghdr* begin(uint16_t type, uint16_t flags, const Header& header);
  void submit(nlmsghdr* request, const std::string& what, const char* module = nullptr);
  void set_up(const std::string& name, bool up = true);
  void plug_in(uint32_t host, uint32_t rail, pid_t process);
  void filter(const std::string& port, const std::vector<uint32_t>& others);
  void add_address(uint32_t host, uint32_t rail, std::string (*address_for)(uint32_t host, uint32_t rail));

  Shape shape_;
  std::unique_ptr<mnl_socket, int (*)(mnl_socket*)> socket_;
  std::vector<char> buffer_;
};

}  // namespace roced::tools::cluster
