#include "tests/sim/seeded/leases.h"

#include "daemon/keys/registration.h"
#include "tests/sim/seeded/checks.h"
#include "tests/sim/seeded/workload.h"

namespace roced::seeded {
namespace {

using keys::Kind;

constexpr uint32_t kFastSegments = 3;
constexpr uint64_t kFastAddress = 0x7000'0000'0000;

Lease& new_lease(World& world, End& owner, Kind kind) {
  const Buffer memory = world.arena.take((world.habits.longest / 4 + 32) * 8);
  world.leases.emplace_back(kind, &owner, memory, kArenaAddress + memory.offset);
  return *(owner.slot(kind).lease = &world.leases.back());
}

// A local invalidate waits for the earlier requests of its own queue that name its key, so those are safe.
void begin_dying(World& world, Lease& lease, bool in_order) {
  world.trace("key {:x} begins to die", lease.key);
  lease.state = Lease::kDying;
  lease.invalidated_in_order = in_order;
  for (Work* user : lease.users) {
    // A late duplicate of a READ is checked again, and a request that has failed may still be on its way.
    const bool remote = user->remote_lease == &lease;
    if (remote ? !user->succeeded || is_read(user->op) : !in_order) endanger(*user, lease);
  }
}

void map_region(World& world, End& owner) {
  Lease& lease = new_lease(world, owner, Kind::kRegion);
  back(world, world.cluster.engine, lease.backing, lease.memory);
  lease.key = register_region(world, kPd, kAllRights, lease.address, lease.backing);
  lease.state = Lease::kLive;
}

// Whatever tags repeat, no two leases answer to the same key and address, so a late packet fits only its own.
void post_mapping(World& world, End& owner, Kind kind) {
  Dice& dice = world.dice;
  Session::Slot& slot = owner.slot(kind);
  if (slot.key == 0) {
    keys::FastStorage* storage = kind == Kind::kFastRegion ? &world.fast_storage.emplace_back(kFastSegments) : nullptr;
    slot.key = keys::key_of(*world.cluster.table.add(kind, kPd, storage)).value();
    world.windows_and_fast_regions.push_back(keys::Key(slot.key).index());
  }
  const bool zero_based = kind == Kind::kWindow2 && dice.one_in(4);
  if (kind == Kind::kWindow1 || zero_based || !dice.one_in(4)) slot.key = (slot.key & ~0xFFU) | ((slot.key + 1) & 0xFF);

  Work& work = new_work(world, owner, kind == Kind::kFastRegion ? Op::kFastRegister : Op::kBind);
  if (kind == Kind::kWindow1 && slot.lease != nullptr && slot.lease->state == Lease::kLive) {
    work.ends = slot.lease;
    begin_dying(world, *work.ends, false);
  }
  Lease& lease = *(work.begins = &new_lease(world, owner, kind));
  lease.key = slot.key;
  ipc::SendWqe wqe{};
  wqe.key = slot.key;
  wqe.target = slot.key >> 8;
  if (kind == Kind::kFastRegion) {
    const uint32_t first = dice.below(lease.memory.length), second = dice.below(lease.memory.length - first);
    wqe.fast = {owner.segments_posted, kFastSegments, kAllRights};
    uint64_t address = lease.address;
    for (const uint32_t length : {first, second, lease.memory.length - first - second}) {
      Qp::kShape.segment_ring(owner.rings.data()).at(owner.segments_posted++) = {address, length, world.key};
      address += length;
    }
    wqe.address = lease.address += kFastAddress;
  } else {
    wqe.address = lease.address;
    wqe.bind = {lease.memory.length, world.key, ipc::kAccessRemote | (zero_based ? IBV_ACCESS_ZERO_BASED : 0)};
    if (zero_based) lease.address = 0;
  }
  post(world, work, wqe);
}

// A plain region can be neither invalidated nor bound.
void post_refused_key_work(World& world, End& owner) {
  Work& work = new_work(world, owner, world.dice.pick({Op::kInvalidate, Op::kBind, Op::kFastRegister}));
  work.flawed = work.must_fail = true;
  work.excuse(IBV_WC_MW_BIND_ERR);
  ipc::SendWqe wqe{};
  wqe.key = world.key;
  wqe.target = world.key >> 8;
  post(world, work, wqe);
}

void deregister(World& world, Lease& lease) {
  keys::Table& table = world.cluster.table;
  begin_dying(world, lease, false);
  expect(keys::close(table, *table.find(lease.key >> 8)) == keys::Refusal::kNone,
         "a region with no dependents can be closed");
  lease.ticket = table.quiescence().begin();
  world.deregistering.push_back(&lease);
}

void invalidate(World& world, Lease& lease) {
  End& owner = *lease.owner;
  const bool reliable = owner.is_reliable();
  if (reliable && can_post(*owner.peer) && world.dice.one_in(3)) {
    begin_dying(world, lease, false);
    return post_invalidating_transfer(world, *owner.peer, Op::kSendInvalidate, lease);
  }
  if (reliable && lease.kind == Kind::kFastRegion && world.dice.one_in(2)) {
    post_invalidating_transfer(world, owner, Op::kReadInvalidate, lease);
  } else {
    Work& work = new_work(world, owner, Op::kInvalidate);
    work.ends = &lease;
    ipc::SendWqe wqe{};
    wqe.key = lease.key;
    post(world, work, wqe);
  }
  begin_dying(world, lease, true);
}

bool is_busy(const Lease& lease) {
  return std::ranges::any_of(lease.users, [](const Work* user) { return !user->completed; });
}

}  // namespace

void back(World& world, test::SimEngine& engine, memory::Backing& backing, const Buffer& buffer) {
  constexpr uint32_t kMostParts = 400;
  const Route route = world.habits.route;
  bool copied = route == Route::kMixed ? world.dice.one_in(2) : route == Route::kCopied;
  for (uint32_t done = 0, parts = 1; done != buffer.length; parts++, copied = !copied) {
    uint32_t length = buffer.length - done;
    if (route == Route::kMixed && parts != kMostParts) length = std::min(length, 8 * world.dice.between(1, 1000));
    uint8_t* start = world.arena.memory() + buffer.offset + done;
    copied ? engine.append(backing, start, length) : backing.append_mapped(start, length);
    done += length;
  }
}

uint32_t register_region(World& world, keys::PdId pd, uint32_t access, uint64_t address,
                         const memory::Backing& backing) {
  keys::Entry& entry = *world.cluster.table.add(Kind::kRegion, pd);
  keys::change_region(entry, pd, keys::region_span(access, address, backing));
  return keys::key_of(entry).value();
}

void change_key(World& world, End& owner) {
  Dice& dice = world.dice;
  const bool regions_only = owner.service() == Service::kUd || owner.receives_only();
  if (!regions_only && dice.one_in(2 * world.habits.flaw_odds)) return post_refused_key_work(world, owner);
  const Kind kind =
      regions_only ? Kind::kRegion : dice.pick({Kind::kRegion, Kind::kFastRegion, Kind::kWindow1, Kind::kWindow2});
  Lease* lease = owner.slot(kind).lease;
  if (lease == nullptr || lease->state == Lease::kDead || lease->invalidated_in_order) {
    return kind == Kind::kRegion ? map_region(world, owner) : post_mapping(world, owner, kind);
  }
  if (lease->state != Lease::kLive || (is_busy(*lease) && !dice.one_in(world.habits.race_odds))) return;
  if (kind == Kind::kRegion) return deregister(world, *lease);
  if (kind == Kind::kWindow1) return post_mapping(world, owner, kind);
  invalidate(world, *lease);
}

void finish_deregistrations(World& world) {
  std::erase_if(world.deregistering, [&](Lease* lease) {
    if (!world.cluster.table.quiescence().passed(lease->ticket) || !world.cluster.engine.core.passed(lease->ticket))
      return false;
    world.note("deregister");
    bury(world, *lease);
    return true;
  });
}

Lease* pick_lease(World& world, End& owner, bool local) {
  if (world.healed) return nullptr;
  Lease* lease = owner.session.slots[world.dice.below(local ? 2 : 4)].lease;
  if (lease == nullptr || lease->state == Lease::kLive) return lease;
  // A fast registration takes effect before the requests behind it start.
  if (lease->state == Lease::kPending) return local ? lease : nullptr;
  return world.dice.one_in(4 * world.habits.race_odds) ? lease : nullptr;
}

void endanger(Work& work, const Lease& lease) {
  if (work.local_lease == &lease) work.excuse(IBV_WC_LOC_PROT_ERR);
  if (work.remote_lease == &lease && work.from->is_reliable()) {
    work.excuse(IBV_WC_REM_ACCESS_ERR);
    lease.owner->session.may_refuse = true;
  }
}

void bury(World& world, Lease& lease) {
  if (std::exchange(lease.state, Lease::kDead) == Lease::kDead) return;
  world.trace("key {:x} is dead", lease.key);
  if (is_busy(lease)) world.note("key dies under traffic");
  for (Work* user : lease.users) {
    if (user->settled || (is_read(user->op) ? user->local_lease : user->remote_lease) != &lease) continue;
    settle(world, *user);
    if (user->arrived != 0 && user->arrived != user->length) world.note("key dies halfway through a message");
  }
  expect(world.arena.is_accounted_for(lease.memory), "memory changes only where a request says, and only once");
  world.arena.fill(lease.memory, Arena::kPoison);
}

}  // namespace roced::seeded
