// Both sides of the steps in take_over.h.
#include <poll.h>
#include <spdlog/spdlog.h>

#include "daemon/control/objects/carry.h"
#include "daemon/server/server.h"

namespace roced::server {
namespace {

using namespace std::chrono_literals;

// The second keeps within the unit's watchdog. The third is for a new daemon that hangs; one that dies is noticed at
// once.
constexpr transport::Time kLongestCall = 1s, kLongestOutline = 15s, kLongestPause = 2s;

}  // namespace

bool Server::serve_next_daemon(Client& client, const ipc::Message& request) try {
  ipc::require(client.is_privileged(), EPERM, "only root and the daemon's own user may take over");
  ipc::require(client.lanes != 0 && !client.context, EPROTO, "a take-over needs a connection of its own");
  if (const auto version = ipc::body_as<StateVersion>(request); version != StateVersion::own()) {
    throw ipc::Error(
        EPROTONOSUPPORT,
        fmt::format("the running daemon's state has version {}.{:x}, and the new one's {}.{:x}; restart it instead",
                    StateVersion::own().number, StateVersion::own().sizes, version.number, version.sizes));
  }
  if (ipc::Type{request.head} == ipc::Type::kHandOver) {
    ipc::require(!next_daemon_, EBUSY, "another daemon is taking over");
    next_daemon_ = client.socket.get();
    return true;
  }
  introduction.pid = getpid();
  state::Image image;
  image.carry(introduction);
  OtherDaemon next(client.socket.duplicate());
  next.allow({});
  next.send(image);
  return true;
} catch (const ipc::Error& error) {
  return send_reply(client, {static_cast<uint32_t>(error.code()), error.what(), {}});
}

// Requests that have not been read stay in their sockets, for whichever daemon goes on.
void Server::finish_jobs() {
  const auto is_busy = [](const auto& item) { return !item.second.strand.idle() || item.second.receiving_descriptors; };
  for (const transport::Time deadline = worker::clock_now() + kLongestCall;;) {
    shared_.strands.run();
    close_sockets();
    const auto busy = std::ranges::find_if(clients_, is_busy);
    if (busy == clients_.end() && chores_.idle()) return;
    if (worker::clock_now() >= deadline) {
      throw ipc::Error(EBUSY,
                       busy == clients_.end()
                           ? "a worker is stalled"
                           : fmt::format("a call of process {} is waiting for its memory, or for a stalled worker",
                                         busy->second.peer.pid));
    }
    std::array<pollfd, 2> sources{{{shared_.strands.fd(), POLLIN, 0}, {descriptor_receiver_.fd(), POLLIN, 0}}};
    poll(sources.data(), sources.size(), 1);
    shared_.strands.acknowledge();
    take_deliveries();
    follow_ended_engine();
  }
}

bool Server::hand_over(Client& client) {
  const int socket = client.socket.get();
  const pid_t pid = client.peer.pid;
  std::optional<OtherDaemon> next;
  const transport::Time start = worker::clock_now();
  try {
    next.emplace(client.socket.duplicate());
    finish_jobs();
    next->allow(kLongestOutline);
    {
      state::Image outline;
      control::carry_outline(outline, daemon(), socket);
      next->send(outline);
    }
    pause_and_hand_over(*next);
    spdlog::info("process {} has taken over; calls waited for {} ms", pid, (worker::clock_now() - start) / 1ms);
    return true;
  } catch (const std::exception& error) {
    const auto* known = dynamic_cast<const ipc::Error*>(&error);
    if (next) next->refuse({known != nullptr ? known->code() : ENOMEM, error.what()});
    spdlog::warn("process {} has not taken over: {}", pid, error.what());
    if (clients_.contains(socket)) finish(clients_.at(socket));
    return false;
  }
}

void Server::pause_and_hand_over(OtherDaemon& next) {
  state::Image progress(control::room_for_progress(daemon()));
  next.await_confirmation();
  const transport::Time start = worker::clock_now();
  shared_.workers.hold();
  try {
    progress.put(start);
    control::carry_progress(progress, daemon());
    spdlog::debug("saved {} bytes of progress after {} us", progress.size(), (worker::clock_now() - start) / 1us);
    shared_.network.suspend();
    next.allow(shared_.network.must_open_again() ? kLongestOutline : kLongestPause);
    next.send(progress);
    next.await_confirmation();
    next.confirm();
  } catch (const std::exception&) {
    try {
      shared_.network.resume();
    } catch (const ipc::Error& error) {
      spdlog::warn("{}", error.what());
    }
    shared_.workers.release(worker::clock_now() - start);
    throw;
  }
  shared_.network.retire();
}

transport::Time Server::take_over(OtherDaemon& old, const std::function<void()>& confine) {
  shared_.workers.hold();
  old.allow(4 * kLongestOutline);
  old.ask(ipc::Type::kHandOver);
  {
    state::Image outline = old.receive();
    control::carry_outline(outline, daemon());
    outline.require_all_loaded();
  }
  for (const auto& [socket, client] : clients_) {
    if (!watch(socket)) ipc::throw_errno("epoll_ctl");
  }
  const bool opens_again = shared_.network.must_open_again();
  if (!opens_again) confine();
  old.confirm();

  state::Image progress = old.receive();
  const auto start = progress.get<transport::Time>();
  control::carry_progress(progress, daemon());
  progress.require_all_loaded();
  spdlog::debug("loaded the progress after {} us", (worker::clock_now() - start) / 1us);
  shared_.network.resume();
  if (opens_again) confine();
  old.confirm();
  old.allow(24h);  // from here on only the old daemon may decide
  old.await_confirmation();

  listener_.claim();
  const transport::Time pause = worker::clock_now() - start;
  control::go_on(daemon(), pause);
  return pause;
}

}  // namespace roced::server
