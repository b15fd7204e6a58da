#include "bench/perf/peer.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <thread>

namespace roced::perf {
namespace {

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Addresses resolve(const Options& options) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = options.server.empty() ? AI_PASSIVE : 0;
  addrinfo* found = nullptr;
  const int error = getaddrinfo(options.server.empty() ? nullptr : options.server.c_str(),
                                std::to_string(options.tcp_port).c_str(), &hints, &found);
  if (error != 0) throw std::runtime_error("cannot resolve " + options.server + ": " + gai_strerror(error));
  return {found, freeaddrinfo};
}

void set_option(const ipc::Fd& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

ipc::Fd connect_to_server(const Options& options) {
  constexpr int kAttempts = 250;
  const Addresses addresses = resolve(options);
  for (int attempt = 1;; attempt++) {
    bool refused = false;
    for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
      ipc::Fd fd(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
      if (fd && connect(fd.get(), address->ai_addr, address->ai_addrlen) == 0) return fd;
      refused |= errno == ECONNREFUSED;
    }
    if (!refused || attempt == kAttempts) ipc::throw_errno("cannot connect to " + options.server);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

// An IPv6 socket serves IPv4 as well, so it is preferred.
ipc::Fd accept_client(const Options& options) {
  const Addresses addresses = resolve(options);
  for (const int family : {AF_INET6, AF_INET}) {
    for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
      if (address->ai_family != family) continue;
      const ipc::Fd fd(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
      set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
      if (family == AF_INET6) set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
      if (bind(fd.get(), address->ai_addr, address->ai_addrlen) != 0 || listen(fd.get(), 1) != 0) continue;
      return ipc::Fd::checked(accept4(fd.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept");
    }
  }
  ipc::throw_errno("cannot listen on port " + std::to_string(options.tcp_port));
}

[[noreturn]] void lost() { throw std::runtime_error("the other side has gone"); }

}  // namespace

Peer::Peer(const Options& options)
    : client_(!options.server.empty()), socket_(client_ ? connect_to_server(options) : accept_client(options)) {
  set_option(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
}

void Peer::send(const nlohmann::json& message) {
  const std::string out = message.dump() + '\n';
  if (::send(socket_.get(), out.data(), out.size(), MSG_NOSIGNAL) != static_cast<ssize_t>(out.size())) lost();
}

nlohmann::json Peer::receive() {
  constexpr size_t kLongestLine = 1 << 20;
  while (unread_.empty() ||
         (unread_.front() == '{' && unread_.size() < kLongestLine && unread_.find('\n') == std::string::npos)) {
    std::array<char, 16384> piece;
    const ssize_t count = recv(socket_.get(), piece.data(), piece.size(), 0);
    if (count <= 0) lost();
    unread_.append(piece.data(), count);
  }
  const size_t end = unread_.find('\n');
  nlohmann::json message = nlohmann::json::parse(unread_.substr(0, end), nullptr, false);
  if (end == std::string::npos || !message.is_object()) throw std::runtime_error("the other side is not roce-perf");
  unread_.erase(0, end + 1);
  return message;
}

// One at a time: two long messages could each wait for the other to be read.
nlohmann::json Peer::exchange(const nlohmann::json& message) {
  if (client_) send(message);
  nlohmann::json reply = receive();
  if (!client_) send(message);
  return reply;
}

bool Peer::has_spoken() const {
  pollfd watch{socket_.get(), POLLIN, 0};
  return !unread_.empty() || poll(&watch, 1, 0) > 0;
}

void Peer::check_alive() const {
  pollfd watch{socket_.get(), POLLRDHUP, 0};
  if (poll(&watch, 1, 0) > 0) lost();
}

}  // namespace roced::perf
