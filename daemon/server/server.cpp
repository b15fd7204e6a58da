#include "daemon/server/server.h"

#include <linux/sockios.h>
#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include "daemon/control/rules/rule_requests.h"
#include "daemon/observe/rule_reports.h"
#include "daemon/server/close_timeout.h"

namespace roced::server {
namespace {

constexpr size_t kKeptForOperators = 16;  // connections
constexpr std::chrono::seconds kShutdownTimeout(1);

bool has_unread_replies(const Client& client) {
  int bytes = 0;
  return ioctl(client.socket.get(), SIOCOUTQ, &bytes) == 0 && bytes > 0;
}

}  // namespace

Server::Server(control::SharedState& shared, Listener& listener, const sigset_t& stop_signals)
    : shared_(shared),
      listener_(listener),
      epoll_(ipc::make_epoll()),
      signals_(ipc::Fd::checked(signalfd(-1, &stop_signals, SFD_CLOEXEC), "signalfd")) {
  if (!watch(signals_.get())) ipc::throw_errno("epoll_ctl");
  on_readable(listener_.fd(), [this] { accept_client(); });
  on_readable(descriptor_receiver_.fd(), [this] { take_deliveries(); });
  on_readable(shared_.ended_engines.get(), [this] { follow_ended_engine(); });
  on_readable(shared_.event_backlogs.fd(), [this] { shared_.event_backlogs.send(); });
  on_readable(shared_.strands.fd(), [this] { shared_.strands.acknowledge(); });
  on_readable_as_job(shared_.keys.refusal_log.fd(), [this] { log_refusals(); });
  on_readable_as_job(shared_.rules.fd(), [this] { follow_rule_timer(daemon()); });
  on_readable(cm_.fd(), [this] { cm_.run(); });
  if (shared_.network.fd() >= 0) on_readable(shared_.network.fd(), [this] { follow_network(); });
}

void Server::on_readable(int fd, std::function<void()> handler) {
  if (!watch(fd)) ipc::throw_errno("epoll_ctl");
  handlers_[fd] = std::move(handler);
}

void Server::on_readable_as_job(int fd, std::function<void()> handler) {
  const auto set_events = [this, fd](uint32_t events) {
    epoll_event event{events, {.fd = fd}};
    epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event);
  };
  on_readable(fd, [this, set_events, handler = std::move(handler)] {
    set_events(0);
    shared_.strands.post(chores_, [set_events, handler] {
      handler();
      set_events(EPOLLIN);
    });
  });
}

void Server::forget(int fd) {
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  handlers_.erase(fd);
}

bool Server::watch(int fd) {
  epoll_event event{EPOLLIN, {.fd = fd}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0;
}

std::optional<pid_t> Server::run() {
  for (;;) {
    const int timeout = shared_.strands.run();
    close_sockets();
    if (const std::optional<int> socket = std::exchange(next_daemon_, std::nullopt)) {
      const pid_t pid = clients_.at(*socket).peer.pid;
      if (hand_over(clients_.at(*socket))) return pid;
      continue;
    }
    epoll_event event{};
    if (epoll_wait(epoll_.get(), &event, 1, timeout) != 1) continue;
    const int fd = event.data.fd;
    if (fd == signals_.get()) return shut_down(), std::nullopt;
    if (const auto found = handlers_.find(fd); found != handlers_.end()) {
      const std::function<void()> handler = found->second;  // it may forget itself
      handler();
    } else {
      schedule(clients_.at(fd));
    }
  }
}

void Server::accept_client() {
  const CloseTimeout close_timeout;
  Client client{listener_.accept()};
  const int fd = client.socket.get();
  socklen_t size = sizeof client.peer;
  if (!client.socket || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &client.peer, &size) != 0) return;
  if (const std::string reason = listener_.objection_to(client.peer); !reason.empty())
    return turn_away(client.socket, EACCES, reason);
  if (const std::string reason = no_room_for(client); !reason.empty()) return turn_away(client.socket, EUSERS, reason);
  if (!watch(fd)) return turn_away(client.socket, EUSERS, "the daemon cannot watch another connection");
  clients_.emplace(fd, std::move(client));
}

std::string Server::no_room_for(const Client& client) const {
  if (clients_.size() + (client.is_privileged() ? 0 : kKeptForOperators) >= kMaxConnections)
    return fmt::format("the daemon has its limit of {} connections", kMaxConnections);
  if (client.is_privileged()) return {};
  const uint64_t own =
      std::ranges::count_if(clients_, [&](const auto& item) { return item.second.peer.uid == client.peer.uid; });
  const uint64_t limit =
      std::min(shared_.protection.user_connections, ipc::user_share(kMaxConnections, clients_.size() - own));
  return own < limit ? "" : fmt::format("this user has its limit of {} connections to the daemon", limit);
}

// A socket whose request must wait its turn is not watched meanwhile.
void Server::schedule(Client& client) {
  const bool queued = !client.strand.idle();
  if (queued) forget(client.socket.get());
  shared_.strands.post(client.strand, [this, &client, queued] {
    if (client.finished || client.receiving_descriptors) return;
    !queued || watch(client.socket.get()) ? attend(client) : finish(client);
  });
}

