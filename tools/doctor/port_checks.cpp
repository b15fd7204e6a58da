// The checks of the NICs and sockets behind the daemon's devices.
#include <fmt/format.h>

#include "tools/doctor/checks.h"
#include "tools/doctor/sysfs.h"

namespace roced::tools {
namespace {

// The folders in /sys of a device's NICs.
std::vector<std::filesystem::path> cards_of(const DaemonFacts::Device& device) {
  std::vector<std::filesystem::path> cards;
  cards.reserve(device.pci_devices.size() + 1);
  for (const std::string& address : device.pci_devices) cards.emplace_back("/sys/bus/pci/devices/" + address);
  if (device.interface.empty()) return cards;
  std::error_code error;
  const auto card = std::filesystem::canonical("/sys/class/net/" + device.interface + "/device", error);
  if (!error) cards.push_back(card);
  return cards;
}

void check_numa(const DaemonFacts& daemon, const std::filesystem::path& card, Findings& findings) {
  if (cores_in(first_line_of("/sys/devices/system/node/online")).size() < 2) return;
  const std::string node = first_line_of(card / "numa_node"), list = first_line_of(card / "local_cpulist");
  if (node.empty() || node == "-1") return;
  const std::vector<unsigned> local = cores_in(list);
  const auto is_local = [&](unsigned core) { return std::ranges::count(local, core) != 0; };
  const std::string place = fmt::format("{} is on NUMA node {}", card.filename().string(), node);
  if (!daemon.cores.empty() && std::ranges::all_of(daemon.cores, is_local)) {
    return findings.push_back({"numa", Finding::Level::kOk, place + ", as are the workers"});
  }
  findings.push_back({"numa", Finding::Level::kWarning, place + ", and the workers are not held to it",
                      "choose --cores from " + list});
}

// A NIC with RoCE of its own takes UDP port 4791 before any software sees it.
void check_own_roce(const std::filesystem::path& card, Findings& findings) {
  for (const std::filesystem::path& device : entries_of(card / "infiniband")) {
    const std::filesystem::path types = device / "ports/1/gid_attrs/types";
    // With no address it has only the default GIDs, one for each version of RoCE.
    if (first_line_of(types / "0") != "RoCE v2" && first_line_of(types / "1") != "RoCE v2") continue;
    const std::string address = card.filename();
    findings.push_back(
        {"nic", Finding::Level::kWarning,
         fmt::format("{} has its own RoCE on, as {}, which takes the frames that are meant for Roced", address,
                     device.filename().string()),
         fmt::format("run `sudo devlink dev param set pci/{0} name enable_roce value false cmode driverinit` and "
                     "`sudo devlink dev reload pci/{0}`, or unload the NIC's RDMA driver",
                     address)});
  }
}

void check_socket_buffers(Findings& findings) {
  constexpr uint64_t kWanted = 4 << 20;
  const std::string limit = first_line_of("/proc/sys/net/core/rmem_max");
  if (limit.empty()) return;
  if (std::strtoull(limit.c_str(), nullptr, 10) >= kWanted) {
    return findings.push_back({"udp", Finding::Level::kOk, "a socket may have a buffer of " + limit + " bytes"});
  }
  findings.push_back(
      {"udp", Finding::Level::kWarning,
       "a socket may have a buffer of only " + limit + " bytes, so long bursts lose frames and are resent",
       fmt::format("run `sudo sysctl net.core.rmem_max={}` on the host, and restart the daemon", kWanted)});
}

}  // namespace

void check_ports(const DaemonFacts& daemon, Findings& findings) {
  for (const DaemonFacts::Device& device : daemon.devices) {
    for (const std::filesystem::path& card : cards_of(device)) {
      check_numa(daemon, card, findings);
      check_own_roce(card, findings);
    }
  }
  if (std::ranges::count(daemon.devices, "udp", &DaemonFacts::Device::driver) != 0) check_socket_buffers(findings);
}

}  // namespace roced::tools
