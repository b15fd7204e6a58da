#include "daemon/net/shared_memory/shared_port.h"

#include <fcntl.h>
#include <rte_ether.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "daemon/net/log.h"
#include "daemon/net/shared_memory/shared_rings.h"
#include "ipc/socket.h"

namespace roced::net {
namespace {

constexpr uint32_t kGreeting = 0x524C0002;  // the low half is the version of the rings' layout
constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

ipc::Fd open_unix_socket() { return ipc::Fd::checked(socket(AF_UNIX, SOCK_SEQPACKET | kSocketFlags, 0), "socket"); }

}  // namespace

SharedPort::SharedPort(const PortSetup& setup) : StandalonePort(setup), poller_(setup.poller) {
  wire::Mac mac{};
  rte_eth_random_addr(mac.data());
  set_mac(mac);
  device_.driver = "shared_link";
  if (setup.takes_over) return;
  ipc::socket_address(options_.name);
  struct stat status {};
  ipc::require(lstat(options_.name.c_str(), &status) != 0 || S_ISSOCK(status.st_mode), EEXIST,
               "that file is not a socket; choose another path");
  lock_ =
      ipc::Fd(open((options_.name + ".lock").c_str(), O_RDONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0666));
  if (!lock_) {
    const int error = errno;
    throw ipc::Error(error, "cannot make its lock: " + std::generic_category().message(error) +
                                "; choose a path in a folder that both daemons can write");
  }
  seek_peer();
}

SharedPort::~SharedPort() {
  if (listener_) unlink(options_.name.c_str());
}

void SharedPort::tick() {
  StandalonePort::tick();
  try {
    if (!peer_ && !listener_) seek_peer();
  } catch (const ipc::Error& error) {
    complain(error.what());
  }
}

void SharedPort::seek_peer() {
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) == 0) return listen();
  const sockaddr_un address = ipc::socket_address(options_.name);
  ipc::Fd peer = open_unix_socket();
  if (connect(peer.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0)
    return greet(std::move(peer));
  ipc::require(errno != EACCES, EACCES,
               "this user may not connect to it; run both daemons as one user, or relax the umask");
}

void SharedPort::listen() {
  const sockaddr_un address = ipc::socket_address(options_.name);
  struct stat status {};
  if (lstat(address.sun_path, &status) == 0 && S_ISSOCK(status.st_mode)) unlink(address.sun_path);
  ipc::Fd listener = open_unix_socket();
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(listener.get(), 4) != 0) {
    ipc::throw_errno("cannot listen there");
  }
  listener_ = std::move(listener);
  watch_listener();
}

void SharedPort::watch_listener() {
  poller_.watch(listener_.get(), [this] {
    ipc::Fd peer(accept4(listener_.get(), nullptr, nullptr, kSocketFlags));
    if (peer && !peer_) greet(std::move(peer));
  });
}

void SharedPort::carry(state::Image& image) {
  image.carry(lock_, listener_, peer_, our_rings_, their_rings_);
  if (!image.is_loading()) return;
  set_mac(device_.mac);
  if (listener_) watch_listener();
  if (peer_) poller_.watch(peer_.get(), [this] { hear_peer(); });
}

void SharedPort::resume() {
  if (device_.up || their_rings_.empty()) return;
  set_drivers(open_shared_queues(our_rings_, their_rings_, queues_.size(), queues_.front(), pool_));
  set_link(true);
}

void SharedPort::greet(ipc::Fd peer) {
  try {
    our_rings_ = make_shared_rings(queues_.size());
    std::vector<int> fds(our_rings_.size());
    std::ranges::transform(our_rings_, fds.begin(), &ipc::Fd::get);
    if (!ipc::send_message(peer.get(), kGreeting, {}, fds)) return;
    poller_.watch(peer.get(), [this] { hear_peer(); });
    peer_ = std::move(peer);
  } catch (const ipc::Error& error) {
    complain(error.what());
  }
}

// The peer says one thing, its greeting. Whatever follows is its end.
void SharedPort::hear_peer() {
  std::optional<ipc::Message> greeting = ipc::receive_message(peer_.get());
  if (!greeting && errno == EAGAIN) return;
  if (device_.up) return disconnect();
  try {
    ipc::require(greeting.has_value(), EBUSY, "the daemon there hung up; a link joins only two");
    ipc::require(greeting->head == kGreeting, EPROTO, "the peer is not a roced of this version");
    their_rings_ = std::move(greeting->fds);
    ipc::require(!their_rings_.empty(), EPROTO, "the peer's rings are not as expected");
    SharedPort::resume();
    last_complaint_.clear();
  } catch (const ipc::Error& error) {
    complain(error.what());
    disconnect();
  }
}

void SharedPort::disconnect() {
  set_link(false);
  close_drivers();
  poller_.forget(peer_.get());
  peer_ = {};
  our_rings_.clear();
  their_rings_.clear();
}

void SharedPort::complain(const std::string& reason) {
  if (std::exchange(last_complaint_, reason) != reason) log_warning(options_.flag() + ": " + reason);
}

}  // namespace roced::net
