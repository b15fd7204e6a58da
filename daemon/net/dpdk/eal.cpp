#include "daemon/net/dpdk/eal.h"

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <rte_log.h>
#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <boost/algorithm/string/join.hpp>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <string>
#include <vector>

#include "daemon/net/dpdk/dpdk_needs.h"
#include "daemon/net/dpdk/last_words.h"
#include "daemon/net/driver_deadline.h"
#include "daemon/net/log.h"
#include "ipc/support/fd.h"

namespace roced::net {
namespace {

// The EAL insists on making a directory even when it will write nothing there.
class RuntimeDirectory {
 public:
  RuntimeDirectory() {
    const char* temporary = secure_getenv("TMPDIR");
    const std::string parent = temporary != nullptr && *temporary != '\0' ? temporary : "/tmp";
    path_ = parent + "/roced-eal-XXXXXX";
    if (mkdtemp(path_.data()) == nullptr)
      ipc::throw_errno("cannot make a folder in " + parent + " (TMPDIR chooses the place)");
    setenv("RUNTIME_DIRECTORY", path_.c_str(), 1);
  }
  RuntimeDirectory(const RuntimeDirectory&) = delete;
  RuntimeDirectory& operator=(const RuntimeDirectory&) = delete;
  ~RuntimeDirectory() { remove(); }

