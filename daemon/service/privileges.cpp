#include "daemon/service/privileges.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "ipc/support/error.h"

namespace roced::service {
namespace {

constexpr uint64_t capability(int number) { return uint64_t{1} << number; }

// Netlink queries and multicast joins need nothing.
uint64_t needed_later(const net::PortOptions& port) {
  // To make the kernel look for a neighbour, and to open sockets again when the interface changes or comes back.
  constexpr uint64_t kForPacket = capability(CAP_NET_RAW);
  // Drivers that share their device with the kernel go on steering it and pinning memory.
  constexpr uint64_t kForDriver = kForPacket | capability(CAP_NET_ADMIN) | capability(CAP_IPC_LOCK);
  if (port.kind == net::PortKind::kSharedLink || port.kind == net::PortKind::kRouted ||
      port.driver == net::SocketKind::kUdp)
    return 0;
  if (port.kind == net::PortKind::kDpdk) return kForDriver;
  return port.driver == net::SocketKind::kPacket ? kForPacket : kForDriver | capability(CAP_BPF);
}

// Credentials belong to each thread, and some threads are DPDK's. So each is sent a signal, and changes its own.
struct Confinement {
  const server::Account* account = nullptr;
  uint64_t kept = 0;
  std::atomic<int> result = 0;
} confinement;

// Gives an errno. Safe in a signal handler. The C library's calls would reach for the other threads.
int confine_this_thread() {
  if (const server::Account* account = confinement.account) {
    int death_signal = 0;  // a change of user clears it
    prctl(PR_GET_PDEATHSIG, &death_signal);
    if (prctl(PR_SET_KEEPCAPS, 1UL) != 0 ||
        syscall(SYS_setgroups, account->groups.size(), account->groups.data()) != 0 ||
        syscall(SYS_setresgid, account->gid, account->gid, account->gid) != 0 ||
        syscall(SYS_setresuid, account->uid, account->uid, account->uid) != 0) {
      return errno;
    }
    prctl(PR_SET_PDEATHSIG, static_cast<unsigned long>(death_signal));
  }
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  if (syscall(SYS_capget, &header, sets.data()) != 0) return errno;
  for (size_t half = 0; half < sets.size(); half++) {
    const auto kept = static_cast<uint32_t>(sets[half].permitted & confinement.kept >> 32 * half);
    sets[half] = {.effective = kept, .permitted = kept, .inheritable = 0};
  }
  return syscall(SYS_capset, &header, sets.data()) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) == 0 ? 0
                                                                                                               : errno;
}

void on_confinement_signal(int /*signal*/) {
  const int saved = errno;
  confinement.result = confine_this_thread();
  errno = saved;
}

int confine_other_thread(pid_t thread) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  confinement.result = EINPROGRESS;
  syscall(SYS_tgkill, getpid(), thread, SIGRTMIN);
  while (confinement.result == EINPROGRESS) {
    if (syscall(SYS_tgkill, getpid(), thread, 0) != 0) return 0;  // it has ended
    if (std::chrono::steady_clock::now() > deadline) return ETIMEDOUT;
    std::this_thread::sleep_for(100us);
  }
  return confinement.result;
}

// The kernel lists its own helpers among them, which take no signals and run no code of ours.
std::vector<pid_t> other_threads() {
  std::vector<pid_t> threads;
#ifdef __SANITIZE_THREAD__
  return threads;  // TSan has a thread that takes no signals, and holds back the others'. Such a build is only for
                   // tests.
#endif
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    const pid_t thread = std::stoi(task.path().filename());
    if (thread != syscall(SYS_gettid) && !name.starts_with("vhost-") && !name.starts_with("iou-"))
      threads.push_back(thread);
  }
  return threads;
}

int confine_all_threads(const server::Account* account, uint64_t kept) {
  confinement.account = account;
  confinement.kept = kept;
  struct sigaction action {};
  action.sa_handler = on_confinement_signal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGRTMIN, &action, nullptr);
  const std::vector<pid_t> threads = other_threads();
  int error = confine_this_thread();
  for (size_t i = 0; i < threads.size() && error == 0; i++) error = confine_other_thread(threads[i]);
  if (error == 0) std::signal(SIGRTMIN, SIG_DFL);
  return error;
}

}  // namespace

void become(const server::Account& user) {
  if (user.uid == geteuid()) return;
  if (const int error = confine_all_threads(&user, ~uint64_t{0}); error != 0) {
    throw ipc::Error(error, "cannot become the user " + user.name + ": " + std::generic_category().message(error) +
                                "; start the daemon as root");
  }
}

void drop_privileges(const net::Options& network) {
  // Root owns the system's files anyway, and may have been given a socket in another user's folder.
  uint64_t kept = geteuid() == 0 ? capability(CAP_DAC_OVERRIDE) : 0;
  for (const net::PortOptions& port : network.ports) kept |= needed_later(port);
  if (const int error = confine_all_threads(nullptr, kept); error != 0) {
    throw ipc::Error(error, "cannot drop privileges: " + std::generic_category().message(error));
  }
}

}  // namespace roced::service
