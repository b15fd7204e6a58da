// Fault rules. The daemon keeps them and decides when each fires. A library only learns which of its calls and requests
// it must ask about.
#pragma once

#include "ipc/calls.h"
#include "ipc/messages.h"

namespace roced::ipc {

enum class FrameKind : uint8_t {
  kSend,
  kWrite,
  kRead,
  kReadResponse,
  kAtomic,
  kAtomicAck,
  kFlush,
  kAck,
  kNak,
  kRnrNak,
  kCnp,
  kCmReq,  // in the order of the messages' attribute ids
  kCmMra,
  kCmRej,
  kCmRep,
  kCmRtu,
  kCmDreq,
  kCmDrep,
  kCmSidrReq,
  kCmSidrRep,
  kOther,
};
inline constexpr std::array kFrameKindNames{
    "send",   "write",  "read",    "read_response", "atomic",      "atomic_ack",  "flush",
    "ack",    "nak",    "rnr_nak", "cnp",           "cm_req",      "cm_mra",      "cm_rej",
    "cm_rep", "cm_rtu", "cm_dreq", "cm_drep",       "cm_sidr_req", "cm_sidr_rep", "other"};

// A request is one of ipc::Op, or this.
constexpr uint32_t kReceiveRequest = static_cast<uint32_t>(Op::kCount);
inline constexpr std::array kRequestNames{"send", "send_imm",      "send_inv",   "write",     "write_imm",
                                          "read", "read_inv",      "cmp_swap",   "fetch_add", "atomic_write",
                                          "bind", "fast_register", "invalidate", "flush",     "recv"};
static_assert(kRequestNames.size() == kReceiveRequest + 1);

struct Rule {
  enum class Subject : uint32_t { kCall, kRequest, kFrame, kTime };
  enum class Effect : uint32_t { kCount, kErrno, kStatus, kHold, kDrop, kDuplicate, kCorrupt, kDelay, kEvent };
  static constexpr uint32_t kAny = ~0U;
  static constexpr uint64_t kUntilReleased = ~0ULL;

  // `kind` is a call's number, a request, or a FrameKind.
  bool covers(Subject of, uint32_t kind) const {
    return subject == of && (of == Subject::kCall ? kinds == kAny || kinds == kind : (kinds >> kind & 1) != 0);
  }
  bool names_process() const { return process[0] != '\0' || pid != 0 || nth_process != 0; }
  bool names_qp() const { return qpn != 0 || nth_qp != 0; }
  // For the match with that number, from 1. The answer depends on nothing else.
  bool falls_on(uint64_t match) const {
    if (match < first || (every == 0 ? match != first : (match - first) % every != 0)) return false;
    uint64_t bits = seed + (match + (uint64_t{id} << 40)) * 0x9E3779B97F4A7C15;
    for (int round = 0; round < 3; round++) bits = (bits ^ bits >> 29) * 0xBF58476D1CE4E5B9;
    return static_cast<double>(bits >> 11) * 0x1p-53 < probability;
  }

  uint32_t id = 0;
  Subject subject = Subject::kTime;
  uint32_t kinds = kAny;  // of calls, one number; of the others, a bit for each
  uint32_t device = kAny;
  std::array<char, 16> process{};
  uint32_t pid = 0, nth_process = 0, qpn = 0, nth_qp = 0;  // 0 is any
  uint64_t first = 1, every = 1, times = ~0ULL;            // every 0 is only the first
  double probability = 1;
  uint64_t seed = 0;
  Effect effect = Effect::kCount;
  uint32_t code = 0;         // an errno, an ibv_wc_status or an ibv_event_type
  uint64_t nanoseconds = 0;  // to hold or delay for, or until a kTime rule fires
  std::array<char, 256> text{};
};

constexpr uint32_t kMaxRules = 64;

// Shared with every client, which can only read it.
struct RuleFlags {
  // Posts and polls test only this. It is set whenever they must do more than their work.
  std::atomic<uint8_t> data_path;
  std::atomic<uint32_t> requests;  // a bit for each that a rule covers
  std::array<std::atomic<uint8_t>, kCalls.size()> calls;
};

struct RulesWatched {
  uint32_t host, pid;  // as the trace is to name the process
};

// Receives: the RuleFlags, and the trace if there is one.
struct WatchRules : Request<Type::kWatchRules, RulesWatched> {};

struct Ruling {
  uint32_t error;  // for a call, or 0
  Mark mark;       // for a request
};

// For a call that is about to be made, or a request that is about to be posted.
struct AskRules : Request<Type::kAskRules, Ruling> {
  Rule::Subject subject;
  uint32_t kind;
  uint32_t device = Rule::kAny, qpn = 0, nth_qp = 0;
  uint32_t index = 0, completed = 0;  // a send's place in its queue, and how far that has completed
};

struct AddRule : Request<Type::kAddRule, Done> {
  Rule rule;
};

// These two answer with how many requests or rules they found. The id may be Rule::kAny.
struct ReleaseHolds : Request<Type::kReleaseHolds, Handle> {
  uint32_t id;
};
struct RemoveRules : Request<Type::kRemoveRules, Handle> {
  uint32_t id;
};

// The reply is {"rules": [...], "last_id": N, "left": {KIND: N}}. The last counts what programs have not destroyed.
struct ListRules : Request<Type::kListRules, Json> {};

// The reply is {"process": NAME, "calls": {NAME: N}}, for what the rule has matched in the nth process; or null.
struct CountCalls : Request<Type::kCountCalls, Json> {
  uint32_t id, nth_process;
};

}  // namespace roced::ipc
