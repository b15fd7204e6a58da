#pragma once

#include <atomic>
#include <string>

#include "daemon/server/accounts.h"
#include "daemon/server/ancestor.h"
#include "ipc/support/fd.h"

namespace roced::server {

// The control socket. A lock file beside it tells a live daemon's socket from one that a dead daemon left.
class Listener {
 public:
  // `user` is whom the daemon will become. It gets the files, and the folder if that is the daemon's own, so that it
  // can clear them away. Throws ipc::Error.
  explicit Listener(std::string path, const SocketAccess& access = {}, const std::optional<Account>& user = {});
  // Shares a running daemon's socket. The files stay that daemon's until `claim`.
  Listener(std::string path, const SocketAccess& access, ipc::Fd socket, ipc::Fd lock);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  int fd() const { return socket_.get(); }
  const ipc::Fd& socket_fd() const { return socket_; }
  const ipc::Fd& lock_fd() const { return lock_; }
  void claim() { owns_files_ = true; }
  // An empty descriptor if there was nobody, or no descriptor for them.
  ipc::Fd accept();
  // Why a peer that the socket's mode has let in may not stay, or nothing.
  std::string objection_to(const ucred& peer) const;
  // Removes the daemon's files, for a process that will end without running destructors.
  void abandon() const;

 private:
  void open_socket(const SocketAccess& access);
  void remove_files() const;

  std::string path_;
  std::optional<uid_t> owner_;
  std::optional<Ancestor> ancestor_;
  ipc::Fd lock_, socket_, spare_;
  std::atomic<bool> owns_files_ = true;
  bool turning_away_ = false;  // for want of descriptors, which is logged once for each spell
};

// Tells a new connection why it will not be served.
void turn_away(const ipc::Fd& socket, int error, std::string_view reason);

}  // namespace roced::server
