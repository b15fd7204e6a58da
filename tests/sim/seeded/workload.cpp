#include "tests/sim/seeded/workload.h"

#include "tests/sim/seeded/leases.h"

namespace roced::seeded {
namespace {

constexpr uint32_t kSmallestMtu = 256;

// Some bytes, and how a request names them.
struct Place {
  Buffer buffer;
  uint64_t address;
  uint32_t key;
  Lease* lease = nullptr;

  bool is_dead() const { return lease != nullptr && lease->state == Lease::kDead; }
};

// A request while it is being made up.
struct Plan {
  Work& work;
  Place local{}, remote{};
  ipc::SendWqe wqe{};
  std::optional<uint32_t> wrong_srq{};
};

Place lasting_place(const World& world, const Buffer& buffer) {
  return {buffer, kArenaAddress + buffer.offset, world.key};
}

// In the lease, if there is one and it has room.
Place find_place(World& world, uint32_t length, Lease* lease = nullptr) {
  if (lease == nullptr || lease->used + length > lease->memory.length) {
    return lasting_place(world, world.arena.take(length));
  }
  const uint32_t at = std::exchange(lease->used, lease->used + (length + 7) / 8 * 8);
  return {{lease->memory.offset + at, length}, lease->address + at, lease->key, lease};
}

// Cuts a place into SGEs, of which some may be empty.
std::span<const ipc::Sge> cut(Dice& dice, const Place& place, std::array<ipc::Sge, Device::kSges>& sges) {
  const Buffer& buffer = place.buffer;
  const uint32_t head = buffer.length - buffer.turn, first = dice.one_in(2) ? head : dice.below(head + 1);
  size_t count = 0;
  sges[count++] = {place.address + buffer.turn, first, place.key};
  if (first != head) sges[count++] = {place.address + buffer.turn + first, head - first, place.key};
  if (dice.one_in(16)) sges[count++] = {};
  if (buffer.turn != 0) sges[count++] = {place.address, buffer.turn, place.key};
  return {sges.data(), count};
}

Op pick_op(Dice& dice, Service service) {
  using enum Op;
  if (service == Service::kUd) return dice.pick({kSend, kSendImmediate});
  if (service == Service::kUc) return dice.pick({kSend, kSendImmediate, kWrite, kWriteImmediate});
  return dice.pick({kSend, kSendImmediate, kWrite, kWrite, kWriteImmediate, kRead, kRead, kRead, kCompareSwap,
                    kFetchAdd, kAtomicWrite});
}

uint32_t pick_length(World& world, const End& end, Op op) {
  if (is_atomic(op) || op == Op::kAtomicWrite) return sizeof(uint64_t);
  Dice& dice = world.dice;
  uint32_t most = is_send(op) ? world.habits.longest_send : world.habits.longest;
  if (end.service() == Service::kUd) most = std::min(most, kDatagramMtu);
  const uint32_t whole_packets = 256U << dice.below(5);
  return std::min(most, dice.pick({dice.below(9), dice.below(65), dice.below(600), dice.below(most + 1),
                                   dice.below(most + 1), whole_packets + dice.below(3) - 1}));
}

Plan plan_transfer(World& world, End& end, Op op, uint32_t length, Lease* local, Lease* remote) {
  Dice& dice = world.dice;
  Plan plan{new_work(world, end, op)};
  Work& work = plan.work;
  work.length = length;
  work.data = world.arena.some_data(dice);
  if (dice.one_in(4) && !world.healed) work.flags = 0;
  if (dice.one_in(16) && end.is_reliable()) work.flags |= IBV_SEND_FENCE;
  if ((is_send(op) || is_write(op)) && length <= Qp::kShape.max_inline && local == nullptr && dice.one_in(2)) {
    work.flags |= IBV_SEND_INLINE;
  }
  plan.local = find_place(world, length, local);
  if (dice.one_in(2)) plan.local.buffer.turn = dice.below(length);
  if (!is_send(op)) plan.remote = find_place(world, length, remote);
  return plan;
}

// Without a counter, an atomic turns a word of its own from zero into its data.
void plan_atomic(World& world, Plan& plan) {
  Work& work = plan.work;
  std::memcpy(&work.addend, work.data, sizeof work.addend);
  if (plan.remote.lease == nullptr && !work.flawed) {
    if (world.counters.empty() || world.counters.back().users.size() == 32) {
      world.counters.push_back({world.arena.take(sizeof(uint64_t))});
    }
    work.counter = &world.counters.back();
    work.addend = 1ULL << 2 * work.counter->users.size();
    work.counter->users.push_back(&work);
    plan.remote = lasting_place(world, work.counter->word);
    if (work.op == Op::kCompareSwap) {
      std::memcpy(&work.compare, world.arena.memory() + work.counter->word.offset, sizeof work.compare);
    }
  }
  plan.wqe.atomic = {work.compare + work.addend, work.compare};
}

void plan_datagram(World& world, Plan& plan) {
  Dice& dice = world.dice;
  Work& work = plan.work;
  End& to = *world.datagram_ends[dice.below(world.datagram_ends.size())];
  work.multicast = dice.one_in(3);
  work.ipv6 = dice.one_in(2);
  const transport::Path path = work.multicast ? path_to_group(work.from->device, work.ipv6)
                                              : path_between(work.from->device, to.device, work.ipv6);
  uint32_t qkey = dice.pick({kQkey, 1U << 31});
  if (dice.one_in(world.habits.flaw_odds)) {
    qkey = kQkey + 1;
    work.flawed = true;
  }
  plan.wqe.datagram = {world.cluster.add_address(path, kDatagramMtu),
                       work.multicast ? value(wire::kMulticastQpn) : to.number, qkey};
  for (End* end : world.datagram_ends) {
    if (work.multicast ? end->in_groups : end == &to) end->session.incoming.push_back({&work});
  }
}

// A request that needs no lease may as well go through the SRQ of the other PD, with that PD's key.
void plan_xrc(World& world, Plan& plan) {
  Work& work = plan.work;
  const Device& device = world.cluster.devices[work.from->peer->device];
  if (!work.flawed && plan.remote.lease == nullptr && world.dice.one_in(3)) {
    work.other_srq = true;
    plan.remote.key = world.other_pd_key;
  }
  plan.wqe.op = work.op;
  ipc::xrc_srq_of(plan.wqe) =
      plan.wrong_srq.value_or((work.other_srq ? device.other_xrc_srq : device.xrc_srq).number());
}

void doom(Work& work, ibv_wc_status status) {
  work.flawed = work.must_fail = true;
  work.excuse(status);
}

// On UC the responder drops the message, and the requester never hears.
void doom_remotely(Work& work, ibv_wc_status status) {
  work.flawed = true;
  if (!work.from->is_reliable()) return;
  doom(work, status);
  work.from->peer->session.may_refuse = true;
}

void spoil_remote_key(World& world, Plan& plan) {
  Dice& dice = world.dice;
  const Lease* other = world.leases.empty() ? nullptr : &world.leases[dice.below(world.leases.size())];
  const bool fits = other != nullptr && other->memory.length >= plan.work.length;
  if (fits && other->kind == keys::Kind::kWindow2 && other->owner != plan.work.from->peer) {
    plan.remote = {{}, other->address, other->key};
  } else if (fits && dice.one_in(2)) {
    const uint32_t beyond = plan.work.length == sizeof(uint64_t) ? sizeof(uint64_t) : 1;
    plan.remote = {{}, other->address + other->memory.length - plan.work.length + beyond, other->key};
    // A READ of several packets may go in parts, and its key would rightly allow all but the last.
    if (is_read(plan.work.op) && plan.work.length > kSmallestMtu) plan.remote.address = other->address - 1;
  } else if (dice.one_in(3) && (plan.work.from->is_reliable() || !has_immediate(plan.work.op))) {
    plan.remote.key = world.gone_key;
    world.note("memory that is gone");
  } else {
    plan.remote.key = dice.pick({world.key ^ 1, world.local_only_key, world.other_pd_key, 0U});
  }
  doom_remotely(plan.work, IBV_WC_REM_ACCESS_ERR);
}

// Names an SRQ that is not there, or is of another domain, or is not of the key's PD.
void spoil_xrc_srq(World& world, Plan& plan) {
  Work& work = plan.work;
  const uint32_t device = work.from->peer->device;
  if (!is_send(work.op) && world.dice.one_in(2)) {
    work.other_srq = true;
    return doom_remotely(work, IBV_WC_REM_ACCESS_ERR);
  }
  plan.wrong_srq = world.dice.pick({0U, world.cluster.devices[1 - device].xrc_srq.number(),
                                    world.cluster.devices[device].xrc_srq.number() + transport::XrcSrqs::kSlots});
  doom_remotely(work, IBV_WC_REM_INV_REQ_ERR);
}

// A request that is not empty, uses no lease, and has one thing wrong.
Plan plan_flawed(World& world, End& end, Op op) {
  Dice& dice = world.dice;
  const bool reliable = end.is_reliable();
  if (!reliable && dice.one_in(4)) {
    Plan plan =
        plan_transfer(world, end, dice.pick({Op::kRead, Op::kFetchAdd, Op::kSendInvalidate}), 8, nullptr, nullptr);
    doom(plan.work, IBV_WC_LOC_QP_OP_ERR);
    return plan;
  }
  if (end.service() == Service::kUd && dice.one_in(2)) {
    Plan plan = plan_transfer(world, end, op, kDatagramMtu + 1, nullptr, nullptr);
    doom(plan.work, IBV_WC_LOC_LEN_ERR);
    return plan;
  }
  const bool bad_invalidate = reliable && is_send(op) && dice.one_in(2);
  const uint32_t length = std::max(pick_length(world, end, op), 1U);
  Plan plan = plan_transfer(world, end, bad_invalidate ? Op::kSendInvalidate : op, length, nullptr, nullptr);
  if (bad_invalidate) {
    plan.remote.key = world.key;
    doom_remotely(plan.work, IBV_WC_RETRY_EXC_ERR);
  } else if (end.sends_only() && dice.one_in(2)) {
    spoil_xrc_srq(world, plan);
  } else if (is_send(op) || (!is_atomic(op) && dice.one_in(3))) {
    plan.work.flags &= ~IBV_SEND_INLINE;
    plan.local.key = dice.pick({world.key ^ 1, world.other_pd_key, world.gone_key});
    doom(plan.work, IBV_WC_LOC_PROT_ERR);
  } else if ((is_atomic(op) || op == Op::kAtomicWrite) && dice.one_in(2)) {
    plan.remote.address += 4;
    doom_remotely(plan.work, IBV_WC_REM_INV_REQ_ERR);
  } else {
    spoil_remote_key(world, plan);
  }
  return plan;
}

void note_leases(World& world, Plan& plan) {
  Work& work = plan.work;
  if (work.length == 0) return;  // no key is checked
  work.local_lease = plan.local.lease;
  work.remote_lease = plan.remote.lease;
  for (Lease* lease : {work.local_lease, work.remote_lease}) {
    if (lease == nullptr) continue;
    lease->users.push_back(&work);
    if (lease->state >= Lease::kDying) endanger(work, *lease);
    if (lease->state == Lease::kDead) world.note("dead key used");
  }
  if (plan.local.is_dead()) doom(work, IBV_WC_LOC_PROT_ERR);
  if (plan.remote.is_dead()) doom_remotely(work, IBV_WC_REM_ACCESS_ERR);
}

void carry_out(World& world, Plan& plan, bool source_is_ready = false) {
  Work& work = plan.work;
  End& end = *work.from;
  note_leases(world, plan);
  if (is_atomic(work.op)) plan_atomic(world, plan);
  if (end.service() == Service::kUd) plan_datagram(world, plan);

  const Place& source = is_read(work.op) ? plan.remote : plan.local;
  if (!source.is_dead() && !source_is_ready) {
    work.source = source.buffer;
    world.arena.store(work.source, work.data);
  }
  if (is_atomic(work.op)) work.result = std::exchange(work.source, {});
  if (work.reads_clock) work.result = plan.local.buffer;
  if (!work.flawed && work.counter == nullptr && !work.reads_clock)
    work.target = (is_read(work.op) ? plan.local : plan.remote).buffer;
  if (takes_receive(work.op) && end.service() != Service::kUd) {
    work.ordinal = end.peer->session.incoming.size();
    end.peer->session.incoming.push_back({&work});
  }
  work.must_arrive = world.healed;

  plan.wqe.immediate = work.id;
  if (end.sends_only()) plan_xrc(world, plan);
  plan.wqe.address = plan.remote.address;
  plan.wqe.key = plan.remote.key;
  std::array<ipc::Sge, Device::kSges> room{};
  if ((work.flags & IBV_SEND_INLINE) != 0) {
    plan.wqe.count = work.length;
    return post(world, work, plan.wqe, std::as_bytes(std::span(work.data, work.length)));
  }
  const std::span sges = cut(world.dice, plan.local, room);
  plan.wqe.count = sges.size();
  post(world, work, plan.wqe, std::as_bytes(sges));
}

// A READ must see the WRITE before it, and must not see a fenced WRITE after it.
bool post_dependent(World& world, End& end) {
  if (!end.is_reliable() || end.session.works.empty()) return false;
  Work& before = *end.session.works.back();
  if (before.completed || before.flawed || before.remote_lease != nullptr || before.length == 0) return false;
  if (before.op == Op::kWrite) {
    Plan plan = plan_transfer(world, end, Op::kRead, before.length, nullptr, nullptr);
    plan.remote = lasting_place(world, before.target);
    plan.work.data = before.data;
    before.read_later = true;
    carry_out(world, plan, true);
    return true;
  }
  if (before.op != Op::kRead || before.source.length == 0) return false;
  Plan plan = plan_transfer(world, end, Op::kWrite, before.length, nullptr, nullptr);
  plan.remote = lasting_place(world, before.source);
  plan.work.flags |= IBV_SEND_FENCE;
  plan.work.overwrites = true;
  carry_out(world, plan);
  return true;
}

void post_clock_read(World& world, End& end) {
  const uint32_t length = world.dice.pick({8U, 8 * world.dice.between(1, world.clock.length / 8)});
  Plan plan = plan_transfer(world, end, Op::kRead, length, nullptr, nullptr);
  plan.remote = lasting_place(world, world.clock);
  plan.work.reads_clock = true;
  plan.work.posted_at = world.tick;
  world.clock_readers++;
  carry_out(world, plan, true);
}

}  // namespace

bool can_post(End& end) {
  return !end.receives_only() && !end.session.closing &&
         end.sends.posted() - end.sends.completed() < Qp::kShape.send_depth;
}

Work& new_work(World& world, End& end, Op op) {
  world.works.push_back({&end, op, static_cast<uint32_t>(world.works.size())});
  end.session.works.push_back(&world.works.back());
  world.tally.requests++;
  return world.works.back();
}

void post(World& world, Work& work, ipc::SendWqe wqe, std::span<const std::byte> body) {
  world.trace("qp {} posts request {}: op {} flags {:x}, {} bytes, address {:x} key {:x}, may fail with {:x}",
              work.from->number, work.id, static_cast<int>(work.op), work.flags, work.length, wqe.address, wqe.key,
              work.excuses);
  ipc::SendWqe* slot = work.from->sends.stage();
  wqe.sequence = slot->sequence;
  wqe.op = work.op;
  wqe.flags = work.flags;
  wqe.wr_id = work.id;
  *slot = wqe;
  std::ranges::copy(body, reinterpret_cast<std::byte*>(slot + 1));
  work.from->sends.commit();
}

void post_transfer(World& world, End& end) {
  Dice& dice = world.dice;
  if (end.is_reliable() && dice.one_in(world.habits.clock_odds)) return post_clock_read(world, end);
  if (dice.one_in(4) && post_dependent(world, end)) return;
  const Op op = pick_op(dice, end.service());
  if (dice.one_in(world.habits.flaw_odds)) {
    Plan plan = plan_flawed(world, end, op);
    return carry_out(world, plan);
  }
  Lease* local = !is_atomic(op) && dice.one_in(4) ? pick_lease(world, end, true) : nullptr;
  Lease* remote = !is_send(op) && dice.one_in(2) ? pick_lease(world, *end.peer, false) : nullptr;
  Plan plan = plan_transfer(world, end, op, pick_length(world, end, op), local, remote);
  carry_out(world, plan);
}

void post_invalidating_transfer(World& world, End& end, Op op, Lease& lease) {
  const bool read = op == Op::kReadInvalidate;
  const uint32_t length = std::min(pick_length(world, end, op), read ? lease.memory.length - lease.used : UINT32_MAX);
  Plan plan = plan_transfer(world, end, op, length, read ? &lease : nullptr, nullptr);
  if (!read) plan.remote.key = lease.key;
  plan.work.flags |= IBV_SEND_SIGNALED;
  plan.work.ends = &lease;
  carry_out(world, plan);
}

void post_receives(World& world, End& end, uint32_t count) {
  Dice& dice = world.dice;
  if (end.sends_only()) return;
  Device& device = world.cluster.devices[end.device];
  const bool other_srq = end.receives_only() && dice.one_in(2);
  auto& ring = other_srq ? device.other_srq_ring : end.uses_srq() ? device.srq_ring : end.receives;
  for (; count != 0; count--) {
    ipc::ReceiveWqe* slot = ring.stage();
    if (slot == nullptr) break;
    const bool flawed = end.is_reliable() && !end.uses_srq() && dice.one_in(2 * world.habits.flaw_odds);
    const bool bad_key = flawed && dice.one_in(2);
    Place place = find_place(world, flawed && !bad_key ? dice.below(300) : world.habits.longest_send + kGrhBytes);
    if (dice.one_in(2)) place.buffer.turn = dice.below(place.buffer.length);
    if (other_srq) place.key = world.other_pd_key;
    if (bad_key) place.key = dice.pick({world.other_pd_key, world.gone_key});

    std::array<ipc::Sge, Device::kSges> room{};
    const std::span sges = cut(dice, place, room);
    slot->wr_id = world.receives.size();
    slot->count = sges.size();
    std::ranges::copy(sges, reinterpret_cast<ipc::Sge*>(slot + 1));
    world.receives.push_back({place.buffer, end.uses_srq() ? nullptr : &end, end.device, bad_key, other_srq});
    if (!end.uses_srq()) end.session.receives.push_back(&world.receives.back());
  }
  ring.commit();
}

}  // namespace roced::seeded
