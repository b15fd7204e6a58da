#include "tools/cluster/sockets.h"

#include <sys/socket.h>
#include <sys/stat.h>

namespace roced::tools::cluster {
namespace {

ipc::Fd open_socket() { return ipc::Fd::checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "socket"); }

}  // namespace

ipc::Fd listen_at(const std::string& path) {
  ipc::Fd listener = open_socket();
  const sockaddr_un address = ipc::socket_address(path);
  unlink(path.c_str());
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      chmod(path.c_str(), 0600) != 0 || listen(listener.get(), SOMAXCONN) != 0) {
    ipc::throw_errno("cannot listen at " + path);
  }
  return listener;
}

ipc::Fd connect_to(const std::string& path) {
  ipc::Fd connection = open_socket();
  const sockaddr_un address = ipc::socket_address(path);
  if (connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) return connection;
  ipc::require(errno != EACCES, EACCES, "only the user who started the cluster may do this");
  if (errno != ENOENT && errno != ECONNREFUSED) ipc::throw_errno("cannot connect to " + path);
  return {};
}

ipc::Fd accept_from(const ipc::Fd& listener) {
  ipc::Fd connection(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  const timeval timeout{5, 0};
  setsockopt(connection.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  return connection;
}

uint32_t count_hosts() {
  uint32_t count = 0;
  while (count < kMaxHosts && access(folder_of(count).c_str(), F_OK) == 0) count++;
  ipc::require(count != 0, ENOENT, "this works only inside a cluster, as in: roce cluster -n 2 -- bash");
  return count;
}

uint32_t find_host(const std::string& name) {
  const uint32_t count = count_hosts();
  for (uint32_t host = 0; host < count; host++) {
    if (name == name_of(host) || name == address_of(host)) return host;
  }
  throw std::invalid_argument("there is no host '" + name + "'; this cluster has node0" +
                              (count == 1 ? "" : " to " + name_of(count - 1)));
}

}  // namespace roced::tools::cluster
