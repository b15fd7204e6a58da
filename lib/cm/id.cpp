// The life of an id, its options, and its twin.
#include "lib/cm/id.h"

#include "lib/cm/multicast.h"

namespace roced::rdmacm {
namespace {

const char kIdMark = 0;

uint32_t option_value(int name, const void* value, size_t size) {
  ipc::require(name >= RDMA_OPTION_ID_TOS && name <= RDMA_OPTION_ID_ACK_TIMEOUT, ENOSYS, "there is no such option");
  const bool byte = name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT;
  ipc::require(value != nullptr && size == (byte ? 1 : sizeof(int)), EINVAL, "the option's value has the wrong size");
  return byte ? *static_cast<const uint8_t*>(value) : *static_cast<const int*>(value);
}

}  // namespace

bool is_ours(const rdma_cm_id* id) { return static_cast<const SystemLayout*>(id)->mark == &kIdMark; }

Id::Id(Session& in, rdma_port_space space, ibv_qp_type type) : SystemLayout{}, session(in) {
  mark = &kIdMark;
  ps = space;
  qp_type = type;
}

Id& Id::create(Session& session, Channel* channel, rdma_port_space space, ibv_qp_type type) {
  std::unique_ptr<Id> id(new Id(session, space, type));
  if (channel == nullptr) id->own_channel = Channel::open(session);
  id->channel = channel != nullptr ? channel : id->own_channel.get();
  id->synchronous = channel == nullptr ? 1 : 0;
  const std::lock_guard lock(session.mutex);
  id->handle = session.call(ipc::CmCreateId{{}, id->events().handle, space, type}).value;
  session.ids.emplace(id->handle, id.get());
  return *id.release();
}

Id& Id::create_child(const Id& listener, uint32_t handle) {
  Id& id = *new Id(listener.session, listener.ps, listener.qp_type);
  id.channel = listener.channel;
  id.context = listener.context;
  id.handle = handle;
  id.bound = true;
  if (handle != 0) id.session.ids.emplace(handle, &id);
  return id;
}

void Id::destroy() {
  const Uncancellable whole;
  drop_event();
  std::unique_lock lock(session.mutex);
  for (const Membership& membership : memberships) detach(*this, membership);
  memberships.clear();
  destroy_twin();
  // A channel that has been destroyed took its ids with it, and is not to be touched.
  if (const std::shared_ptr<Channel> live = Channel::find(channel); handle != 0 && live && !live->closed) {
    errno_of([&] { live->destroy_id(handle, lock); });
  }
  if (!session.inherited()) session.ids.erase(handle);  // a fork may have caught the table in mid-change
  await_acknowledgements(lock);
  lock.unlock();
  delete this;
}

void Id::await_acknowledgements(std::unique_lock<std::mutex>& lock) {
  session.acknowledged.wait(lock, [&] { return unacknowledged == 0 || session.inherited(); });
}

void Id::migrate(Channel* to) {
  const Uncancellable whole;
  ipc::require(to != nullptr || synchronous == 0, EINVAL, "the id is already synchronous");
  ipc::require(to == nullptr || &to->session == &session, EINVAL, "the channel is another daemon's");
  if (to == channel) return;
  Channel::Owner made = to == nullptr ? Channel::open(session) : nullptr;
  if (made) to = made.get();
  ipc::require(twin == nullptr || to->twin != nullptr, EINVAL, "the channel cannot serve real devices");
  drop_event();
  std::unique_lock lock(session.mutex);
  if (twin != nullptr) check_status(ROCED_CM_SYSTEM(rdma_migrate_id, twin, to->twin), "rdma_migrate_id");
  if (handle != 0) events().settle(session.call(ipc::CmMigrate{{}, handle, to->handle}));
  channel = to;
  synchronous = made ? 1 : 0;
  std::swap(own_channel, made);
  await_acknowledgements(lock);
}

bool Id::make_twin() {
  if (twin != nullptr) return true;
  if (events().twin == nullptr || qp_type != usual_qp_type(ps)) return false;
  if (ROCED_CM_SYSTEM(rdma_create_id, events().twin, &twin, this, ps) != 0) return false;
  for (auto& [name, value] : options) {
    ROCED_CM_SYSTEM(rdma_set_option, twin, RDMA_OPTION_ID, name, value.data(), value.size());
  }
  return true;
}

void Id::destroy_twin() {
  // In a forked child the kernel's id is still the parent's.
  if (twin != nullptr && !session.inherited()) ROCED_CM_SYSTEM(rdma_destroy_id, twin);
  twin = nullptr;
  handed_over = false;
}

void Id::mirror_twin() {
  if (!handed_over) return;
  if (verbs != twin->verbs) pd = twin->pd;
  verbs = twin->verbs;
  route = twin->route;
  port_num = twin->port_num;
}

}  // namespace roced::rdmacm