 private:
  void remove() const {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::string path_;
  const DeadlineCleanup cleanup_{[this] { remove(); }};
};

struct DpdkMessages {
  std::mutex mutex;
  std::vector<std::string> kept;
  bool logged = false;
  bool dma_refused = false;
} messages;

ssize_t write_message(void* /*cookie*/, const char* bytes, size_t size) {
  std::string line(bytes, size);
  std::ranges::replace(line, '\n', ' ');
  line.erase(line.find_last_not_of(' ') + 1);
  const std::lock_guard lock(messages.mutex);
  messages.dma_refused |= line.find("set up DMA remapping") != std::string::npos;
  messages.logged ? log_warning("DPDK: " + line) : messages.kept.push_back(line);
  return static_cast<ssize_t>(size);
}

// Ours come first, and each is left out if the user's flags decide the same thing.
std::vector<std::string> eal_words(const Options& options, size_t megabytes) {
  const auto given = [&](std::initializer_list<std::string_view> flags) {
    return std::ranges::any_of(options.eal, [&](const std::string& word) {
      return std::ranges::any_of(flags, [&](std::string_view flag) { return word.starts_with(flag); });
    });
  };
  std::vector<std::string> words{"roced", "--log-level=*:error"};
  // From 25.11 on, DPDK also refuses a flag that comes twice.
  const auto offer = [&](const std::string& flag, std::initializer_list<std::string_view> rivals = {}) {
    if (!given({std::string_view(flag).substr(0, flag.find('='))}) && !given(rivals)) words.push_back(flag);
  };
  offer("--no-telemetry", {"--telemetry"});
  bool hugepages = given({"--huge-", "--socket-mem", "--numa-mem", "--socket-limit", "--numa-limit", "--in-memory",
                          "--single-file-segments", "--match-allocations"}),
       hardware = false;
  for (const PortOptions& port : options.ports) {
    if (port.kind != PortKind::kDpdk) continue;
    try {
      if (!options.takes_over) check_device(port.name);
      if (needs_hugepages(port.name) && !given({"--no-huge"})) {
        check_hugepages(megabytes * 3 / 4);  // buffers waste less of a large page
        hugepages = true;
      }
    } catch (const ipc::Error& error) {
      throw ipc::Error(error.code(), port.flag() + ": " + error.what());
    }
    for (const std::string& device : is_virtual(port.name) ? pci_devices_of(port.name) : std::vector{port.name}) {
      // The user may have allowed a member already, to give it arguments.
      const std::string name = device_name(device);
      const auto allows_it = [&](const std::string& word) {
        const size_t start = word.starts_with("--allow=") ? 8 : word.starts_with("-a") ? 2 : 0;
        return device_name(word.substr(start)) == name;
      };
      if (!options.takes_over && (!is_virtual(port.name) || std::ranges::none_of(options.eal, allows_it)))
        words.insert(words.end(), {"-a", device});
      hardware = true;
    }
  }
  ipc::require(!options.takes_over || !given({"-a", "--allow", "--vdev"}), EINVAL,
               "a device that --eal names cannot be taken over; restart the daemon");
  // With no device allowed, the EAL would probe them all.
  if (hardware && options.takes_over) words.insert(words.end(), {"-a", "ffff:ff:1f.7"});
  if (!hardware) offer("--no-pci", {"-a", "--allow", "-b", "--block"});
  if (hugepages) {
    offer(given({"--huge-", "--legacy-mem"}) ? "--no-shconf" : "--in-memory", {"--in-memory"});
    offer("--single-file-segments", {"--huge-unlink"});
  } else {
    offer("--no-huge");
    offer("--no-shconf");
    if (!given({"-m", "--memory-size"})) words.insert(words.end(), {"-m", std::to_string(megabytes)});
  }
  offer("--lcores=0@" + std::to_string(sched_getcpu()), {"-l", "-c", "--coremask"});
  words.insert(words.end(), options.eal.begin(), options.eal.end());
  return words;
}

// The EAL probes all hardware as it starts, and does not say which device it is at.
std::vector<std::string> ports_probed(const Options& options) {
  std::vector<std::string> flags;
  for (const PortOptions& port : options.ports) {
    if (port.kind == PortKind::kDpdk && (!is_virtual(port.name) || !pci_devices_of(port.name).empty()))
      flags.push_back(port.flag());
  }
  return flags;
}

}  // namespace

Eal::Eal(const Options& options, size_t megabytes) {
  std::vector<std::string> subjects = ports_probed(options);
  timeout_ = options.port_timeout * std::max<size_t>(subjects.size(), 1);
  if (!options.eal.empty()) subjects.emplace_back("a device in --eal");
  subject_ = subjects.empty() ? "DPDK" : boost::join(subjects, " or ");

  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<std::string> words = eal_words(options, megabytes);
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (std::string& word : words) arguments.push_back(word.data());

  const RuntimeDirectory directory;
  const DriverDeadline deadline(subject_, DriverDeadline::Step::kOpen, timeout_);
  rte_openlog_stream(fopencookie(nullptr, "w", {nullptr, write_message, nullptr, nullptr}));
  const char* advice = options.eal.empty() ? "" : "; check --eal";
  const LastWords last_words(take_dpdk_complaint, advice);
  if (rte_eal_init(static_cast<int>(arguments.size()), arguments.data()) < 0) {
    const int error = rte_errno;
    check_dma_mappings();
    const char* fix = error == EACCES || error == EPERM ? "; run as root" : advice;
    throw ipc::Error(error, "DPDK did not start" + take_dpdk_complaint() + ": " + rte_strerror(error) + fix);
  }
  check_dma_mappings();
  // The EAL pins its caller, and every later thread would inherit that.
  sched_setaffinity(0, sizeof allowed, &allowed);
}

Eal::~Eal() {
  const DriverDeadline deadline(subject_, DriverDeadline::Step::kClose, timeout_);
  rte_eal_cleanup();
}

std::string take_dpdk_complaint() {
  const std::lock_guard lock(messages.mutex);
  const std::vector<std::string> kept = std::exchange(messages.kept, {});
  return kept.empty() ? "" : " (" + kept.front() + ")";
}

void check_dma_mappings() {
  const std::lock_guard lock(messages.mutex);
  if (!messages.dma_refused) return;
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  const std::string cause = "the kernel would not map DPDK's memory for the device";
  if (limit.rlim_cur == RLIM_INFINITY) throw ipc::Error(EIO, cause + "; see `dmesg`, and try --eal='--iova-mode pa'");
  throw ipc::Error(ENOMEM, cause + ", and the memlock limit is " + std::to_string(limit.rlim_cur >> 10) +
                               " KiB; raise it with `ulimit -l unlimited` or LimitMEMLOCK=, or grant CAP_IPC_LOCK");
}

void log_dpdk_messages() {
  const std::lock_guard lock(messages.mutex);
  for (const std::string& line : std::exchange(messages.kept, {})) log_warning("DPDK: " + line);
  messages.logged = true;
}

// A thread that DPDK has no room for still works, through the shared pool.
void register_thread() { rte_thread_register(); }

}  // namespace roced::net
