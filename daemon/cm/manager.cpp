#include "daemon/cm/manager.h"

#include <utility>

#include "ipc/quotas.h"
#include "ipc/support/error.h"

namespace roced::cm {
namespace {

bool suits(uint32_t port_space, uint32_t type) {
  switch (port_space) {
    case RDMA_PS_TCP: return type == IBV_QPT_RC;
    case RDMA_PS_UDP:
    case RDMA_PS_IPOIB: return type == IBV_QPT_UD;
    case RDMA_PS_IB:
      return type == IBV_QPT_RC || type == IBV_QPT_UC || type == IBV_QPT_UD || type == IBV_QPT_XRC_SEND ||
             type == IBV_QPT_XRC_RECV;
    default: return false;
  }
}

}  // namespace

Manager::Manager(Host& host, uint64_t seed, const Limits& limits)
    : host_(host), limits_(limits), agent_(host, *this, seed, limits.lingering), ports_(seed % 65521) {}

Time Manager::next_deadline() const {
  return std::min({agent_.next_deadline(), early_requests_.next_deadline(), next_resolving_});
}

std::vector<int> Manager::clients() const {
  std::vector<int> numbers;
  numbers.reserve(clients_.size());
  for (const auto& [number, client] : clients_) numbers.push_back(number);
  return numbers;
}

std::vector<uint32_t> Manager::remove_client(int client) {
  const auto found = clients_.find(client);
  if (found == clients_.end()) return {};
  std::vector<uint32_t> channels(found->second.channels.begin(), found->second.channels.end());
  for (const uint32_t channel : channels) destroy_channel(channel);
  clients_.erase(found);
  return channels;
}

Manager::Resource Manager::ids_resource() const {
  return {"CM ids", limits_.ids, ids_.size(), [](const Client& one) { return one.ids; }};
}

std::string Manager::no_room_for(const Client& client, const Resource& resource) const {
  const auto reached = [&](const char* who, size_t limit) {
    return std::string(who) + " has reached its limit of " + std::to_string(limit) + " " + resource.name;
  };
  const auto [most_for_client, total] = resource.limit;
  if (resource.held_by(client) >= most_for_client) return reached("this process", most_for_client);
  if (resource.held_by_all >= total) return reached("the daemon", total);
  // No user can have reached its share before all together have that of a lone user.
  if (client.privileged || resource.held_by_all < ipc::user_share(total, 0)) return {};
  size_t own = 0;
  for (const auto& [number, one] : clients_) own += one.user == client.user ? resource.held_by(one) : 0;
  const size_t share = ipc::user_share(total, resource.held_by_all - own);
  return own < share ? "" : reached("this user", share);
}

void Manager::require_room(const Client& client, const Resource& resource) const {
  if (const std::string reason = no_room_for(client, resource); !reason.empty()) throw ipc::Error(ENOMEM, reason);
}

ipc::Handle Manager::serve(const Caller& caller, const ipc::CmCreateChannel& /*request*/) {
  Client& client = clients_.try_emplace(caller.client, Client{caller.user, caller.privileged}).first->second;
  require_room(client, {"CM event channels", limits_.channels, channels_.size(),
                        [](const Client& one) { return one.channels.size(); }});
  const uint32_t handle = new_handle();
  channels_.emplace(handle, Channel{caller.client});
  client.channels.insert(handle);
  return {handle};
}

ipc::Done Manager::serve(const Caller& caller, const ipc::CmDestroyChannel& request) {
  channel_of(caller, request.handle);
  destroy_channel(request.handle);
  return {};
}

ipc::CmNextEvent Manager::serve(const Caller& caller, const ipc::CmGetEvent& request) {
  Channel& channel = channel_of(caller, request.channel);
  if (channel.events.empty()) return {};
  const ipc::CmEvent event = channel.events.front();
  channel.events.pop_front();
  count_as_read(event);
  Id& id = ids_.at(event.id);
  if (id.listener != 0) ids_.at(std::exchange(id.listener, 0)).unclaimed.erase(id.handle);
  return {settle(channel), event, route_of(id)};
}

ipc::Handle Manager::serve(const Caller& caller, const ipc::CmCreateId& request) {
  channel_of(caller, request.channel);
  ipc::require(suits(request.port_space, request.qp_type), EINVAL, "that port space does not have that type of QP");
  require_room(clients_.at(caller.client), ids_resource());
  return {add_id(caller.client, request.channel, request.port_space, static_cast<ibv_qp_type>(request.qp_type)).handle};
}

ipc::CmNextEvent Manager::serve(const Caller& caller, const ipc::CmDestroyId& request) {
  Id& id = id_of(caller, request.id);
  Channel& channel = channels_.at(id.channel);
  if (id.stage == Stage::kListening) early_requests_.note_closing(id.local.port, now_);
  const std::vector<ipc::CmEvent> unread = take_events(id);
  const auto first = std::ranges::find(unread, id.handle, &ipc::CmEvent::id);
  const ipc::CmRoute route = route_of(id);
  destroy(id);
  return {settle(channel), first != unread.end() ? *first : ipc::CmEvent{}, route};
}

ipc::CmEmptied Manager::serve(const Caller& caller, const ipc::CmMigrate& request) {
  Id& id = id_of(caller, request.id);
  Channel &from = channels_.at(id.channel), &to = channel_of(caller, request.channel);
  const std::vector<ipc::CmEvent> events = take_events(id);
  const auto move = [&](Id& moved) {
    to.ids.insert(from.ids.extract(moved.handle));
    moved.channel = request.channel;
  };
  move(id);
  for (const uint32_t handle : id.unclaimed) move(ids_.at(handle));
  for (const ipc::CmEvent& event : events) raise(ids_.at(event.id), event);
  return settle(from);
}

ipc::Done Manager::serve(const Caller& caller, const ipc::CmSetOption& request) {
  Id& id = id_of(caller, request.id);
  switch (request.name) {
    case RDMA_OPTION_ID_TOS: id.traffic_class = request.value; break;
    case RDMA_OPTION_ID_REUSEADDR:
      ipc::require(request.value != 0 ? id.stage != Stage::kListening : id.stage == Stage::kIdle, EINVAL,
                   "REUSEADDR cannot be set on a listener, nor cleared once the id is bound");
      id.reuse_address = request.value != 0;
      if (id.holds_port) ports_.change(id.port_space, id.local.port, binding_of(id));
      break;
    case RDMA_OPTION_ID_AFONLY: {
      ipc::require(id.stage == Stage::kIdle || id.stage == Stage::kBound, EINVAL, "the id is past choosing its port");
      Ports::Binding wanted = binding_of(id);
      wanted.one_family = request.value != 0;
      if (id.holds_port) ports_.change(id.port_space, id.local.port, wanted);
      id.one_family = wanted.one_family;
      break;
    }
    case RDMA_OPTION_ID_ACK_TIMEOUT:
      ipc::require((id.type == IBV_QPT_RC || id.type == IBV_QPT_XRC_SEND) && request.value <= 31, EINVAL,
                   "an ACK timeout is 0 to 31, and for RC or an XRC sender");
      id.ack_timeout = request.value;
      break;
    default: throw ipc::Error(ENOSYS, "there is no such option");
  }
  return {};
}

ipc::Done Manager::serve(const Caller& caller, const ipc::CmRaise& request) {
  Id& id = id_of(caller, request.id);
  ipc::require(ipc::is_raised_by_client(request.type), EINVAL, "a program cannot raise that type of event");
  require_room_for_event(id);
  ipc::CmEvent event{};
  event.type = request.type;
  event.status = request.status;
  event.argument = request.argument;
  raise(id, event);
  return {};
}

// An unclaimed request's id is not the client's yet.
Id& Manager::id_of(const Caller& caller, uint32_t handle) {
  const auto found = ids_.find(handle);
  ipc::require(found != ids_.end() && found->second.client == caller.client && found->second.listener == 0, EINVAL,
               "there is no such id");
  return found->second;
}

Manager::Channel& Manager::channel_of(const Caller& caller, uint32_t handle) {
  const auto found = channels_.find(handle);
  ipc::require(found != channels_.end() && found->second.client == caller.client, EINVAL, "there is no such channel");
  return found->second;
}

uint32_t Manager::new_handle() {
  while (++last_handle_ == 0 || ids_.contains(last_handle_) || channels_.contains(last_handle_)) {
  }
  return last_handle_;
}

Id& Manager::add_id(int client, uint32_t channel, uint16_t port_space, ibv_qp_type type) {
  const uint32_t handle = new_handle();
  clients_.at(client).ids++;
  channels_.at(channel).ids.insert(handle);
  return ids_.emplace(handle, Id{handle, client, channel, port_space, type}).first->second;
}

// Its events must have been taken.
void Manager::destroy(Id& id) {
  while (!id.unclaimed.empty()) destroy(ids_.at(*id.unclaimed.begin()));
  if (id.listener != 0) ids_.at(id.listener).unclaimed.erase(id.handle);
  if (id.connection != 0) agent_.release(agent_.at(id.connection));
  if (id.holds_port) ports_.release(id.port_space, id.local.port, id.handle);
  resolving_.erase(id.handle);
  channels_.at(id.channel).ids.erase(id.handle);
  clients_.at(id.client).ids--;
  ids_.erase(uint32_t{id.handle});
}

void Manager::destroy_channel(uint32_t handle) {
  Channel& channel = channels_.at(handle);
  for (const ipc::CmEvent& event : channel.events) count_as_read(event);
  while (!channel.ids.empty()) destroy(ids_.at(*channel.ids.begin()));
  clients_.at(channel.client).channels.erase(handle);
  channels_.erase(handle);
}

void Manager::require_room_for_event(const Id& id) const {
  require_room(clients_.at(id.client),
               {"unread CM events", limits_.unread_events, unread_, [](const Client& one) { return one.unread; }});
}

void Manager::raise(Id& id, ipc::CmEvent event) {
  event.id = id.handle;
  Channel& channel = channels_.at(id.channel);
  channel.events.push_back(event);
  id.unread++;
  clients_.at(id.client).unread++;
  unread_++;
  host_.wake(id.channel, !std::exchange(channel.woken, true));
}

void Manager::raise(Id& id, rdma_cm_event_type type, int status) {
  ipc::CmEvent event{};
  event.type = type;
  event.status = status;
  raise(id, event);
}

void Manager::count_as_read(const ipc::CmEvent& event) {
  Id& id = ids_.at(event.id);
  id.unread--;
  clients_.at(id.client).unread--;
  unread_--;
}

std::vector<ipc::CmEvent> Manager::take_events(const Id& id) {
  std::vector<ipc::CmEvent> taken;
  if (id.unread == 0 && id.unclaimed.empty()) return taken;
  std::erase_if(channels_.at(id.channel).events, [&](const ipc::CmEvent& event) {
    if (event.id != id.handle && !id.unclaimed.contains(event.id)) return false;
    count_as_read(event);
    taken.push_back(event);
    return true;
  });
  return taken;
}

ipc::CmEmptied Manager::settle(Channel& channel) {
  return {channel.events.empty() && std::exchange(channel.woken, false) ? 1U : 0U};
}

void Manager::carry(state::Image& image, const std::function<int(int)>& renumbered) {
  image.carry(agent_, ports_, early_requests_, now_, next_resolving_, last_handle_, unread_, clients_, channels_, ids_,
              resolving_);
  if (!image.is_loading()) return;
  for (auto& [number, client] : std::exchange(clients_, {})) clients_.emplace(renumbered(number), std::move(client));
  for (auto& [handle, channel] : channels_) channel.client = renumbered(channel.client);
  for (auto& [handle, id] : ids_) id.client = renumbered(id.client);
}

}  // namespace roced::cm