using namespace roced;
using namespace roced::rdmacm;

ROCED_EXPORT int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context, rdma_port_space space) {
  ROCED_CM_MAY_FAIL(rdma_create_id, nullptr, -1);
  const SessionOrSystem ours(channel == nullptr && !InSystem::active());
  Session* session = channel != nullptr && is_ours(channel) ? &static_cast<Channel*>(channel)->session : ours.session;
  if (session == nullptr) return ours.from_system(ROCED_CM_SYSTEM(rdma_create_id, channel, id, context, space));
  return status_of([&] {
    *id = &Id::create(*session, static_cast<Channel*>(channel), space, usual_qp_type(space));
    (*id)->context = context;
  });
}

ROCED_EXPORT int rdma_destroy_id(rdma_cm_id* id) {
  ROCED_CM_FORWARD(rdma_destroy_id, id);
  ROCED_CM_MAY_FAIL(rdma_destroy_id, id, -1);
  return status_of([&] { Id::of(id).destroy(); });
}

ROCED_EXPORT int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  ROCED_CM_MAY_FAIL(rdma_migrate_id, id, -1);
  if (channel != nullptr && is_ours(channel) != is_ours(id)) return lib::fail(EINVAL, -1);
  ROCED_CM_FORWARD(rdma_migrate_id, id, channel);
  return status_of([&] { Id::of(id).migrate(static_cast<Channel*>(channel)); });
}

ROCED_EXPORT int rdma_set_option(rdma_cm_id* id, int level, int name, void* value, size_t size) {
  ROCED_CM_FORWARD(rdma_set_option, id, level, name, value, size);
  ROCED_CM_MAY_FAIL(rdma_set_option, id, -1);
  Id& self = Id::of(id);
  return status_of([&] {
    if (self.twin != nullptr) ROCED_CM_ON_TWIN(self, rdma_set_option, level, name, value, size);
    if (self.handed_over) return;
    ipc::require(level == RDMA_OPTION_ID, ENOSYS, "RoCE has no InfiniBand paths to set");
    self.session.call(ipc::CmSetOption{{}, self.handle, static_cast<uint32_t>(name), option_value(name, value, size)});
    self.options[name].assign(static_cast<const char*>(value), size);
  });
}

// Our devices have no ECE options: they offer none, and hear of none.
ROCED_EXPORT int rdma_set_local_ece(rdma_cm_id* id, ibv_ece* ece) {
  ROCED_CM_FORWARD(rdma_set_local_ece, id, ece);
  ROCED_CM_MAY_FAIL(rdma_set_local_ece, id, -1);
  if (Id::of(id).handed_over) return status_of([&] { ROCED_CM_ON_TWIN(Id::of(id), rdma_set_local_ece, ece); });
  return ece == nullptr || id->qp != nullptr ? lib::fail(EINVAL, -1) : 0;
}

ROCED_EXPORT int rdma_get_remote_ece(rdma_cm_id* id, ibv_ece* ece) {
  ROCED_CM_FORWARD(rdma_get_remote_ece, id, ece);
  ROCED_CM_MAY_FAIL(rdma_get_remote_ece, id, -1);
  if (Id::of(id).handed_over) return status_of([&] { ROCED_CM_ON_TWIN(Id::of(id), rdma_get_remote_ece, ece); });
  if (ece == nullptr || id->qp != nullptr) return lib::fail(EINVAL, -1);
  *ece = {};
  return 0;
}
