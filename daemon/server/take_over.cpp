#include "daemon/server/take_over.h"

#include <poll.h>
#include <sys/fsuid.h>
#include <sys/socket.h>

#include "daemon/cm/connection.h"
#include "daemon/transport/queue_pair.h"
#include "daemon/worker/worker.h"
#include "ipc/cm_messages.h"

namespace roced::server {
namespace {

constexpr uint32_t kMoreDescriptors = UINT32_MAX;

[[noreturn]] void throw_gone() { throw ipc::Error(ECONNRESET, "the other daemon has gone, or has given up"); }

}  // namespace

StateVersion StateVersion::own() {
  using namespace transport;
  uint32_t sizes = 0;
  for (const size_t size :
       {sizeof(QpRecord), sizeof(Scratch), sizeof(SendWork), sizeof(HeldCompletion), sizeof(CopyEntry),
        sizeof(Counters), sizeof(Address), sizeof(wire::Packet), sizeof(cm::Connection), sizeof(ipc::CmEvent)})
    sizes = sizes * 31 + size;
  return {state::kVersion, sizes};
}

OtherDaemon OtherDaemon::connect_to(const std::string& path, const std::optional<Account>& user) {
  ipc::Fd socket = ipc::Fd::checked(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket");
  const sockaddr_un address = ipc::socket_address(path);
  const auto try_connecting = [&] {
    return connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ? 0 : errno;
  };
  int error = try_connecting();
  // The service's root may not override a file's mode.
  if (error == EACCES && user) {
    const int own = setfsuid(user->uid);
    error = try_connecting();
    setfsuid(own);
  }
  if (error == ENOENT || error == ECONNREFUSED)
    throw ipc::Error(error, "no daemon is listening at " + path + "; start without --take-over");
  if (error != 0) throw ipc::Error(error, "cannot connect to " + path + ": " + std::generic_category().message(error));
  ucred peer{};
  socklen_t size = sizeof peer;
  ipc::require(getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
                   (peer.uid == 0 || peer.uid == geteuid() || (user && peer.uid == user->uid)),
               EPERM, "the running daemon was started by another user; take over as that user");
  OtherDaemon other(std::move(socket));
  other.allow(std::chrono::seconds(60));
  other.post(static_cast<uint32_t>(ipc::Type::kHello), ipc::body_of(ipc::Hello{{}, ipc::kProtocolVersion}), {});
  try {
    other.next();
  } catch (const ipc::Error& refusal) {
    if (refusal.code() != EPROTONOSUPPORT) throw;
    throw ipc::Error(EPROTONOSUPPORT,
                     "the running daemon's programs have rings of another version; restart it and them");
  }
  return other;
}

void OtherDaemon::allow(transport::Time duration) { deadline_ = worker::clock_now() + duration; }

void OtherDaemon::await(short event) const {
  for (pollfd watch{socket_.get(), event, 0};;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(
        std::min<transport::Time>(deadline_ - worker::clock_now(), std::chrono::hours(1)));
    if (poll(&watch, 1, static_cast<int>(std::max<int64_t>(left.count(), 0))) > 0) return;
    ipc::require(left.count() > 0, ETIMEDOUT, "the other daemon did not answer in time");
  }
}

void OtherDaemon::post(uint32_t head, std::string_view body, std::span<const int> fds) const {
  while (!ipc::send_message(socket_.get(), head, body, fds)) {
    if (errno == EPIPE || errno == ECONNRESET) throw_gone();
    if (errno != EAGAIN) ipc::throw_errno("sending to the other daemon");
    await(POLLOUT);
  }
}

ipc::Message OtherDaemon::next() const {
  await(POLLIN);
  std::optional<ipc::Message> message = ipc::receive_message(socket_.get());
  if (!message) throw_gone();
  if (message->head != 0 && message->head != kMoreDescriptors)
    throw ipc::Error(static_cast<int>(message->head), message->body);
  return std::move(*message);
}

void OtherDaemon::ask(ipc::Type request) const {
  post(static_cast<uint32_t>(request), ipc::body_of(StateVersion::own()), {});
}

void OtherDaemon::send(const state::Image& image) const {
  for (std::span rest = image.fds(); !rest.empty();) {
    const std::span some = rest.first(std::min<size_t>(rest.size(), ipc::kMaxWorkers));
    post(kMoreDescriptors, {}, some);
    rest = rest.subspan(some.size());
  }
  post(0, ipc::body_of(std::array{image.size(), image.fds().size()}), std::array{image.file().get()});
}

state::Image OtherDaemon::receive() const {
  std::vector<ipc::Fd> fds;
  ipc::Message message = next();
  for (; message.head == kMoreDescriptors; message = next()) std::ranges::move(message.fds, std::back_inserter(fds));
  const auto [bytes, descriptors] = ipc::body_as<std::array<size_t, 2>>(message);
  ipc::require(message.fds.size() == 1 && fds.size() == descriptors, EMFILE, "descriptors ran out; raise `ulimit -n`");
  return {std::move(message.fds.front()), bytes, std::move(fds)};
}

void OtherDaemon::refuse(const ipc::Error& error) const {
  ipc::send_message(socket_.get(), error.code(), error.what());
}

}  // namespace roced::server
