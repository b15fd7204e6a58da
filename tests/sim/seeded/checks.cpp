#include "tests/sim/seeded/checks.h"

#include "tests/sim/seeded/leases.h"
#include "tests/sim/seeded/receive_checks.h"

namespace roced::seeded {
namespace {

struct OpFacts {
  int completion;
  Occurrence rc, uc, ud;
};

// In the order of ipc::Op. Where a service lacks the operation, the RC name stands in.
constexpr std::array<OpFacts, static_cast<size_t>(Op::kCount)> kOpFacts{{
    {IBV_WC_SEND, "RC SEND", "UC SEND", "UD SEND"},
    {IBV_WC_SEND, "RC SEND with immediate", "UC SEND with immediate", "UD SEND with immediate"},
    {IBV_WC_SEND, "RC SEND with invalidate", "RC SEND with invalidate", "RC SEND with invalidate"},
    {IBV_WC_RDMA_WRITE, "RC WRITE", "UC WRITE", "RC WRITE"},
    {IBV_WC_RDMA_WRITE, "RC WRITE with immediate", "UC WRITE with immediate", "RC WRITE with immediate"},
    {IBV_WC_RDMA_READ, "READ", "READ", "READ"},
    {IBV_WC_RDMA_READ, "READ with invalidate", "READ with invalidate", "READ with invalidate"},
    {IBV_WC_COMP_SWAP, "compare-swap", "compare-swap", "compare-swap"},
    {IBV_WC_FETCH_ADD, "fetch-add", "fetch-add", "fetch-add"},
    {IBV_WC_ATOMIC_WRITE, "ATOMIC WRITE", "ATOMIC WRITE", "ATOMIC WRITE"},
    {IBV_WC_BIND_MW, "bind type 2", "bind on UC", "bind type 2"},
    {8, "fast register", "fast register", "fast register"},
    {IBV_WC_LOCAL_INV, "local invalidate", "local invalidate", "local invalidate"},
    {8, "READ", "READ", "READ"},  // FLUSH, which is not posted here
}};

struct StatusName {
  ibv_wc_status status;
  Occurrence name;
};

constexpr std::array<StatusName, 10> kStatusNames{{
    {IBV_WC_WR_FLUSH_ERR, "flush"},
    {IBV_WC_LOC_LEN_ERR, "LOC_LEN_ERR"},
    {IBV_WC_LOC_QP_OP_ERR, "LOC_QP_OP_ERR"},
    {IBV_WC_LOC_PROT_ERR, "LOC_PROT_ERR"},
    {IBV_WC_MW_BIND_ERR, "MW_BIND_ERR"},
    {IBV_WC_REM_INV_REQ_ERR, "REM_INV_REQ_ERR"},
    {IBV_WC_REM_ACCESS_ERR, "REM_ACCESS_ERR"},
    {IBV_WC_REM_OP_ERR, "REM_OP_ERR"},
    {IBV_WC_RETRY_EXC_ERR, "RETRY_EXC_ERR"},
    {IBV_WC_RNR_RETRY_EXC_ERR, "RNR_RETRY_EXC_ERR"},
}};

void note_xrc_success(World& world, const Work& work) {
  if (is_send(work.op)) world.note("XRC SEND");
  if (is_write(work.op)) world.note("XRC WRITE");
  if (is_read(work.op)) world.note("XRC READ");
  if (is_atomic(work.op)) world.note("XRC atomic");
  if (work.other_srq) world.note("XRC SRQ of another PD");
}

void note_success(World& world, const Work& work) {
  const OpFacts& facts = kOpFacts[static_cast<size_t>(work.op)];
  const Service service = work.from->service() == Service::kXrc ? Service::kRc : work.from->service();
  if (work.from->sends_only()) note_xrc_success(world, work);
  if (service == Service::kRc && work.op == Op::kBind && work.begins->kind == keys::Kind::kWindow1) {
    world.note("bind type 1");
  } else {
    world.note(service == Service::kRc ? facts.rc : service == Service::kUc ? facts.uc : facts.ud);
  }
  if ((work.flags & IBV_SEND_INLINE) != 0) world.note("inline");
  if ((work.flags & IBV_SEND_SIGNALED) == 0) world.note("unsignaled");
  if (work.data != nullptr && work.length == 0) world.note("empty message");
  if (work.overwrites) world.note("fenced overwrite");
  if (work.read_later) world.note("READ after WRITE");
}

// Every retry takes a fault, and all of them fall within the time that the retries take.
bool network_explains_giving_up(World& world, const End& end) {
  const ibv_qp_attr& attributes = end.session.attributes;
  const Time retrying = 2 * (attributes.retry_cnt + 1) * Time(4096 << attributes.timeout);
  // The failure is reported only after earlier work, which may have had to wait for the engine.
  Time since = world.now - retrying;
  for (const World::EngineStall& stall : world.engine_stalls) {
    if (stall.until >= world.now - retrying) since = std::min(since, stall.from);
  }
  const auto recent = [&](const std::vector<Time>& faults) {
    return std::ranges::count_if(faults, [&](Time fault) { return fault >= since; });
  };
  // A peer is silent about a slow engine for half of the time that its own retries would take. An XRC receive QP has
  // none, and goes by seven.
  const ibv_qp_attr& peers = end.peer->session.attributes;
  const Time silence = (end.peer->receives_only() ? 8 : peers.retry_cnt + 1) * Time(4096 << peers.timeout) / 2;
  int64_t for_engine = 0;
  for (const World::EngineStall& stall : world.engine_stalls) {
    if (stall.until >= since)
      for_engine += 1 + std::min(stall.until - stall.from, silence) / Time(4096 << attributes.timeout);
  }
  Network& network = world.cluster.network;
  return for_engine + recent(network.history(end.core.number).faults) +
             recent(network.history(end.peer->core.number).faults) + recent(world.stalls) >=
         attributes.retry_cnt;
}

bool is_excused(World& world, const Work& work, uint8_t status) {
  const End& end = *work.from;
  const bool own_excuse = (work.excuses >> status & 1) != 0;
  if (!end.is_reliable()) return own_excuse;
  const bool peer_failed = end.peer->state() == IBV_QPS_ERR;
  const auto& receives = end.peer->session.receives;
  const Receive* receive = is_send(work.op) && work.ordinal < receives.size() ? receives[work.ordinal] : nullptr;
  switch (status) {
    case IBV_WC_RETRY_EXC_ERR: return peer_failed || network_explains_giving_up(world, end);
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return (takes_receive(work.op) || !world.engine_stalls.empty()) && end.session.attributes.rnr_retry != 7 &&
             world.cluster.network.history(end.core.number).rnr_naks > 0;
    case IBV_WC_REM_ACCESS_ERR: return peer_failed && own_excuse;
    case IBV_WC_REM_OP_ERR: return peer_failed && receive != nullptr && receive->bad_key;
    case IBV_WC_REM_INV_REQ_ERR:
      return peer_failed && (own_excuse || (receive != nullptr && receive->buffer.length < work.length));
    default: return own_excuse;
  }
}

// The client has its local buffers back.
void release_buffers(World& world, Work& work) {
  work.completed = true;
  if (work.reads_clock) {
    world.clock_readers--;
    world.arena.accept_any(work.result, work.length);
  }
  if (is_read(work.op)) return settle(world, work);
  world.arena.fill(work.source, Arena::kPoison);
  if (!work.flawed) world.arena.accept_any(work.result, work.result.length);
}

void check_clock(World& world, const Work& work) {
  std::vector<uint64_t> ticks(work.length / sizeof(uint64_t));
  world.arena.read(work.result, {reinterpret_cast<uint8_t*>(ticks.data()), work.length});
  expect(ticks.front() >= std::max(work.from->session.clock_read, work.posted_at) && std::ranges::is_sorted(ticks) &&
             ticks.back() <= world.tick,
         "READs see memory in the order of their bytes");
  work.from->session.clock_read = ticks.back();
  world.note("READ of a changing source");
}

void check_success(World& world, Work& work) {
  Session& session = work.from->session;
  const size_t position = session.completed++;
  expect(!work.must_fail, "a forbidden request fails");
  expect(position >= session.flushed_below, "every request behind a failure is flushed");
  expect(position < session.held_from, "nothing starts in SQD");
  work.succeeded = true;
  release_buffers(world, work);
  if (work.reads_clock) check_clock(world, work);
  if (is_atomic(work.op)) {
    world.arena.read(work.result, {reinterpret_cast<uint8_t*>(&work.original), sizeof work.original});
    expect(work.counter != nullptr ? (work.original & 3 * work.addend) == 0 : work.original == 0,
           "an atomic runs once");
  }
  if (work.from->is_reliable()) {
    expect(!takes_receive(work.op) || work.delivered, "an RC message that succeeds has been delivered");
    settle(world, work);
    expect(work.arrived == work.target.length, "the data of a request that succeeds is in place and intact");
    // Blanking the target makes a second execution show.
    const Lease* lease = is_read(work.op) ? work.local_lease : work.remote_lease;
    expect(world.arena.is_accounted_for(work.target), "memory changes only where a request says, and only once");
    if (!work.read_later && (lease == nullptr || lease->state != Lease::kDead)) world.arena.fill(work.target, 0);
  }
  if (work.ends != nullptr) bury(world, *work.ends);
  if (work.begins != nullptr) work.begins->state = Lease::kLive;
  note_success(world, work);
}

void check_failure(World& world, Work& work, uint8_t status) {
  End& end = *work.from;
  Session& session = end.session;
  const bool doomed = session.completed++ < session.flushed_below;
  if (status == IBV_WC_WR_FLUSH_ERR) {
    expect(doomed || end.state() == IBV_QPS_ERR, "a request is flushed only behind a failure");
  } else {
    expect(!doomed, "every request behind a failure is flushed");
    expect(is_excused(world, work, status), status == IBV_WC_RETRY_EXC_ERR
                                                ? "retries run out only if the network or the peer has failed"
                                                : "a request fails only for a reason, and with that reason's status");
    expect(end.state() == (end.is_reliable() ? IBV_QPS_ERR : IBV_QPS_SQE),
           "a failed request takes RC to ERR, and UC and UD to SQE");
    if (end.is_reliable()) session.error_explained = true;
  }
  if (!doomed) session.flushed_below = SIZE_MAX;
  release_buffers(world, work);
  if (Lease* lease = work.begins) {
    const keys::Access first_byte{keys::Key(lease->key), lease->address, 1, IBV_ACCESS_REMOTE_READ};
    expect(!world.cluster.table.check(end.core.actor, first_byte), "a request that fails leaves no live key");
    world.note("flushed mapping");
  }
  // Whether an invalidation took effect is unknown, so the key is given up.
  for (const Lease* lease : {work.begins, work.ends}) {
    if (lease != nullptr && lease->owner == &end) end.slot(lease->kind) = {};
  }
  for (const StatusName& entry : kStatusNames) {
    if (entry.status == status) world.note(entry.name);
  }
}

void check_unsignaled(World& world, Work& work) {
  expect((work.flags & IBV_SEND_SIGNALED) == 0, "every signaled request completes, in order");
  check_success(world, work);
}

void check_send_completion(World& world, End& end, const ipc::Completion& completion) {
  Session& session = end.session;
  expect(completion.wr_id < world.works.size() && world.works[completion.wr_id].from == &end,
         "a completion names a request of its QP");
  Work& work = world.works[completion.wr_id];
  expect(!work.completed, "a request completes only once");
  expect(completion.opcode == kOpFacts[static_cast<size_t>(work.op)].completion,
         "a completion has its request's opcode");
  while (session.works[session.completed] != &work) check_unsignaled(world, *session.works[session.completed]);
  if (completion.status != IBV_WC_SUCCESS) return check_failure(world, work, completion.status);
  expect((work.flags & IBV_SEND_SIGNALED) != 0, "an unsignaled request that succeeds has no completion");
  expect(!session.drained, "nothing completes between SQ_DRAINED and RTS");
  expect(!is_read(work.op) || completion.byte_length == work.length, "a READ reports its length");
  check_success(world, work);
}

void check_event(World& world, const ipc::Event& event) {
  world.trace("event {} for qp {}", event.type, Qp::kFirstNumber + event.handle);
  End& end = world.ends.at(event.handle);
  Session& session = end.session;
  if (event.type == IBV_EVENT_SQ_DRAINED) {
    expect(std::exchange(session.draining, false), "SQ_DRAINED comes once, and only in SQD");
    session.drained = true;
    world.note("SQD drained");
  } else if (event.type == IBV_EVENT_QP_LAST_WQE_REACHED) {
    expect(end.uses_srq() && end.state() == IBV_QPS_ERR && !std::exchange(session.last_wqe_seen, true),
           "the last-WQE event comes once, for a QP in ERR with an SRQ");
    world.note("last WQE");
  } else if (event.type == IBV_EVENT_QP_REQ_ERR) {
    expect(end.receives_only() && session.may_refuse && end.state() == IBV_QPS_ERR, "an error event has a cause");
    session.error_explained = true;
    world.note("XRC SRQ refused");
  } else {
    expect(event.type == IBV_EVENT_QP_ACCESS_ERR && session.may_refuse && end.state() == IBV_QPS_ERR,
           "an error event has a cause");
    session.error_explained = true;
    world.note("QP_ACCESS_ERR");
  }
}

// The values that the atomics saw must form one history, which ends in what the word now holds.
void check_counter(World& world, Counter& counter) {
  uint64_t last = 0, allowed = 0;
  world.arena.read(counter.word, {reinterpret_cast<uint8_t*>(&last), sizeof last});
  world.arena.accept_any(counter.word, sizeof last);
  std::vector<std::pair<uint64_t, uint64_t>> steps;  // the word before and after
  for (const Work* work : counter.users) {
    const bool adds = work->op == Op::kFetchAdd || work->original == work->compare;
    if (!work->succeeded || adds) allowed |= work->addend;
    if (!work->succeeded) continue;
    steps.emplace_back(work->original, work->original + (adds ? work->addend : 0));
    if (adds && work->op == Op::kCompareSwap) world.note("compare-swap that swaps");
  }
  expect((last & ~allowed) == 0, "an atomic runs once");
  steps.emplace_back(last, last);
  std::ranges::sort(steps);
  uint64_t reached = 0;
  for (const auto& [before, after] : steps) {
    expect((reached & ~before) == 0 && (before & ~last) == 0, "atomics on one word form one history");
    reached = after;
  }
}

}  // namespace

void settle(World& world, Work& work) {
  if (!std::exchange(work.settled, true)) work.arrived = world.arena.accept_data(work.target, work.data);
}

void check_reports(World& world, uint32_t worker) {
  for (Device& device : world.cluster.devices) {
    while (const ipc::Completion* completion = device.poll(worker)) {
      const bool receive = (completion->opcode & IBV_WC_RECV) != 0;
      world.trace("qp {} completes {} {}: status {}, {} bytes", completion->qpn, receive ? "receive" : "request",
                  completion->wr_id, completion->status, completion->byte_length);
      End& end = world.ends.at(completion->qpn - Qp::kFirstNumber);
      (receive ? check_receive_completion : check_send_completion)(world, end, *completion);
    }
  }
  for (const ipc::Event& event : world.cluster.events.raised) check_event(world, event);
  world.cluster.events.raised.clear();
}

void check_send_queue_empty(World& world, End& end) {
  Session& session = end.session;
  while (session.completed != session.works.size()) check_unsignaled(world, *session.works[session.completed]);
}

void check_session_over(World& world, End& end) {
  check_send_queue_empty(world, end);
  expect(end.session.error_explained, "a QP goes to ERR only with a completion or an event that says why");
  for (Work* work : end.session.works) {
    settle(world, *work);
    if (work->must_arrive && end.service() == Service::kUc) {
      expect(work->arrived == work->target.length, "UC delivers once the network has healed");
    }
  }
  if (end.is_reliable()) return;
  // A delivery may have been put down to an earlier message that was alike, and was lost.
  for (const Session::Message& message : end.session.incoming) {
    const Work& work = *message.work;
    expect(!work.must_arrive || message.deliveries != 0 || (work.op == Op::kSend && work.length < 4),
           "UC and UD deliver once the network has healed");
  }
}

void check_run_over(World& world) {
  for (Counter& counter : world.counters) check_counter(world, counter);
  for (uint32_t device = 0; device < kDevices; device++) {
    Device& own = world.cluster.devices[device];
    expect(own.srq_ring.completed() + own.other_srq_ring.completed() == world.srq_completions[device],
           "every receive that leaves an SRQ completes");
    if (std::popcount(world.srq_workers[device]) > 1) world.note("SRQ on several workers");
  }
  for (const Lease& lease : world.leases) {
    expect(lease.state != Lease::kDead || world.arena.is_accounted_for(lease.memory),
           "nothing is written through a dead key");
  }
  expect(world.arena.is_accounted_for({0, world.arena.used()}),
         "memory changes only where a request says, and only once");
}

}  // namespace roced::seeded
