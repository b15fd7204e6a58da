// The variables that make frameworks use the devices, and not TCP or shared memory.
#pragma once

#include <set>
#include <string>

#include "ipc/connection.h"

namespace roced::tools {

// Each of these leaves alone what the user has chosen.
void steer_frameworks_to_devices();
// Does nothing if the kernel routes for every device of the daemon. Throws ipc::Error.
void excuse_devices_from_kernel_routes(ipc::Connection&& daemon);
// For hosts whose devices are on subnets that cannot reach each other.
void keep_rails_apart();
// For hosts that share this machine's cores.
void have_ranks_share_cores();

// Remembers the environment as it is when this is made.
class EnvironmentChanges {
 public:
  EnvironmentChanges();
  // Prints each variable that has been set since.
  void print() const;

 private:
  std::set<std::string> before_;
};

}  // namespace roced::tools
