#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "daemon/state/image.h"
#include "daemon/transport/event_sink.h"
#include "ipc/events.h"
#include "ipc/support/epoll_watch.h"

namespace roced::control {

// What all event sockets share.
class EventBacklogs {
 public:
  // Readable when a socket with a backlog has room again. The control thread then calls `send`.
  int fd() const { return epoll_.get(); }
  void send() const;
  uint64_t lost() const { return lost_; }

 private:
  friend class EventSocket;

  ipc::Fd epoll_ = ipc::make_epoll();
  std::atomic<uint64_t> lost_ = 0;
};

// Events for a client. A pipe would not do: its reader holds the pipe's lock while it takes page faults, which can last
// for ever. A socket holds only a few hundred events, so further ones wait here, and any beyond those are lost.
class EventSocket : public transport::EventSink {
 public:
  static constexpr uint32_t kBacklog = 8192;

  // Appends the client's end to `client_fds`. Throws ipc::Error.
  EventSocket(std::vector<ipc::Fd>& client_fds, EventBacklogs& backlogs);
  // Loads what `save` has saved.
  EventSocket(state::Image& image, EventBacklogs& backlogs) : EventSocket(image.get<ipc::Fd>(), backlogs) {}

  // Each event is an edge on the client's end, even one that has to wait. Takes a lock only while there is a backlog,
  // and nobody who holds that lock waits for a client.
  void raise(ipc::Event event) override;
  // Removes a destroyed object's events from the backlog. The library removes those that are in the socket.
  void discard(ipc::Subject subject, uint32_t handle);

  void save(state::Image& image) const { image.put(socket_); }
  // The workers must be held.
  void carry_backlog(state::Image& image);

 private:
  friend EventBacklogs;

  EventSocket(ipc::Fd socket, EventBacklogs& backlogs);

  // False if there is no room for them. Events for a client that has closed its end count as sent.
  bool try_send(const ipc::Event* events, uint32_t count) const;
  void await_room();
  void send_backlog();

  EventBacklogs& backlogs_;
  ipc::Fd socket_;
  const ipc::EpollWatch room_;
  std::mutex mutex_;
  const std::unique_ptr<ipc::Event[]> backlog_{new ipc::Event[kBacklog]};  // not resident until it is used
  uint32_t first_ = 0;
  std::atomic<uint32_t> waiting_ = 0;
};

}  // namespace roced::control
