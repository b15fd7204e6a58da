#include "daemon/server/listener.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <filesystem>

#include "ipc/device_tree.h"
#include "ipc/socket.h"

namespace roced::server {
namespace {

ipc::Fd open_spare() { return ipc::Fd(open("/dev/null", O_RDONLY | O_CLOEXEC)); }

ipc::Fd take_lock(const std::string& path) {
  const std::string name = path + ".lock";
  for (;;) {
    // In /tmp, fs.protected_regular refuses O_CREAT even to root for a file that another user has left.
    ipc::Fd lock(open(name.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
    if (!lock) lock = ipc::Fd(open(name.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    if (const int error = errno; !lock) {
      throw ipc::Error(error, "cannot listen at " + path + ": " + std::generic_category().message(error) +
                                  "; choose another place with --socket");
    }
    if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
      throw ipc::Error(EADDRINUSE, "another daemon is listening at " + path + "; choose another with --socket");
    }
    // A daemon that was just leaving may have unlinked the file.
    struct stat status {};
    if (fstat(lock.get(), &status) != 0 || status.st_nlink != 0) return lock;
  }
}

// Gives whether it was made. Its mode lets everybody reach the socket, whose own mode decides.
bool make_socket_folder(const std::filesystem::path& socket) {
  const std::filesystem::path folder = socket.parent_path();
  const mode_t old_mask = umask(0);
  const bool made = mkdir(folder.c_str(), 0755) == 0;
  const int error = errno;
  umask(old_mask);
  if (made || folder.empty() || access(folder.c_str(), F_OK) == 0) return made;
  throw ipc::Error(error, "cannot make the folder for " + socket.string() + ": " +
                              std::generic_category().message(error) + "; choose another place with --socket");
}

// Anybody can make a folder in /tmp before the daemon does, and then swap its files for links.
void refuse_strangers_folder(const std::filesystem::path& folder, const std::optional<Account>& user) {
  struct stat own {
  }, above{};
  if (lstat(folder.c_str(), &own) != 0 || stat(folder.parent_path().c_str(), &above) != 0) return;
  const bool trusted = own.st_uid == 0 || own.st_uid == geteuid() || (user && own.st_uid == user->uid);
  if (trusted || (above.st_mode & (S_ISVTX | S_IWOTH)) != (S_ISVTX | S_IWOTH)) return;
  throw ipc::Error(EPERM, folder.string() + " belongs to user " + std::to_string(own.st_uid) +
                              "; remove it, or choose another place with --socket");
}

// The lock says that no live daemon has the tree. One that was killed may have left it as another user, who then also
// has the lock's file. A stranger's folder is left alone.
void clear_dead_daemons_tree(const std::string& path, const ipc::Fd& lock) {
  const std::string tree = path + ipc::kDeviceTreeSuffix;
  struct stat left {};
  struct stat locked {};
  if (lstat(tree.c_str(), &left) != 0 || fstat(lock.get(), &locked) != 0) return;
  std::error_code ignored;
  if (left.st_uid == locked.st_uid || left.st_uid == geteuid()) std::filesystem::remove_all(tree, ignored);
}

void give(const std::string& path, std::optional<uid_t> owner, std::optional<gid_t> group) {
  if ((!owner && !group) || lchown(path.c_str(), owner.value_or(-1), group.value_or(-1)) == 0) return;
  const int error = errno;
  throw ipc::Error(error, "cannot set the owner and group of " + path + ": " + std::generic_category().message(error) +
                              "; start the daemon as root, or name only its own user and groups");
}

}  // namespace

Listener::Listener(std::string path, const SocketAccess& access, const std::optional<Account>& user)
    : path_(std::move(path)), owner_(access.owner), ancestor_(access.ancestor), spare_(open_spare()) {
  ipc::socket_address(path_);
  std::error_code ignored;
  const std::filesystem::file_status existing = std::filesystem::symlink_status(path_, ignored);
  if (exists(existing) && !is_socket(existing)) throw ipc::Error(EEXIST, path_ + " exists and is not a socket");
  const std::filesystem::path folder = std::filesystem::path(path_).parent_path();
  const bool own_folder = make_socket_folder(path_) || path_ == ipc::kSystemSocket;
  refuse_strangers_folder(folder, user);
  lock_ = take_lock(path_);
  clear_dead_daemons_tree(path_, lock_);
  SocketAccess wanted = access;
  if (access.group) wanted.mode = access.mode.value_or(0660);
  if (access.ancestor) wanted.mode = wanted.mode.value_or(0666);  // a descendant may have become any user
  if (user) wanted.owner = access.owner.value_or(user->uid);
  if (user) wanted.group = access.group.value_or(user->gid);
  try {
    open_socket(wanted);
    if (user) give(path_ + ".lock", user->uid, user->gid);
    if (user && own_folder) give(folder, user->uid, user->gid);
  } catch (const ipc::Error&) {
    remove_files();
    throw;
  }
}

Listener::Listener(std::string path, const SocketAccess& access, ipc::Fd socket, ipc::Fd lock)
    : path_(std::move(path)),
      owner_(access.owner),
      ancestor_(access.ancestor),
      lock_(std::move(lock)),
      socket_(std::move(socket)),
      spare_(open_spare()),
      owns_files_(false) {}

Listener::~Listener() {
  if (owns_files_) remove_files();
}

// Nobody can connect until it listens, and by then its rights are set.
void Listener::open_socket(const SocketAccess& access) {
  const sockaddr_un address = ipc::socket_address(path_);
  unlink(path_.c_str());
  socket_ = ipc::Fd::checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket");
  // Unlike chmod, the umask cannot be led to another file by a link.
  const mode_t old_mask = umask(0);
  umask(access.mode ? ~*access.mode & 0777 : old_mask);
  const bool bound = bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  umask(old_mask);
  if (bound) give(path_, access.owner, access.group);
  if (!bound || listen(socket_.get(), SOMAXCONN) != 0) ipc::throw_errno("cannot listen at " + path_);
}

void Listener::remove_files() const {
  unlink(path_.c_str());
  unlink((path_ + ".lock").c_str());
}

std::string Listener::objection_to(const ucred& peer) const {
  if (!ancestor_ || peer.uid == 0 || peer.uid == geteuid() || peer.uid == owner_ || ancestor_->has_descendant(peer))
    return {};
  return fmt::format(
      "the daemon at {} serves only descendants of process {}. {}, or give `roce run --private` a --socket-group or "
      "--socket-mode that admits this program.",
      path_, ancestor_->pid(),
      ancestor_->is_visible() ? "Start this program from there" : "Mount a /proc for the daemon's PID namespace");
}

void Listener::abandon() const {
  if (!owns_files_) return;
  clear_dead_daemons_tree(path_, lock_);
  remove_files();
}

ipc::Fd Listener::accept() {
  const auto next = [&] { return ipc::Fd(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)); };
  ipc::Fd client = next();
  if (!client && (errno == EMFILE || errno == ENFILE)) {
    // Left waiting, the connection would keep the socket readable for ever.
    spare_ = ipc::Fd();
    turn_away(next(), EMFILE, "the daemon is out of file descriptors; raise its limit (ulimit -n)");
    spare_ = open_spare();
    if (!std::exchange(turning_away_, true))
      spdlog::warn("turning programs away: the daemon is out of file descriptors; raise its limit (ulimit -n)");
  } else if (client) {
    turning_away_ = false;
  }
  return client;
}

void turn_away(const ipc::Fd& socket, int error, std::string_view reason) {
  // Closing a socket with an unread request in it would reset it, and lose the reply. The request is read with no
  // room for its descriptors, so none is ever the daemon's to close.
  shutdown(socket.get(), SHUT_RD);
  recv(socket.get(), nullptr, 0, 0);
  ipc::send_message(socket.get(), error, reason);
}

}  // namespace roced::server
