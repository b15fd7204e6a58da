// What `roce doctor` looks at. No check changes anything.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace roced::tools {

struct Finding {
  enum class Level {
    kOk,
    kNote,     // matters only for something that is not in use
    kWarning,  // it works, but slowly or unsafely
    kFailure,  // programs cannot run
  };

  std::string check;
  Level level;
  std::string text;
  std::string fix = {};  // at every level but the first
};
using Findings = std::vector<Finding>;

struct DaemonFacts {
  struct Device {
    std::string name, driver, interface;
    uint32_t mtu;
    bool up, impaired;
    std::vector<std::string> pci_devices;
  };

  std::string version;
  int pid;
  bool polls;
  std::vector<unsigned> cores;  // empty if the worker is not pinned
  std::vector<Device> devices;
};

void check_socket(const std::string& path, Findings& findings);
// Nothing if it does not answer.
std::optional<DaemonFacts> check_daemon(const std::string& path, Findings& findings);
void check_mtu(const DaemonFacts& daemon, Findings& findings);

void check_ports(const DaemonFacts& daemon, Findings& findings);

void check_libraries(Findings& findings);
void check_cores(const std::optional<DaemonFacts>& daemon, Findings& findings);
void check_hugepages(Findings& findings);
void check_iommu(Findings& findings);
void check_memlock(Findings& findings);
void check_userfaultfd(Findings& findings);
void check_kernel(Findings& findings);

}  // namespace roced::tools
