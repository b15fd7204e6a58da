#include "daemon/control/cm_service.h"

#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include "daemon/keys/key_source.h"

namespace roced::control {
namespace {

// Serves the message as whichever of these requests it is.
template <class Request, class... Others>
ipc::Message serve_one_of(cm::Manager& manager, const cm::Caller& caller, const ipc::Message& message) {
  if (ipc::Type{message.head} == Request::kType) {
    return {0, ipc::body_of(manager.serve(caller, ipc::body_as<Request>(message))), {}};
  }
  if constexpr (sizeof...(Others) != 0) return serve_one_of<Others...>(manager, caller, message);
  throw ipc::Error(EOPNOTSUPP, "the daemon does not know this request");
}

}  // namespace

CmService::CmService(const Devices& devices, Management& management)
    : live_devices_(devices),
      management_(management),
      epoll_(ipc::make_epoll()),
      timer_(ipc::make_timer()),
      manager_(*this, boost::endian::load_big_u64(keys::random_secret().data())) {
  for (const int fd : {timer_.get(), management_.fd()}) {
    epoll_event event{EPOLLIN, {}};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) ipc::throw_errno("epoll_ctl");
  }
  copy_devices();
}

CmService::~CmService() {
  for (const int client : manager_.clients()) disconnected(client);
  while (outbox_.has_ready()) outbox_.flush(now_);
}

void CmService::run() {
  if (uint64_t expirations = 0; read(timer_.get(), &expirations, sizeof expirations) > 0) armed_for_ = cm::kNever;
  read_clock();
  management_.receive([&](const Management::Datagram& datagram) {
    manager_.receive({datagram.device, datagram.destination, datagram.source}, datagram.mad);
  });
  flush();
}

ipc::Message CmService::answer(const cm::Caller& caller, const ipc::Message& request) {
  read_clock();
  try {
    ipc::Message reply = dispatch(caller, request);
    flush();
    return reply;
  } catch (const ipc::Error&) {
    flush();
    throw;
  }
}

void CmService::disconnected(int connection) {
  read_clock();
  for (const uint32_t channel : manager_.remove_client(connection)) channel_sockets_.erase(channel);
  flush();
}

void CmService::devices_changed() {
  read_clock();
  copy_devices();
  manager_.devices_changed();
  flush();
}

ipc::Message CmService::dispatch(const cm::Caller& caller, const ipc::Message& request) {
  using namespace ipc;
  if (Type{request.head} == CmCreateChannel::kType) return create_channel(caller);
  Message reply =
      serve_one_of<CmGetEvent, CmQueryQp, CmDestroyChannel, CmCreateId, CmDestroyId, CmMigrate, CmSetOption, CmBind,
                   CmListen, CmResolveAddress, CmResolveRoute, CmConnect, CmAccept, CmReject, CmEstablish, CmNotify,
                   CmDisconnect, CmJoin, CmLeave, CmRaise>(manager_, caller, request);
  if (Type{request.head} == CmDestroyChannel::kType) {
    channel_sockets_.erase(ipc::body_as<CmDestroyChannel>(request).handle);
  }
  return reply;
}

ipc::Message CmService::create_channel(const cm::Caller& caller) {
  ipc::Message reply;
  ipc::Fd ours = ipc::make_one_way_socket(reply.fds);
  const ipc::Handle handle = manager_.serve(caller, ipc::CmCreateChannel{});
  channel_sockets_.emplace(handle.value, std::move(ours));
  reply.body = ipc::bytes_of(handle);
  return reply;
}

// Sending fails only for a client that has closed its end, or does not take its bytes.
void CmService::wake(uint32_t channel, bool first) {
  const int socket = channel_sockets_.at(channel).get();
  if (!first) return ipc::renew_edge(socket);
  ::send(socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

std::optional<cm::PeerPath> CmService::peer_path_to(const wire::Gid& destination) {
  const std::optional<net::Network::Source> source = live_devices_.network.source_for(destination);
  if (!source) return std::nullopt;
  return cm::PeerPath{source->device, live_devices_.all()[source->device].gids[source->gid_index], destination};
}

int CmService::reach(const cm::PeerPath& peer_path) {
  transport::Path path{};
  return devices_[peer_path.device].up ? outbox_.find_path(peer_path, path) : ENETDOWN;
}

void CmService::copy_devices() {
  devices_.clear();
  for (const net::Device& device : live_devices_.all()) {
    devices_.push_back({boost::endian::big_to_native(device.guid),
                        static_cast<uint8_t>(device.mtu),
                        live_devices_.is_up(device),
                        device.ifindex,
                        {device.gids.begin(), device.gids.end()}});
  }
}

void CmService::read_clock() {
  now_ = std::chrono::steady_clock::now().time_since_epoch();
  manager_.advance(now_);
}

// A timer that fires early costs less than moving it for every message, so it is only ever brought forward.
void CmService::flush() {
  const cm::Time next = std::max(now_, std::min(outbox_.flush(now_), manager_.next_deadline()));
  if (next >= armed_for_) return;
  armed_for_ = next;
  const itimerspec when{{}, {next.count() / std::nano::den, next.count() % std::nano::den}};
  timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &when, nullptr);
}

}  // namespace roced::control
