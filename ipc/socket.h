// The control socket: where it is, and messages that carry descriptors.
#pragma once

#include <sys/un.h>

#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ipc/support/fd.h"

namespace roced::ipc {

constexpr const char* kSystemSocket = "/run/roced/roced.sock";

// Where a daemon run by this user listens unless told otherwise: ROCED_SOCKET, or a place of the user's own.
std::string default_socket_path();
// Where a client looks: the default, or the system daemon's socket if only that exists.
std::string find_socket_path();
// A leading "~/" or "~USER/" becomes the home folder, as a shell does not make it after --flag= or in a file.
// Throws std::invalid_argument if there is no such folder.
std::string expand_home(const std::string& path);
// Throws Error if the path does not fit.
sockaddr_un socket_address(const std::string& path);

struct Message {
  uint32_t head = 0;  // a request's Type or a reply's errno
  std::string body;
  std::vector<Fd> fds;
};

// The writing end of a new stream. The other end is appended to `reader_fds`: nothing can be sent back through it, and
// it does not poll as writable while the writer lives. Throws Error.
Fd make_one_way_socket(std::vector<Fd>& reader_fds);
// Gives the reader a new edge, as epoll(7) calls it, if it has anything to read. This takes no room in the stream.
void renew_edge(int writer);
// As recv, for the reading end. It gives 0 once the writer has gone and all has been read.
ssize_t receive_one_way(int reader, void* data, size_t bytes, int flags);

// Throws Error if the body has another size.
template <class Body>
Body body_as(const Message& message) {
  Body body;
  require(message.body.size() == sizeof body, EPROTO, "the message has the wrong size");
  std::memcpy(&body, message.body.data(), sizeof body);
  return body;
}

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// For replies: whatever the padding holds must not leave the daemon.
template <class Body>
std::string body_of(Body body) {
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&body);
#endif
  return std::string(bytes_of(body));
}

// Both retry after a signal, and fail with errno set. A closed peer is ECONNRESET, a malformed message EBADMSG.
bool send_message(int socket, uint32_t head, std::string_view body, std::span<const int> fds = {});
std::optional<Message> receive_message(int socket);

// Whether the other end has closed, or nothing more can be read.
bool has_hung_up(int socket);

}  // namespace roced::ipc
