// How a new daemon takes over from a running one, through a connection to its control socket.
//
//   The new daemon                                    The old daemon
//   greets, and asks for an introduction              compares the versions, and gives it
//   starts DPDK and its workers, and holds those      goes on as usual
//   asks for the hand-over                            stops serving calls, and sends the outline
//   builds the objects, and says so                   holds its workers, and sends their progress
//   loads that, opens DPDK's devices, and says so     lets go, and exits
//   releases its workers
//
// If anything fails before the old daemon has let go, that goes on, and the new one must exit.
#pragma once

#include <map>

#include "daemon/server/accounts.h"
#include "daemon/state/image.h"
#include "daemon/transport/time.h"
#include "ipc/messages.h"
#include "ipc/socket.h"

namespace roced::server {

// The body of both requests. The sizes catch a change that has come without a new version.
struct StateVersion {
  static StateVersion own();
  bool operator==(const StateVersion&) const = default;

  uint32_t number, sizes;
};

// What the new daemon needs in order to start.
struct Introduction {
  void carry(state::Image& image) {
    image.carry(pid, fixed_settings, environment, socket, lock, metrics_address, metrics);
  }

  pid_t pid = 0;
  std::map<std::string, std::string> fixed_settings, environment;
  ipc::Fd socket, lock;
  std::string metrics_address;
  ipc::Fd metrics;
};

// One daemon's end of that connection. Each call throws ipc::Error if the other has failed or gone, or at the deadline.
class OtherDaemon {
 public:
  // For the new daemon, which is to become `user`.
  static OtherDaemon connect_to(const std::string& path, const std::optional<Account>& user);
  explicit OtherDaemon(ipc::Fd socket) : socket_(std::move(socket)) {}

  void allow(transport::Time duration);

  void ask(ipc::Type request) const;
  void send(const state::Image& image) const;
  state::Image receive() const;
  // That a step is done.
  void confirm() const { post(0, {}, {}); }
  void await_confirmation() const { next(); }
  // It never throws.
  void refuse(const ipc::Error& error) const;

 private:
  void await(short event) const;
  void post(uint32_t head, std::string_view body, std::span<const int> fds) const;
  ipc::Message next() const;

  ipc::Fd socket_;
  transport::Time deadline_ = transport::kNever;
};

}  // namespace roced::server
