#pragma once

#include <cstring>
#include <mutex>
#include <string>
#include <type_traits>

#include "ipc/messages.h"
#include "ipc/socket.h"

namespace roced::ipc {

// The errno of any call once the daemon has gone.
constexpr int kDaemonGone = EIO;

// The client's end of the control socket. Thread-safe. Every failure throws an Error that says what to do.
class Connection {
 public:
  explicit Connection(const std::string& path);

  const Welcome& welcome() const { return welcome_; }

  // The number of a device. The error for an unknown name lists those that there are.
  uint32_t device_named(const std::string& name) const;

  template <class R>
  auto call(const R& request, std::span<const int> fds = {}, std::vector<Fd>* received = nullptr) {
    Message message = exchange(R::kType, bytes_of(request), fds);
    if (received != nullptr) *received = std::move(message.fds);
    if constexpr (std::is_same_v<typename R::Reply, Json>) {
      return message.body;
    } else {
      typename R::Reply reply;
      require(message.body.size() == sizeof reply, EPROTO, "the daemon's reply has the wrong size");
      std::memcpy(&reply, message.body.data(), sizeof reply);
      return reply;
    }
  }

  bool daemon_gone() const;
  // For a forked child: lets go of the parent's socket, so that the daemon sees the parent exit.
  void abandon() { socket_ = Fd(); }

 private:
  Message exchange_once(Type type, std::string_view body, std::span<const int> fds);
  Message exchange(Type type, std::string_view body, std::span<const int> fds);

  std::string path_;
  Fd socket_;
  std::mutex mutex_;
  Welcome welcome_{};
};

}  // namespace roced::ipc
