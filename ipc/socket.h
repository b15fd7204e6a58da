// The control socket: where it is, and messages that carry descriptors.
#pragma once

#include <sys/un.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ipc/fd.h"

namespace roced::ipc {

constexpr const char* kSystemSocket = "/run/roced/roced.sock";

// Where a daemon run by this user listens unless told otherwise: ROCED_SOCKET, or a place of the user's own.
std::string default_socket_path();
// Where a client looks: the default, or the system daemon's socket if only that exists.
std::string find_socket_path();
// Throws Error if the path does not fit.
sockaddr_un socket_address(const std::string& path);

struct Message {
  uint32_t head = 0;  // a request's Type or a reply's errno
  std::string body;
  std::vector<Fd> fds;
};

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Both retry after a signal, and fail with errno set. A closed peer is ECONNRESET, a malformed message EBADMSG.
bool send_message(int socket, uint32_t head, std::string_view body, std::span<const int> fds = {});
std::optional<Message> receive_message(int socket);

}  // namespace roced::ipc
