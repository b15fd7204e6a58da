#pragma once

#include <atomic>
#include <memory>

#include "lib/cm/session.h"

namespace roced::rdmacm {

// Its descriptor is the socket from the daemon. Beside real devices it is an epoll descriptor over that socket and a
// channel of the system's.
struct Channel : rdma_event_channel {
  enum class Source { kDaemon, kSystem, kDaemonGone, kNone };

  // A thread in rdma_get_cm_event.
  class Reader {
   public:
    explicit Reader(Channel& channel) : channel_(channel) { channel_.readers_++; }
    Reader(const Reader&) = delete;
    Reader& operator=(const Reader&) = delete;
    ~Reader();

   private:
    Channel& channel_;
  };

  struct Closer {
    void operator()(Channel* channel) const { channel->close(); }
  };
  using Owner = std::unique_ptr<Channel, Closer>;

  // Throws ipc::Error.
  static Owner open(Session& session);
  // Null if it is the system's.
  static std::shared_ptr<Channel> find(const rdma_event_channel* channel);
  // Programs such as rping destroy a channel while a thread waits on it, or is about to. On the kernel's channel that
  // thread waits on, so the last few that were closed are still found, and waiting on them lasts until a signal.
  void close();

  // Waits, unless the program has made the descriptor non-blocking, until an event is likely. Throws ipc::Error.
  Source await();
  // Some programs ask for events in a loop, and this answers them without the cost of an exception.
  bool would_block() const;
  // Once the daemon has gone: returns true if the channel goes on, for real devices.
  bool forget_daemon();
  // For the reply of any call that can take the last event off this channel.
  void settle(const ipc::CmEmptied& reply) const;
  // These two need the session's mutex. The event's id is 0 if there was none.
  ipc::CmNextEvent take_from_daemon();
  // The kernel destroys an id at once, but we take long enough for another thread to poll the descriptor and come for
  // the event. So if a reader would be left with nothing, it gets that one.
  void destroy_id(uint32_t id, std::unique_lock<std::mutex>& lock);

  Session& session;
  uint32_t handle = 0;
  rdma_event_channel* twin = nullptr;
  std::atomic<bool> closed = false;  // set with the session's mutex held

 private:
  explicit Channel(Session& in);
  Source await_daemon() const;
  Source await_either() const;

  ipc::Fd socket_, epoll_;
  int twin_fd_ = -1;
  std::atomic<bool> daemon_forgotten_ = false;
  std::atomic<uint32_t> readers_ = 0;
  const ipc::CmNextEvent* offered_ = nullptr;  // by destroy_id
};

inline bool is_ours(const rdma_event_channel* channel) { return Channel::find(channel) != nullptr; }

}  // namespace roced::rdmacm
