#include "daemon/control/server.h"

#include <spdlog/spdlog.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>

#include "daemon/control/requests.h"

namespace roced::control {

Server::Server(Nic& nic, Listener& listener, const sigset_t& stop_signals)
    : nic_(nic),
      listener_(listener),
      epoll_(ipc::Fd::checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")),
      signals_(ipc::Fd::checked(signalfd(-1, &stop_signals, SFD_CLOEXEC), "signalfd")) {
  if (!watch(signals_.get()) || !watch(listener_.fd()) || !watch(nic_.refusal_log.fd())) ipc::throw_errno("epoll_ctl");
}

bool Server::watch(int fd) {
  epoll_event event{EPOLLIN, {.fd = fd}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0;
}

void Server::run() {
  for (;;) {
    epoll_event event{};
    if (epoll_wait(epoll_.get(), &event, 1, -1) != 1) continue;
    const int fd = event.data.fd;
    if (fd == signals_.get()) return log_refusals();
    if (fd == listener_.fd()) {
      accept_client();
    } else if (fd == nic_.refusal_log.fd()) {
      log_refusals();
    } else if (Client& client = clients_.at(fd); !serve(client)) {
      spdlog::debug("process {} disconnected", client.peer.pid);
      clients_.erase(fd);
    }
  }
}

void Server::accept_client() {
  Client client{listener_.accept()};
  const int fd = client.socket.get();
  socklen_t size = sizeof client.peer;
  if (!client.socket || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &client.peer, &size) != 0) return;
  if (clients_.size() == kMaxConnections || !watch(fd)) {
    return turn_away(client.socket, EUSERS, fmt::format("the daemon has its limit of {} connections", kMaxConnections));
  }
  clients_.emplace(fd, std::move(client));
}

bool Server::serve(Client& client) {
  std::optional<ipc::Message> request = ipc::receive_message(client.socket.get());
  if (!request) {
    if (errno == EBADMSG) return ipc::send_message(client.socket.get(), EPROTO, "the request is malformed");
    return errno == EAGAIN;
  }
  const ipc::Message reply = answer(nic_, clients_, client, std::move(*request));
  std::vector<int> fds;
  fds.reserve(reply.fds.size());
  for (const ipc::Fd& fd : reply.fds) fds.push_back(fd.get());
  return ipc::send_message(client.socket.get(), reply.head, reply.body, fds);
}

void Server::log_refusals() {
  nic_.refusal_log.write_pending([&](uint32_t index) { return nic_.history(index); });
}

}  // namespace roced::control
