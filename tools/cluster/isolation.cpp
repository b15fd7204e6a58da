#include "tools/cluster/isolation.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "ipc/socket.h"
#include "tools/run.h"

namespace roced::tools::cluster {
namespace {

namespace fs = std::filesystem;

std::string first_word_of(const std::string& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

constexpr const char* kForContainers =
    "start it with --security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined";

// Such as "user.max_net_namespaces". It is read early, because a new user namespace shows only its own limits.
std::string limit_at_zero;

void note_limits() {
  for (const char* kind : {"ipc", "uts", "pid", "mnt", "net", "user"}) {
    if (first_word_of(fmt::format("/proc/sys/user/max_{}_namespaces", kind)) == "0")
      limit_at_zero = fmt::format("user.max_{}_namespaces", kind);
  }
}

// For an errno from making a namespace or using it.
std::string remedy_for(int error) {
  const auto is = [](const char* setting, const char* value) {
    return first_word_of(std::string("/proc/sys/") + setting) == value;
  };
  if (error == ENOSPC && limit_at_zero.empty()) return "; a limit was reached, so raise it: `sysctl user` lists them";
  if (error == ENOSPC) return "; allow them with `sudo sysctl " + limit_at_zero + "=10000`";
  if (error != EPERM && error != EACCES) return "";
  if (is("kernel/unprivileged_userns_clone", "0"))
    return "; allow them with `sudo sysctl kernel.unprivileged_userns_clone=1`";
  if (prctl(PR_GET_SECCOMP) == 0 && is("kernel/apparmor_restrict_unprivileged_userns", "1"))
    return "; allow them with `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`";
  return std::string("; a chroot forbids this, and so does a container unless you ") + kForContainers;
}

void insist(bool succeeded, const std::string& what) {
  if (succeeded) return;
  const int error = errno;
  throw ipc::Error(error, "cannot " + what + ": " + std::generic_category().message(error) + remedy_for(error));
}

void write_file(const std::string& path, const std::string& text, mode_t mode = 0644) {
  const ipc::Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode));
  insist(file && write(file.get(), text.data(), text.size()) == std::ssize(text), "write " + path);
}

void mount_new(const char* type, const char* where, unsigned long flags, const char* options = nullptr) {
  insist(mount(type, where, type, flags | MS_NOSUID | MS_NODEV, options) == 0,
         fmt::format("mount {} in the cluster's namespaces", where));
}

void mount_over(const std::string& where, const std::string& source) {
  insist(mount(source.c_str(), where.c_str(), nullptr, MS_BIND | MS_REC, nullptr) == 0,
         "mount " + where + " in the cluster's namespaces");
}

// Keeps a folder within reach after something is mounted over it.
class CoveredFolder {
 public:
  explicit CoveredFolder(const char* path) : folder_(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC)) {}
  explicit operator bool() const { return static_cast<bool>(folder_); }
  std::string path() const { return "/proc/self/fd/" + std::to_string(folder_.get()); }

 private:
  ipc::Fd folder_;
};

struct Capabilities {
  Capabilities() { syscall(SYS_capget, &header, sets.data()); }
  bool has(int capability) const { return (sets[0].effective >> capability & 1) != 0; }

  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
};

// In a user namespace of its own, root would lose its rights over other users and their files.
void enter_namespaces() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  if (const Capabilities own; !own.has(CAP_SYS_ADMIN) || !own.has(CAP_NET_ADMIN) || !own.has(CAP_NET_RAW)) {
    insist(unshare(CLONE_NEWUSER) == 0, "use user namespaces, which a cluster needs");
    write_file("/proc/self/setgroups", "deny");
    write_file("/proc/self/uid_map", fmt::format("{0} {0} 1", user));
    write_file("/proc/self/gid_map", fmt::format("{0} {0} 1", group));
  }
  insist(unshare(CLONE_NEWNS | CLONE_NEWNET) == 0, "use network and mount namespaces, which a cluster needs");
  insist(mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) == 0, "mount in the cluster's namespaces");
}

