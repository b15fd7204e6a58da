#include "ipc/connection.h"

#include <sys/socket.h>
#include <valgrind/memcheck.h>

#include <cstdlib>
#include <thread>

#include "ipc/support/uncancellable.h"

namespace roced::ipc {
namespace {

constexpr time_t kHelloSeconds = 10;

void set_timeouts(int socket, time_t seconds) {
  const timeval timeout{seconds, 0};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) setsockopt(socket, SOL_SOCKET, option, &timeout, sizeof timeout);
}

// A client hands the daemon its memory, so a stranger must not be able to wait at the default path.
void check_owner(int socket, const std::string& path) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) throw_errno("SO_PEERCRED");
  if (peer.uid == 0 || peer.uid == geteuid()) return;
  const char* named = secure_getenv("ROCED_SOCKET");
  if (named != nullptr && path == named) return;
  throw Error(EPERM, "the daemon at " + path + " belongs to user " + std::to_string(peer.uid) +
                         ". To trust it with this program's memory, name it in ROCED_SOCKET.");
}

}  // namespace

Connection::Connection(const std::string& path)
    : path_(path), socket_(Fd::checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "socket")) {
  const sockaddr_un address = socket_address(path);
  set_timeouts(socket_.get(), kHelloSeconds);
  if (TEMP_FAILURE_RETRY(connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address)) != 0) {
    if (errno != ENOENT && errno != ECONNREFUSED) throw_errno("cannot connect to the daemon at " + path);
    throw Error(ENODEV, "no daemon is listening at " + path +
                            ". Start `roced`, set ROCED_SOCKET to a running one, or use `roce run --private -- CMD`.");
  }
  check_owner(socket_.get(), path);
  welcome_ = call(Hello{{}, kProtocolVersion});
  require(welcome_.device_count <= kMaxDevices && welcome_.workers <= kMaxWorkers, EPROTO,
          "the daemon's greeting is malformed");
  set_timeouts(socket_.get(), 0);
}

uint32_t Connection::device_named(const std::string& name) const {
  std::string names;
  for (uint32_t number = 0; number < welcome_.device_count; number++) {
    if (name == welcome_.devices[number].name.data()) return number;
    names.append(number == 0 ? "" : ", ").append(welcome_.devices[number].name.data());
  }
  throw Error(ENODEV, "there is no device '" + name + "'; the daemon has " + names);
}

bool Connection::daemon_gone() const { return !socket_ || has_hung_up(socket_.get()); }

void Connection::hang_up() const { shutdown(socket_.get(), SHUT_WR); }

Message Connection::exchange(Type type, std::string_view body, std::span<const int> fds) {
  using namespace std::chrono_literals;
  for (std::chrono::microseconds pause = 100us;; pause = std::min<std::chrono::microseconds>(2 * pause, 20ms)) {
    Message reply = exchange_once(type, body, fds);
    if (reply.head == 0) return reply;
    if (reply.head != EINPROGRESS) throw Error(static_cast<int>(reply.head), reply.body);
    std::this_thread::sleep_for(pause);
  }
}

Message Connection::exchange_once(Type type, std::string_view body, std::span<const int> fds) {
  // Tested before the lock, which a thread of the parent may have held at the fork.
  require(static_cast<bool>(socket_), kDaemonGone, "this device was opened before fork(); open it again in the child");
  const Uncancellable uncancellable;  // or the reply would be left for the next caller
  const std::lock_guard lock(mutex_);
  // A request has padding, and fields that its mask leaves unused.
  VALGRIND_MAKE_MEM_DEFINED(body.data(), body.size());
  std::optional<Message> reply;
  // A daemon that turns a client away says why and hangs up, so read even after a failed send.
  if (send_message(socket_.get(), static_cast<uint32_t>(type), body, fds) || errno == EPIPE) {
    reply = receive_message(socket_.get());
  }
  if (!reply) {
    if (errno == EAGAIN) throw Error(ETIMEDOUT, "the daemon at " + path_ + " does not answer. Restart it.");
    if (errno != EPIPE && errno != ECONNRESET) throw_errno("talking to the daemon at " + path_);
    throw Error(kDaemonGone, "the daemon at " + path_ + " has gone. Restart it, then open the device again.");
  }
  if (after_reply_) after_reply_();
  return std::move(*reply);
}

}  // namespace roced::ipc
