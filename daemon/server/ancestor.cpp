#include "daemon/server/ancestor.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <optional>

namespace roced::server {
namespace {

// The descriptor stays with that process, even once another has its number.
ipc::Fd open_process(pid_t pid) {
  return ipc::Fd(open(("/proc/" + std::to_string(pid)).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
}

struct ProcessStatus {
  pid_t parent = 0;
  std::array<uid_t, 3> users{};  // real, effective and saved
};

// Nothing if the process has gone. Unlike `stat`, this file takes no lock that a process can hold for long.
std::optional<ProcessStatus> read_status(const ipc::Fd& process) {
  const ipc::Fd file(openat(process.get(), "status", O_RDONLY | O_CLOEXEC));
  std::array<char, 1024> text{};
  if (!file || read(file.get(), text.data(), text.size() - 1) <= 0) return std::nullopt;
  // The kernel escapes a line end in the process's name.
  const char *parent = std::strstr(text.data(), "\nPPid:"), *users = std::strstr(text.data(), "\nUid:");
  ProcessStatus status;
  auto& [real, effective, saved] = status.users;
  if (parent == nullptr || users == nullptr || std::sscanf(parent, " PPid: %d", &status.parent) != 1 ||
      std::sscanf(users, " Uid: %u %u %u", &real, &effective, &saved) != 3) {
    return std::nullopt;
  }
  return status;
}

// If it is of an outer one, this line has a number for each namespace from there down.
bool proc_is_of_own_namespace() {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("NSpid:")) return std::ranges::count(line, '\t') == 1;
  }
  return true;
}

}  // namespace

Ancestor::Ancestor(pid_t pid) : pid_(pid) {
  if (!proc_is_of_own_namespace()) return;
  folder_ = open_process(pid);
  if (!folder_) throw ipc::Error(ESRCH, "--only-descendants-of: there is no process " + std::to_string(pid));
}

bool Ancestor::has_descendant(const ucred& peer) const {
  if (!is_visible()) return false;
  ipc::Fd process;
  std::optional<ProcessStatus> status;
  pid_t pid = 0;
  for (int step = 0; step <= kMostGenerations; step++) {
    // The walk begins at the peer, and begins again if a process on the way ends, as in a double fork.
    if (!status) {
      process = open_process(pid = peer.pid);
      status = read_status(process);
      // The peer may have passed its socket on and ended, in the hope that a descendant gets its number.
      if (!status || std::ranges::count(status->users, peer.uid) == 0) return false;
    }
    if (pid == pid_) return read_status(folder_).has_value();
    if (status->parent == 0) return false;

    pid = status->parent;
    ipc::Fd parent = open_process(pid);
    // That was the parent only if it still is. Otherwise its number may have gone to another.
    status = read_status(process);
    status = status && status->parent == pid ? read_status(parent) : std::nullopt;
    process = std::move(parent);
  }
  return false;
}

}  // namespace roced::server
