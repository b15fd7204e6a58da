// The checks of this machine.
#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "ipc/support/fd.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/sysfs.h"
#include "tools/run.h"

namespace roced::tools {
namespace {

namespace fs = std::filesystem;
using Level = Finding::Level;

std::vector<unsigned> cores_listed_in(const std::string& file) {
  return cores_in(first_line_of("/sys/devices/system/cpu/" + file));
}

// A network card that has been given to a driver for DPDK.
struct BoundCard {
  std::string address, driver;
};

std::vector<BoundCard> bound_cards() {
  std::vector<BoundCard> cards;
  for (const fs::path& device : entries_of("/sys/bus/pci/devices")) {
    std::error_code none;
    const std::string driver = fs::read_symlink(device / "driver", none).filename();
    const bool for_dpdk = driver == "vfio-pci" || driver == "uio_pci_generic" || driver == "igb_uio";
    if (for_dpdk && first_line_of(device / "class").starts_with("0x02")) cards.push_back({device.filename(), driver});
  }
  return cards;
}

void check_polling_core(unsigned core, const DaemonFacts& daemon, Findings& findings) {
  if (std::ranges::count(cores_listed_in("isolated"), core) == 0) {
    findings.push_back(
        {"cores", Level::kWarning, fmt::format("core {} is polled on, and not isolated from other programs", core),
         fmt::format("boot with isolcpus={0} nohz_full={0}, or use --idle sleep", fmt::join(daemon.cores, ","))});
  }
  for (const unsigned sibling : cores_listed_in(fmt::format("cpu{}/topology/thread_siblings_list", core))) {
    if (sibling <= core || std::ranges::count(daemon.cores, sibling) == 0) continue;
    findings.push_back({"cores", Level::kWarning, fmt::format("cores {} and {} are threads of one core", core, sibling),
                        "give --cores only one of them; `lscpu -e` shows which belong together"});
  }
}

}  // namespace

void check_libraries(Findings& findings) {
  try {
    const auto [verbs, cm, discovery, redirect] = find_client_libraries();
    for (const fs::path& library : {verbs, cm, discovery, redirect}) {
      if (dlopen(library.c_str(), RTLD_NOW) != nullptr) continue;
      return findings.push_back(
          {"libraries", Level::kFailure, library.string() + " does not load: " + dlerror(),
           "run `sudo apt-get install libibverbs1 librdmacm1`; if they are there, install Roced again"});
    }
    findings.push_back(
        {"libraries", Level::kOk, "those in " + verbs.parent_path().string() + " load, with the system's"});
  } catch (const ipc::Error& error) {
    const std::string reason = error.what();
    findings.push_back(
        {"libraries", Level::kFailure, reason.substr(0, reason.find(';')), "build or install Roced again"});
  }
}

void check_cores(const std::optional<DaemonFacts>& daemon, Findings& findings) {
  const size_t online = cores_listed_in("online").size(), before = findings.size();
  const size_t workers = daemon ? std::max<size_t>(daemon->cores.size(), 1) : 0;
  if (daemon && daemon->polls) {
    if (daemon->cores.empty()) {
      findings.push_back({"cores", Level::kWarning, "the worker polls, and is not pinned",
                          "give it a core with --cores, or use --idle sleep"});
    } else if (workers >= online && online != 0) {
      findings.push_back({"cores", Level::kWarning, "workers poll on every core, and leave none for programs",
                          "give --cores fewer, or use --idle sleep"});
    } else {
      for (const unsigned core : daemon->cores) check_polling_core(core, *daemon, findings);
    }
  }
  if (findings.size() != before) return;
  findings.push_back(
      {"cores", Level::kOk,
       fmt::format("{} online, {} of them taken by polling workers", online, daemon && daemon->polls ? workers : 0)});
}

void check_hugepages(Findings& findings) {
  uint64_t total = 0, unused = 0;
  for (const fs::path& size : entries_of("/sys/kernel/mm/hugepages")) {
    const std::string name = size.filename();  // as in "hugepages-2048kB"
    const uint64_t kilobytes = std::atoll(name.c_str() + name.find('-') + 1);
    total += kilobytes * std::atoll(first_line_of(size / "nr_hugepages").c_str());
    unused += kilobytes * std::atoll(first_line_of(size / "free_hugepages").c_str());
  }
  if (total != 0) {
    return findings.push_back(
        {"hugepages", Level::kOk, fmt::format("{} of {} MiB are free", unused >> 10, total >> 10)});
  }
  const std::vector<BoundCard> cards = bound_cards();
  findings.push_back({"hugepages", cards.empty() ? Level::kNote : Level::kWarning,
                      cards.empty() ? "there are none; only a PCI device under --dpdk needs them"
                                    : "there are none, and --dpdk " + cards.front().address + " would need them",
                      "run `sudo sysctl vm.nr_hugepages=64`"});
}

void check_iommu(Findings& findings) {
  const bool present = std::ranges::any_of(entries_of("/sys/kernel/iommu_groups"), [](const fs::path& group) {
    return first_line_of(group / "name") != "vfio-noiommu";
  });
  const std::string enable = "turn on VT-d or AMD-Vi in the firmware, and boot with intel_iommu=on iommu=pt";
  const size_t before = findings.size();
  for (const BoundCard& card : bound_cards()) {
    if (present && card.driver == "vfio-pci") continue;
    findings.push_back({"iommu", Level::kWarning,
                        card.address + " is bound to " + card.driver + " with no IOMMU, so it can reach all memory",
                        present ? "run `sudo dpdk-devbind.py -b vfio-pci " + card.address + "`" : enable});
  }
  if (findings.size() != before) return;
  findings.push_back(
      present ? Finding{"iommu", Level::kOk, "it is on"}
              : Finding{"iommu", Level::kNote, "it is off; only a PCI device under --dpdk needs it", enable});
}

// Root has CAP_IPC_LOCK, to which the limit does not apply.
void check_memlock(Findings& findings) {
  constexpr rlim_t kEnough = 256 << 20;
  const std::vector<BoundCard> cards = bound_cards();
  const auto card = std::ranges::find(cards, "vfio-pci", &BoundCard::driver);
  rlimit limit{};
  if (card == cards.end() || geteuid() == 0 || getrlimit(RLIMIT_MEMLOCK, &limit) != 0) return;
  if (limit.rlim_cur >= kEnough) return findings.push_back({"memlock", Level::kOk, "the limit leaves room for vfio"});
  findings.push_back({"memlock", Level::kWarning,
                      fmt::format("this user may lock {} KiB, and --dpdk {} locks all of its buffers",
                                  limit.rlim_cur >> 10, card->address),
                      "raise memlock in /etc/security/limits.conf, or LimitMEMLOCK= for a service"});
}

void check_userfaultfd(Findings& findings) {
  const ipc::Fd by_call(static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC)));
  const bool absent = !by_call && errno == ENOSYS;
  if (by_call || ipc::Fd(open("/dev/userfaultfd", O_RDWR | O_CLOEXEC)))
    return findings.push_back({"userfaultfd", Level::kOk, "this user may use it"});
  if (const char* mode = std::getenv("ROCED_MEMORY"); mode == nullptr || std::string_view(mode) != "move")
    return findings.push_back({"userfaultfd", Level::kOk, "only ROCED_MEMORY=move needs it"});
  const char* grant = absent ? "use a kernel, or a container profile, that has userfaultfd"
                      : access("/dev/userfaultfd", F_OK) == 0 ? "let this user read and write /dev/userfaultfd"
                                                              : "run `sudo sysctl vm.unprivileged_userfaultfd=1`";
  findings.push_back(
      {"userfaultfd", Level::kWarning,
       "this user may not use it, so with ROCED_MEMORY=move a system call that writes to pages as they move fails",
       std::string(grant) + ", or unset ROCED_MEMORY"});
}

