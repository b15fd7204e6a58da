#include "tools/launch/environment.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <vector>

namespace roced::tools {
namespace {

// `rivals` are other variables by which the user may have decided the same thing.
void set_unless_chosen(const char* name, const char* value, const std::vector<const char*>& rivals = {}) {
  if (std::ranges::none_of(rivals, [](const char* rival) { return std::getenv(rival) != nullptr; }))
    setenv(name, value, 0);
}

std::set<std::string> environment_now() {
  std::set<std::string> entries;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; entry++) entries.insert(*entry);
  return entries;
}

bool has_chosen_ucx_reachability() {
  // Each of UCX's transports has these settings under its own prefix too.
  for (const std::string& entry : environment_now()) {
    const std::string name = entry.substr(0, entry.find('='));
    for (const char* setting : {"_ROCE_REACHABILITY_MODE", "_ROCE_LOCAL_SUBNET", "_ROCE_SUBNET_PREFIX_LEN"}) {
      if (name.starts_with("UCX_") && name.ends_with(setting)) return true;
    }
  }
  return false;
}

}  // namespace

void steer_frameworks_to_devices() {
  // Naming what to leave out keeps the transports for real NICs and GPUs.
  set_unless_chosen("UCX_TLS", "^sm,tcp", {"UCX_NET_DEVICES"});
  // Open MPI reaches RoCE through UCX, which Debian turns off, and which it otherwise takes only for Mellanox NICs.
  set_unless_chosen("OMPI_MCA_osc", "ucx,sm", {"OMPI_MCA_pml", "OMPI_MCA_btl", "OMPI_MCA_mtl"});
  set_unless_chosen("OMPI_MCA_pml", "ucx", {"OMPI_MCA_btl", "OMPI_MCA_mtl"});
  set_unless_chosen("OMPI_MCA_pml_ucx_tls", "any", {"OMPI_MCA_opal_common_ucx_tls"});
  set_unless_chosen("OMPI_MCA_pml_ucx_devices", "any", {"OMPI_MCA_opal_common_ucx_devices"});
  // MPICH has shared memory of its own between the ranks of a host.
  set_unless_chosen("MPIR_CVAR_NOLOCAL", "1", {"MPIR_CVAR_NO_LOCAL", "MPICH_NOLOCAL", "MPICH_NO_LOCAL"});
}

// UCX 1.19 and later take a peer to be reachable only if the kernel has a route to it from the device's interface.
// There is none for a port with no interface, nor for the pair's IPv6 addresses. UCX_IB_ROCE_REACHABILITY_MODE=all
// would stop the check, but older versions warn of that name. They do know a subnet of no bits.
void excuse_devices_from_kernel_routes(ipc::Connection&& daemon) {
  bool unrouted = false;
  for (uint32_t device = 0; device < daemon.welcome().device_count; device++) {
    const std::string interface = daemon.call(ipc::QueryPort{{}, device}).netdev.data();
    unrouted |= interface.empty() || interface == "lo";
  }
  if (!unrouted || has_chosen_ucx_reachability()) return;
  setenv("UCX_IB_ROCE_LOCAL_SUBNET", "y", 1);
  setenv("UCX_IB_ROCE_SUBNET_PREFIX_LEN", "0", 1);
}

// Otherwise UCX before 1.19 may join a device to one on another switch.
void keep_rails_apart() {
  if (!has_chosen_ucx_reachability()) setenv("UCX_IB_ROCE_LOCAL_SUBNET", "y", 1);
}

// Open MPI would bind the first rank of every host to the same core, and spin there.
void have_ranks_share_cores() {
  // The first is Open MPI 5's name for the second.
  set_unless_chosen("PRTE_MCA_hwloc_default_binding_policy", "none", {"OMPI_MCA_hwloc_base_binding_policy"});
  set_unless_chosen("OMPI_MCA_hwloc_base_binding_policy", "none");
  set_unless_chosen("OMPI_MCA_mpi_yield_when_idle", "1");
}

EnvironmentChanges::EnvironmentChanges() : before_(environment_now()) {}

void EnvironmentChanges::print() const {
  for (const std::string& entry : environment_now()) {
    if (!before_.contains(entry)) std::cerr << "roce: set " + entry + '\n';
  }
}

}  // namespace roced::tools
