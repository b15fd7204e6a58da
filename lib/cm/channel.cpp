#include "lib/cm/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>

#include <csignal>
#include <deque>

namespace roced::rdmacm {
namespace {

// The system's channel is a bare int, with nowhere to look for a mark.
std::mutex channels_mutex;
struct Channels {
  std::unordered_map<const rdma_event_channel*, std::shared_ptr<Channel>> all;
  std::deque<const rdma_event_channel*> closed;
};
Channels& our_channels() {
  static auto* const channels = new Channels;
  return *channels;
}

[[gnu::constructor]] void keep_channels_whole_at_fork() {
  const auto unlock = [] { channels_mutex.unlock(); };
  pthread_atfork([] { channels_mutex.lock(); }, unlock, unlock);
}

// The kernel's channel resumes its wait after a handler with SA_RESTART, and poll never does. Which signal came is not
// known, so the wait ends if any could have been meant to end it.
bool a_handler_interrupts() {
  for (int signal = 1; signal < NSIG; signal++) {
    struct sigaction action {};
    if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN)
      continue;
    if ((action.sa_flags & SA_RESTART) == 0) return true;
  }
  return false;
}

}  // namespace

Channel::Owner Channel::open(Session& session) {
  const std::shared_ptr<Channel> channel(new Channel(session));
  const std::lock_guard lock(channels_mutex);
  our_channels().all.emplace(channel.get(), channel);
  return Owner(channel.get());
}

std::shared_ptr<Channel> Channel::find(const rdma_event_channel* channel) {
  const std::lock_guard lock(channels_mutex);
  const auto found = our_channels().all.find(channel);
  return found != our_channels().all.end() ? found->second : nullptr;
}

Channel::Channel(Session& in) : rdma_event_channel{}, session(in) {
  const Uncancellable whole;
  if (session.beside_real_devices()) epoll_ = ipc::make_epoll();
  std::vector<ipc::Fd> fds;
  handle = session.call(ipc::CmCreateChannel{}, &fds).value;
  if (fds.empty()) {
    session.call(ipc::CmDestroyChannel{{}, handle});
    throw ipc::Error(EMFILE, "the program is out of file descriptors");
  }
  socket_ = std::move(fds.front());
  fd = socket_.get();
  const auto watch = [&](int source) {
    epoll_event event{EPOLLIN, {}};
    return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, source, &event) == 0;
  };
  // Without the kernel's connection manager, this serves our devices alone.
  if (epoll_) twin = ROCED_CM_SYSTEM(rdma_create_event_channel);
  if (twin != nullptr && fcntl(twin->fd, F_SETFL, O_NONBLOCK) == 0 && watch(twin->fd) && watch(fd)) {
    fd = epoll_.get();
    twin_fd_ = twin->fd;
  } else if (twin != nullptr) {
    ROCED_CM_SYSTEM(rdma_destroy_event_channel, std::exchange(twin, nullptr));
  }
}

void Channel::close() {
  constexpr size_t kRemembered = 16;
  const Uncancellable whole;
  {
    const std::lock_guard lock(session.mutex);
    if (closed.exchange(true)) return;
    errno_of([&] { session.call_if_there(ipc::CmDestroyChannel{{}, handle}); });
    if (twin != nullptr) ROCED_CM_SYSTEM(rdma_destroy_event_channel, std::exchange(twin, nullptr));
    socket_ = {};
    epoll_ = {};
  }
  const std::lock_guard lock(channels_mutex);
  Channels& channels = our_channels();
  channels.closed.push_back(this);
  if (channels.closed.size() <= kRemembered) return;
  channels.all.erase(channels.closed.front());
  channels.closed.pop_front();
}

Channel::Source Channel::await() {
  ipc::require(!session.inherited(), ipc::kDaemonGone, "this channel was made before fork(); make another here");
  if (closed) pause();
  ipc::require(!closed, EINTR, "the channel has been destroyed");
  const Source source = twin_fd_ >= 0 ? await_either() : await_daemon();
  if (source == Source::kNone && !closed) throw ipc::Error(errno, "there is no event");
  return source;
}

