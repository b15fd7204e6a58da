#include "daemon/server/listener.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <filesystem>

#include "ipc/socket.h"

namespace roced::server {
namespace {

ipc::Fd open_spare() { return ipc::Fd(open("/dev/null", O_RDONLY | O_CLOEXEC)); }

ipc::Fd take_lock(const std::string& path) {
  const std::string name = path + ".lock";
  for (;;) {
    ipc::Fd lock(open(name.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    if (!lock) ipc::throw_errno("cannot listen at " + path);
    if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
      throw ipc::Error(EADDRINUSE, "another daemon is listening at " + path + "; choose another with --socket");
    }
    // A daemon that was just leaving may have unlinked the file.
    struct stat status {};
    if (fstat(lock.get(), &status) != 0 || status.st_nlink != 0) return lock;
  }
}

// Gives whether it was made. Its mode lets everybody reach the socket, whose own mode decides.
bool make_socket_folder(const std::filesystem::path& folder) {
  const mode_t old_mask = umask(0);
  const bool made = mkdir(folder.c_str(), 0755) == 0;
  umask(old_mask);
  return made;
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

void give(const std::string& path, std::optional<uid_t> owner, std::optional<gid_t> group) {
  if ((!owner && !group) || lchown(path.c_str(), owner.value_or(-1), group.value_or(-1)) == 0) return;
  const int error = errno;
  throw ipc::Error(error, "cannot set the owner and group of " + path + ": " + std::generic_category().message(error) +
                              "; start the daemon as root, or name only its own user and groups");
}

}  // namespace

Listener::Listener(std::string path, const SocketAccess& access, const std::optional<Account>& user)
    : path_(std::move(path)), spare_(open_spare()) {
  ipc::socket_address(path_);
  std::error_code ignored;
  const std::filesystem::file_status existing = std::filesystem::symlink_status(path_, ignored);
  if (exists(existing) && !is_socket(existing)) throw ipc::Error(EEXIST, path_ + " exists and is not a socket");
  const std::filesystem::path folder = std::filesystem::path(path_).parent_path();
  const bool own_folder = make_socket_folder(folder) || path_ == ipc::kSystemSocket;
  refuse_strangers_folder(folder, user);
  lock_ = take_lock(path_);
  SocketAccess wanted = access;
  if (access.group) wanted.mode = access.mode.value_or(0660);
  if (user) wanted = {access.owner.value_or(user->uid), access.group.value_or(user->gid), wanted.mode};
  try {
    open_socket(wanted);
    if (user) give(path_ + ".lock", user->uid, user->gid);
    if (user && own_folder) give(folder, user->uid, user->gid);
  } catch (const ipc::Error&) {
    remove_files();
    throw;
  }
}

Listener::~Listener() { remove_files(); }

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

ipc::Fd Listener::accept() {
  const auto next = [&] { return ipc::Fd(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)); };
  ipc::Fd client = next();
  if (!client && (errno == EMFILE || errno == ENFILE)) {
    // Left waiting, the connection would keep the socket readable for ever.
    spare_ = ipc::Fd();
    turn_away(next(), EMFILE, "the daemon is out of file descriptors; raise its limit (ulimit -n)");
    spare_ = open_spare();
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