void check_kernel(Findings& findings) {
  using Version = std::pair<int, int>;
  constexpr std::array<std::pair<Version, const char*>, 7> kNeeds{{
      {{5, 10}, "Roced is not tested"},
      {{5, 11}, "ROCED_MEMORY=move needs a privilege in programs with threads"},
      {{5, 14}, "registration does not fault pages in"},
      {{5, 18}, "af_xdp may refuse a large MTU"},
      {{5, 19}, "moved pages may stay shared (on Arm, threads prevent moving before 6.10)"},
      {{6, 2}, "af_packet cannot read a udp port on the same machine"},
      {{6, 6}, "af_packet is slower"},
  }};
  utsname system{};
  uname(&system);
  Version own;
  char dot = 0;
  std::istringstream(system.release) >> own.first >> dot >> own.second;
  std::string text = fmt::format("Linux {}.{}", own.first, own.second);
  for (const auto& [version, lack] : kNeeds) {
    if (own < version) text += fmt::format("; before {}.{}, {}", version.first, version.second, lack);
  }
  const Level level = own < kNeeds.front().first  ? Level::kWarning
                      : own < kNeeds.back().first ? Level::kNote
                                                  : Level::kOk;
  findings.push_back(
      {"kernel", level, text, level == Level::kOk ? "" : "use a newer kernel, if you need one of these"});
}

}  // namespace roced::tools