// Peeking meets O_NONBLOCK, signals and cancellation just as the kernel's channel does.
Channel::Source Channel::await_daemon() const {
  char byte = 0;
  const ssize_t size = ipc::receive_one_way(fd, &byte, 1, MSG_PEEK);
  return size < 0 ? Source::kNone : size == 0 ? Source::kDaemonGone : Source::kDaemon;
}

Channel::Source Channel::await_either() const {
  std::array<pollfd, 2> sources{{{twin_fd_, POLLIN, 0}, {daemon_forgotten_ ? -1 : socket_.get(), POLLIN, 0}}};
  int ready = 0;
  do {
    ready = poll(sources.data(), sources.size(), (fcntl(fd, F_GETFL) & O_NONBLOCK) != 0 ? 0 : -1);
  } while (ready < 0 && errno == EINTR && !a_handler_interrupts());
  if (ready <= 0) return lib::fail(ready == 0 ? EAGAIN : errno, Source::kNone);
  if (sources[0].revents != 0) return Source::kSystem;
  return (sources[1].revents & POLLHUP) != 0 ? Source::kDaemonGone : Source::kDaemon;
}

bool Channel::would_block() const {
  pollfd source{fd, POLLIN, 0};
  return !closed && !session.inherited() && poll(&source, 1, 0) == 0 && (fcntl(fd, F_GETFL) & O_NONBLOCK) != 0;
}

bool Channel::forget_daemon() {
  if (twin == nullptr) return false;
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket_.get(), nullptr);
  daemon_forgotten_ = true;
  return true;
}

void Channel::settle(const ipc::CmEmptied& reply) const {
  const Uncancellable whole;
  if (char byte = 0; reply.emptied != 0) recv(socket_.get(), &byte, 1, MSG_DONTWAIT);
}

Channel::Reader::~Reader() {
  channel_.readers_--;
  channel_.session.acknowledged.notify_all();
}

ipc::CmNextEvent Channel::take_from_daemon() {
  const ipc::CmNextEvent* offered = std::exchange(offered_, nullptr);
  if (offered != nullptr) session.acknowledged.notify_all();
  const ipc::CmNextEvent next = offered != nullptr ? *offered : session.call_if_there(ipc::CmGetEvent{{}, handle});
  settle(next);
  return next;
}

void Channel::destroy_id(uint32_t id, std::unique_lock<std::mutex>& lock) {
  constexpr std::chrono::seconds kLongestOffer(1);  // a reader may have left by longjmp
  const ipc::CmNextEvent unread = session.call_if_there(ipc::CmDestroyId{{}, id});
  if (unread.emptied != 0 && unread.event.id != 0 && offered_ == nullptr) {
    offered_ = &unread;
    session.acknowledged.wait_for(lock, kLongestOffer, [&] { return offered_ != &unread || readers_ == 0; });
    if (offered_ != &unread) return;
    offered_ = nullptr;
  }
  settle(unread);
}

}  // namespace roced::rdmacm

using namespace roced::rdmacm;

// Without a daemon, channels and all that is made on them are the system's.
ROCED_EXPORT rdma_event_channel* rdma_create_event_channel() {
  ROCED_CM_MAY_FAIL(rdma_create_event_channel, nullptr, nullptr);
  const SessionOrSystem ours(!InSystem::active());
  if (ours.session == nullptr) return ours.from_system(ROCED_CM_SYSTEM(rdma_create_event_channel));
  return roced::lib::or_null([&] { return Channel::open(*ours.session).release(); });
}

ROCED_EXPORT void rdma_destroy_event_channel(rdma_event_channel* channel) {
  ROCED_CM_FORWARD(rdma_destroy_event_channel, channel);
  static_cast<Channel*>(channel)->close();
}
