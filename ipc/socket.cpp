#include "ipc/socket.h"

#include <poll.h>
#include <pwd.h>
#include <sys/socket.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "ipc/messages.h"

namespace roced::ipc {
namespace {

constexpr size_t kMaxFds = kMaxWorkers + 2;

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(kMaxFds * sizeof(int))> bytes{};
};

const char* setting(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr && *value != '\0' ? value : nullptr;
}

std::vector<Fd> take_fds(msghdr& header) {
  std::vector<Fd> fds;
  for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr; part = CMSG_NXTHDR(&header, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
      fds.emplace_back(fd);
    }
  }
  return fds;
}

// A socket polls as writable even when it is shut for sending, unless its buffer is full. So the buffer is made as
// small as can be, and filled with bytes that are never read. On Linux one piece is enough.
void make_unwritable(int socket) {
  constexpr int kSmallest = 1;
  constexpr std::array<char, 512> kPiece{};
  if (setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &kSmallest, sizeof kSmallest) != 0) throw_errno("SO_SNDBUF");
  for (pollfd watch{socket, POLLOUT, 0}; poll(&watch, 1, 0) != 0;) {
    if (send(socket, kPiece.data(), kPiece.size(), MSG_DONTWAIT) < 0) throw_errno("filling a socket in the daemon");
  }
}

}  // namespace

std::string expand_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t slash = std::min(path.find('/'), path.size());
  const std::string user = path.substr(1, slash - 1);
  if (const char* home = setting("HOME"); home != nullptr && user.empty()) return home + path.substr(slash);
  const passwd* account = user.empty() ? getpwuid(geteuid()) : getpwnam(user.c_str());
  if (account == nullptr)
    throw std::invalid_argument("cannot tell whose home '" + path + "' is in; give the whole path");
  return account->pw_dir + path.substr(slash);
}

std::string default_socket_path() {
  if (const char* path = setting("ROCED_SOCKET")) return path;
  if (geteuid() == 0) return kSystemSocket;
  if (const char* directory = setting("XDG_RUNTIME_DIR")) return std::string(directory) + "/roced/roced.sock";
  return "/tmp/roced-" + std::to_string(geteuid()) + "/roced.sock";
}

std::string find_socket_path() {
  std::string path = default_socket_path();
  if (setting("ROCED_SOCKET") == nullptr && access(path.c_str(), F_OK) != 0 && access(kSystemSocket, F_OK) == 0) {
    return kSystemSocket;
  }
  return path;
}

sockaddr_un socket_address(const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  if (path.empty() || path.size() >= sizeof address.sun_path) {
    throw Error(ENAMETOOLONG, "the socket path '" + path + "' must have 1 to 107 bytes");
  }
  path.copy(address.sun_path, path.size());
  return address;
}

// The writer is shut for reading already, so this changes nothing, but the kernel still wakes the other end.
void renew_edge(int writer) { shutdown(writer, SHUT_RD); }

// The writer closes with the filling unread, which the kernel reports once, as a reset.
ssize_t receive_one_way(int reader, void* data, size_t bytes, int flags) {
  const ssize_t size = recv(reader, data, bytes, flags);
  return size < 0 && errno == ECONNRESET ? 0 : size;
}

Fd make_one_way_socket(std::vector<Fd>& reader_fds) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) throw_errno("socketpair in the daemon");
  Fd writer(ends[0]);
  reader_fds.push_back(Fd(ends[1]));
  make_unwritable(ends[1]);
  shutdown(writer.get(), SHUT_RD);
  return writer;
}

bool has_hung_up(int socket) {
  pollfd watch{socket, POLLRDHUP, 0};
  return poll(&watch, 1, 0) > 0;
}

bool send_message(int socket, uint32_t head, std::string_view body, std::span<const int> fds) {
  std::array<iovec, 2> parts{{{&head, sizeof head}, {const_cast<char*>(body.data()), body.size()}}};
  msghdr header{};
  header.msg_iov = parts.data();
  header.msg_iovlen = parts.size();
  ControlBuffer control;
  if (!fds.empty()) {
    require(fds.size() <= kMaxFds, EINVAL, "too many descriptors for one message");
    header.msg_control = &control;
    header.msg_controllen = CMSG_SPACE(fds.size_bytes());
    cmsghdr* part = CMSG_FIRSTHDR(&header);
    part->cmsg_level = SOL_SOCKET;
    part->cmsg_type = SCM_RIGHTS;
    part->cmsg_len = CMSG_LEN(fds.size_bytes());
    std::memcpy(CMSG_DATA(part), fds.data(), fds.size_bytes());
  }
  return TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_NOSIGNAL)) >= 0;
}

std::optional<Message> receive_message(int socket) {
  Message message;
  const auto buffer = std::make_unique_for_overwrite<std::array<char, kMaxMessageBytes>>();
  std::array<iovec, 2> parts{{{&message.head, sizeof message.head}, {buffer->data(), buffer->size()}}};
  ControlBuffer control;
  msghdr header{};
  header.msg_iov = parts.data();
  header.msg_iovlen = parts.size();
  header.msg_control = &control;
  header.msg_controllen = sizeof control;
  const ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &header, MSG_CMSG_CLOEXEC));
  if (size < 0) return std::nullopt;
  // If descriptors ran out, some are missing here. Whoever expects them counts them.
  message.fds = take_fds(header);
  if (static_cast<size_t>(size) < sizeof message.head || (header.msg_flags & MSG_TRUNC) != 0) {
    errno = size == 0 ? ECONNRESET : EBADMSG;
    return std::nullopt;
  }
  message.body.assign(buffer->data(), size - sizeof message.head);
  return message;
}

}  // namespace roced::ipc
