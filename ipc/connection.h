#pragma once

#include <functional>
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
      return body_as<typename R::Reply>(message);
    }
  }

  // Has `step` run after every reply, before any thread can send the next request. Set it before sharing this.
  void after_each_reply(std::function<void()> step) { after_reply_ = std::move(step); }

  int fd() const { return socket_.get(); }
  bool daemon_gone() const;
  // The daemon then frees all that this connection owns, and closes its end.
  void hang_up() const;
  // For a forked child: lets go of the parent's socket, so that the daemon sees the parent exit.
  void abandon() { socket_ = Fd(); }

 private:
  Message exchange_once(Type type, std::string_view body, std::span<const int> fds);
  Message exchange(Type type, std::string_view body, std::span<const int> fds);

  std::string path_;
  Fd socket_;
  std::mutex mutex_;
  Welcome welcome_{};
  std::function<void()> after_reply_;
};

}  // namespace roced::ipc
