// One seed's run: the production objects, and what their clients know and may expect. The expectations come from the
// verbs rules, and use nothing of a QP but its state and its rings.
#pragma once

#include "ipc/access.h"
#include "tests/sim/seeded/arena.h"
#include "tests/sim/seeded/cluster.h"

namespace roced::seeded {

using ipc::Op;
using wire::Service;

constexpr uint64_t kArenaAddress = 0x10000000;
constexpr uint32_t kAllRights = IBV_ACCESS_LOCAL_WRITE | ipc::kAccessRemote | IBV_ACCESS_MW_BIND;
constexpr uint32_t kQkey = 0x1234, kGrhBytes = 40, kDatagramMtu = 1024;

constexpr bool is_send(Op op) { return op == Op::kSend || op == Op::kSendImmediate || op == Op::kSendInvalidate; }
constexpr bool is_write(Op op) { return op == Op::kWrite || op == Op::kWriteImmediate || op == Op::kAtomicWrite; }
constexpr bool is_read(Op op) { return op == Op::kRead || op == Op::kReadInvalidate; }
constexpr bool is_atomic(Op op) { return op == Op::kCompareSwap || op == Op::kFetchAdd; }
constexpr bool has_immediate(Op op) { return op == Op::kSendImmediate || op == Op::kWriteImmediate; }
constexpr bool takes_receive(Op op) { return is_send(op) || op == Op::kWriteImmediate; }

struct End;
struct Work;

// One mapping of a key that will die, over memory that no other such mapping covers.
struct Lease {
  // It is dying from when its end is asked for until that is reported.
  enum State { kPending, kLive, kDying, kDead };

  Lease(keys::Kind of_kind, End* end, const Buffer& buffer, uint64_t first)
      : kind(of_kind), owner(end), memory(buffer), address(first) {}

  keys::Kind kind;
  End* owner;
  Buffer memory;
  uint64_t address;  // of its first byte
  uint32_t key = 0, used = 0;
  State state = kPending;
  bool invalidated_in_order = false;  // by its owner's send queue, so a new mapping can be posted behind that
  std::vector<Work*> users{};
  memory::Backing backing{};  // of a plain region, as is the ticket
  keys::Ticket ticket{};
};

// A word that the atomics of all QPs share. Each adds 1 to two bits of its own, so a second run would show.
struct Counter {
  Buffer word;
  std::vector<Work*> users{};
};

// A request on a send queue.
struct Work {
  End* from;
  Op op;
  uint32_t id;
  uint8_t flags = IBV_SEND_SIGNALED;
  uint32_t length = 0;
  const uint8_t* data = nullptr;
  Buffer source{}, target{};  // a SEND's target is its receive
  Lease *local_lease = nullptr, *remote_lease = nullptr;
  Lease *begins = nullptr, *ends = nullptr;
  uint32_t ordinal = 0;  // among the requests that take a receive

  Buffer result{};  // of an atomic
  Counter* counter = nullptr;
  uint64_t addend = 0, compare = 0, original = 0;

  uint32_t excuses = 0;  // a bit for each status that it may fail with, beside those that any request may
  bool flawed = false;   // it moves nothing, and fails unless its service keeps quiet about that
  bool must_fail = false;
  bool must_arrive = false;  // though its service is unreliable
  bool read_later = false;   // a READ depends on its target
  bool overwrites = false;   // the source of the READ before it
  bool reads_clock = false;  // into `result`
  uint64_t posted_at = 0;    // its tick then
  bool multicast = false, ipv6 = false;
  bool other_srq = false;  // on XRC, it names the SRQ of the other PD

  bool completed = false, succeeded = false, delivered = false;
  bool settled = false;  // its target may change no more
  uint32_t arrived = 0;  // bytes, by then

  void excuse(ibv_wc_status status) { excuses |= 1U << status; }
};

struct Receive {
  Buffer buffer;
  End* owner;  // null in an SRQ
  uint32_t device;
  bool bad_key = false, other_srq = false, completed = false;
};

// A QP's life from one RESET to the next.
struct Session {
  // A key that is mapped again and again, with its newest mapping.
  struct Slot {
    uint32_t key = 0;
    Lease* lease = nullptr;
  };
  struct Message {
    Work* work;
    uint32_t deliveries = 0;
  };

  ibv_qp_attr attributes{};
  std::array<Slot, 4> slots{};  // by keys::Kind

  std::vector<Work*> works;
  size_t completed = 0;
  size_t flushed_below = 0;     // the requests that a failure has doomed
  size_t held_from = SIZE_MAX;  // the requests posted in SQD
  bool draining = false, drained = false;

  std::vector<Receive*> receives;
  size_t received = 0;
  std::vector<Message> incoming;
  size_t next_incoming = 0;
  size_t peer_works_checked = 0;
  uint32_t repeats = 0;
  uint64_t clock_read = 0;  // the latest tick that its READs have brought

  bool may_refuse = false;  // the peer has asked for an access that is, or may be, forbidden
  bool error_explained = false, last_wqe_seen = false;
  Time close_at = Time::max();
  bool closing = false;
};

struct End : Qp {
  using Qp::Qp;

  Service service() const { return core.service; }
  bool is_reliable() const { return service() == Service::kRc || service() == Service::kXrc; }
  bool sends_only() const { return service() == Service::kXrc && !receives_only(); }
  bool receives_only() const { return core.is_xrc_target(); }
  bool uses_srq() const { return core.srq != nullptr || receives_only(); }
  Session::Slot& slot(keys::Kind kind) { return session.slots[static_cast<size_t>(kind)]; }

  End* peer = nullptr;  // a UD QP has one too, but sends to any
  bool ipv6 = false, in_groups = false;
  Session session;
};

enum class Route { kMapped, kCopied, kMixed };

// What a seed's clients are like. Odds are one in so many, and 0 is never.
struct Habits {
  uint32_t requests, longest, longest_send;
  uint32_t flaw_odds, lease_odds, race_odds, state_odds, stall_odds, receive_odds, clock_odds;
  Time pause;
  Route route;
  uint32_t engine_stall_odds, engine_jobs;  // it runs up to so many in a step
};

struct World : Scene {
  World(const Scene& scene, Arena& arena, uint32_t workers) : Scene(scene), arena(arena), cluster(*this, workers) {}

  Arena& arena;
  Cluster cluster;
  Habits habits{};
  bool healed = false;
  Dice take_over_dice{0};  // apart, so that a seed is otherwise the same without take-overs
  uint32_t take_over_odds = 0;
  std::vector<Time> stalls;
  struct EngineStall {
    Time from, until;
  };
  std::vector<EngineStall> engine_stalls;

  // Keys to the whole arena that never die.
  memory::Backing backing, other_pd_backing, gone_backing;
  uint32_t key = 0, local_only_key = 0, other_pd_key = 0;
  uint32_t gone_key = 0;  // every copy through it fails
  std::deque<keys::FastStorage> fast_storage;
  std::vector<uint32_t> windows_and_fast_regions;  // by index

  // A source that changes: every word of it holds the tick, which rises with each step.
  Buffer clock;
  uint64_t tick = 0;
  uint32_t clock_readers = 0;

  std::deque<End> ends;
  std::vector<End*> datagram_ends;
  std::deque<Work> works;
  std::deque<Receive> receives;
  std::deque<Lease> leases;
  std::vector<Lease*> deregistering;
  std::deque<Counter> counters;
  std::array<uint32_t, kDevices> srq_completions{}, srq_workers{};
};

}  // namespace roced::seeded