void Server::attend(Client& client) {
  const int fd = client.socket.get();
  if (!client.is_privileged()) {
    msghdr next{};
    if (recvmsg(fd, &next, MSG_PEEK) < 0) return errno == EAGAIN ? void() : finish(client);
    if ((next.msg_flags & MSG_CTRUNC) != 0) {
      client.receiving_descriptors = descriptor_receiver_.fetch(fd);
      return client.receiving_descriptors ? forget(fd) : finish(client);
    }
  }
  std::optional<ipc::Message> request = ipc::receive_message(fd);
  const int error = errno;
  if (!serve(client, std::move(request), error)) finish(client);
}

void Server::take_deliveries() {
  for (DescriptorReceiver::Delivery& taken : descriptor_receiver_.take()) {
    Client& client = clients_.at(taken.socket);
    const auto delivery = std::make_shared<DescriptorReceiver::Delivery>(std::move(taken));
    shared_.strands.post(client.strand, [this, &client, delivery] {
      client.receiving_descriptors = false;
      if (client.finished || !serve(client, std::move(delivery->request), delivery->error) || !watch(delivery->socket))
        finish(client);
    });
  }
}

bool Server::serve(Client& client, std::optional<ipc::Message> request, int error) {
  if (!request) {
    if (error == EBADMSG) return send_reply(client, {EPROTO, "the request is malformed", {}});
    if (error == EBADF) return send_reply(client, {EINVAL, "a descriptor is not of a file in memory", {}});
    return error == EAGAIN;
  }
  if (const ipc::Type type{request->head}; type == ipc::Type::kIntroduce || type == ipc::Type::kHandOver)
    return serve_next_daemon(client, *request);
  const ipc::Message reply = answer(daemon(), client, std::move(*request));
  return !client.finished && send_reply(client, reply);
}

// Descriptors that wait in a socket count against a limit of the sender's, which all clients depend on.
bool Server::send_reply(const Client& client, const ipc::Message& reply) {
  if (!reply.fds.empty() && has_unread_replies(client)) return false;
  std::vector<int> fds;
  fds.reserve(reply.fds.size());
  for (const ipc::Fd& fd : reply.fds) fds.push_back(fd.get());
  return ipc::send_message(client.socket.get(), reply.head, reply.body, fds);
}

void Server::finish(Client& client) {
  if (std::exchange(client.finished, true)) return;
  observe::note_left_behind(daemon(), client, true);
  if (next_daemon_ == client.socket.get()) next_daemon_.reset();
  forget(client.socket.get());
  shutdown(client.socket.get(), SHUT_RD);  // ends any wait for its copy engine
  shared_.strands.post(client.strand, [this, &client] { tear_down(client); });
}

void Server::tear_down(Client& client) {
  const int fd = client.socket.get();
  client.context.reset();
  client.capture.reset();
  cm_.disconnected(fd);
  spdlog::debug("process {} disconnected", client.peer.pid);
  torn_down_.insert(fd);
}

// The socket closes last, since that tells the client that no worker will touch its memory again.
void Server::close_sockets() {
  std::erase_if(torn_down_, [&](int fd) {
    const Client& client = clients_.at(fd);
    if (!client.strand.idle() || client.receiving_descriptors) return false;
    const CloseTimeout close_timeout;
    shutdown(fd, SHUT_WR);  // another daemon may still have a copy
    clients_.erase(fd);
    return true;
  });
}

void Server::follow_ended_engine() {
  epoll_event event{};
  if (epoll_wait(shared_.ended_engines.get(), &event, 1, 0) != 1) return;
  Client& client = clients_.at(event.data.fd);
  if (!ipc::has_hung_up(client.socket.get()))
    spdlog::warn("process {} has lost its device, because its copy engine was killed", client.peer.pid);
  finish(client);
}

// Each QP sends the ACKs that it owes, and only then does its peer hear that the connection is over.
void Server::shut_down() {
  for (auto& [fd, client] : clients_) finish(client);
  shared_.strands.drain();
  const auto is_unanswered = [](const auto& item) { return item.second.state == cm::State::kDreqSent; };
  const transport::Time deadline = worker::clock_now() + kShutdownTimeout;
  while (std::ranges::any_of(cm_.manager().agent().connections(), is_unanswered) && worker::clock_now() < deadline) {
    std::array<pollfd, 2> sources{{{cm_.fd(), POLLIN, 0}, {shared_.network.fd(), POLLIN, 0}}};
    poll(sources.data(), sources.size(), 50);
    if (sources[1].revents != 0) follow_network();
    cm_.run();
  }
  close_sockets();
  log_refusals();
}

void Server::follow_network() {
  for (const net::Network::Change& change : shared_.network.poll()) daemon().follow(change);
}

void Server::log_refusals() {
  shared_.keys.refusal_log.write_pending([&](uint32_t index) { return shared_.keys.history(index, shared_.workers); });
}

}  // namespace roced::server
