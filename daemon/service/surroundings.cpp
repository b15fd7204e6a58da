#include "daemon/service/surroundings.h"

#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "ipc/support/error.h"

namespace roced::service {
namespace {

constexpr rlim_t kFewestDescriptors = 32;
// Below this, the queues of a single ordinary program do not fit.
constexpr rlim_t kSmallestFileLimit = 64 << 20;

rlim_t raise_limit(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(resource, &limit);
  return limit.rlim_cur;
}

}  // namespace

void prepare_surroundings() {
  std::signal(SIGXFSZ, SIG_IGN);  // the call then fails with EFBIG
  if (const rlim_t most = raise_limit(RLIMIT_NOFILE); most < kFewestDescriptors) {
    throw ipc::Error(EMFILE,
                     fmt::format("a limit of {} open files is too low; raise `ulimit -n` to 1024 or more", most));
  }
  if (const rlim_t most = raise_limit(RLIMIT_FSIZE); most < kSmallestFileLimit) {
    throw ipc::Error(EFBIG,
                     fmt::format("files are limited to {} KiB, which also limits shared memory; raise `ulimit -f` "
                                 "to unlimited",
                                 most >> 10));
  }
  ipc::require(access("/proc/self/task", F_OK) == 0, ENOENT,
               "/proc is not mounted, and the daemon needs it; run `mount -t proc proc /proc`");
  ipc::require(access("/sys/devices/system/cpu", F_OK) == 0, ENOENT,
               "/sys is not mounted, and DPDK finds the cores there; run `mount -t sysfs sysfs /sys`");
}

ipc::Fd detach() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) ipc::throw_errno("pipe");
  const ipc::Fd reader(ends[0]);
  ipc::Fd writer(ends[1]);
  const pid_t child = fork();
  if (child < 0) ipc::throw_errno("fork");
  if (child != 0) {
    writer = {};
    char ready = 0;
    _exit(TEMP_FAILURE_RETRY(read(reader.get(), &ready, 1)) == 1 ? 0 : 1);
  }
  // An orphan from the start, so that systemd is its parent by the time that it hears of it.
  if (setsid() < 0 || fork() != 0) _exit(0);
  return writer;
}

void give_way() {
  std::error_code ignored;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", ignored))
    setpriority(PRIO_PROCESS, std::stoi(task.path().filename()), 10);
}

}  // namespace roced::service