// The new /run lasts no longer than the cluster's processes. It has the machine's folders, except those of daemons
// that would answer for the machine where a host should.
void replace_run() {
  const CoveredFolder old("/run");
  mount_new("tmpfs", "/run", 0, "mode=755");
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(old.path(), unreadable)) {
    const fs::path name = entry.path().filename(), place = "/run" / name;
    if (name == "roced" || name == "nscd" || name == "systemd" || place == kFolder) continue;
    if (entry.is_symlink(unreadable)) {
      fs::copy_symlink(entry.path(), place, unreadable);
    } else if (entry.is_directory(unreadable) && fs::create_directory(place)) {
      mount(entry.path().c_str(), place.c_str(), nullptr, MS_BIND | MS_REC, nullptr);
    }
  }
}

void make_files(const Shape& shape) {
  const mode_t users_mask = umask(022);
  fs::create_directory(fs::path(ipc::kSystemSocket).parent_path());
  fs::create_directories(kProgramFolder);
  fs::create_symlink(own_program(), kProgramFolder + "/roce");
  write_file(kProgramFolder + "/ssh", "#!/bin/sh\nexec " + kProgramFolder + "/roce cluster exec --shell \"$@\"\n",
             0755);
  std::string names = "127.0.0.1 localhost\n::1 localhost\n";
  for (uint32_t host = 0; host < shape.hosts; host++) {
    fs::create_directory(folder_of(host));
    for (uint32_t rail = 0; rail < shape.rails; rail++) {
      const std::string name = name_of(host) + (rail == 0 ? "" : "-rail" + std::to_string(rail));
      names += address_of(host, rail) + " " + name + "\n";
      if (shape.ipv6) names += ipv6_address_of(host, rail) + " " + name + "-ipv6\n";
    }
  }
  write_file(kHostsFile, names);
  umask(users_mask);
  mount_over("/etc/hosts", kHostsFile);
}

}  // namespace

void isolate_cluster(const Shape& shape) {
  own_program();  // which fails, with the reason, if there is no /proc
  note_limits();
  enter_namespaces();
  replace_run();
  make_files(shape);
}

pid_t fork_host() {
  constexpr int kNamespaces = CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWIPC;
  const auto child = static_cast<pid_t>(syscall(SYS_clone, kNamespaces | SIGCHLD, nullptr, nullptr, nullptr, nullptr));
  insist(child >= 0, "make a host's namespaces");
  return child;
}

void furnish_host(uint32_t host) {
  const std::string name = name_of(host);
  insist(sethostname(name.data(), name.size()) == 0, "name " + name);
  mount_new("proc", "/proc", MS_NOEXEC);
  const CoveredFolder cgroups("/sys/fs/cgroup");
  mount_new("sysfs", "/sys", MS_NOEXEC | MS_RDONLY);
  if (cgroups) mount_over("/sys/fs/cgroup", cgroups.path());
  if (fs::is_directory("/dev/shm")) mount_new("tmpfs", "/dev/shm", 0, "mode=1777");
  mount_over(fs::path(ipc::kSystemSocket).parent_path(), folder_of(host));

  const mode_t users_mask = umask(022);
  const auto replace_file = [&](const fs::path& path, const std::string& line) {
    const std::string own = folder_of(host) / path.filename();
    write_file(own, line + "\n");
    if (fs::exists(path)) mount_over(path, own);
  };
  replace_file("/etc/hostname", name);
  // UCX takes processes with the same boot id to be on one host.
  replace_file("/proc/sys/kernel/random/boot_id", first_word_of("/proc/sys/kernel/random/uuid"));
  umask(users_mask);
}

void bequeath_raw_sockets() {
  Capabilities own;
  own.sets[0].inheritable |= 1U << CAP_NET_RAW;
  if (syscall(SYS_capset, &own.header, own.sets.data()) != 0 ||
      prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_NET_RAW, 0UL, 0UL) != 0) {
    ipc::throw_errno("cannot give a host's daemon CAP_NET_RAW");
  }
}

}  // namespace roced::tools::cluster
