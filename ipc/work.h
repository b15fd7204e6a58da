// Work requests and completions as they lie in shared memory.
//
// Every entry starts with a sequence number, written last: entry n of a queue is ready when it reads n + 1.
// A consumer therefore polls the entry itself, and one cache line crosses cores instead of two.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace roced::ipc {

enum class Op : uint8_t {
  kSend,
  kSendImmediate,
  kSendInvalidate,
  kWrite,
  kWriteImmediate,
  kRead,
  kReadInvalidate,
  kCompareSwap,
  kFetchAdd,
  kAtomicWrite,
  kBind,
  kFastRegister,
  kInvalidate,
  kFlush,
  kCount,
};

// What a fault rule does to a request: it is held, or fails with a status. A send has this in its flags.
enum class Mark : uint8_t { kNone = 0, kHeld = 0xF0 };
constexpr uint8_t kMarkBits = 0xF0;
inline constexpr std::array kMarkStatuses{IBV_WC_LOC_LEN_ERR,      IBV_WC_LOC_QP_OP_ERR,     IBV_WC_LOC_PROT_ERR,
                                          IBV_WC_WR_FLUSH_ERR,     IBV_WC_MW_BIND_ERR,       IBV_WC_BAD_RESP_ERR,
                                          IBV_WC_REM_INV_REQ_ERR,  IBV_WC_REM_ACCESS_ERR,    IBV_WC_REM_OP_ERR,
                                          IBV_WC_RETRY_EXC_ERR,    IBV_WC_RNR_RETRY_EXC_ERR, IBV_WC_FATAL_ERR,
                                          IBV_WC_RESP_TIMEOUT_ERR, IBV_WC_GENERAL_ERR};

// kNone for any other status.
constexpr Mark mark_for(uint32_t status) {
  const auto* found = std::ranges::find(kMarkStatuses, status);
  return found == kMarkStatuses.end() ? Mark::kNone : static_cast<Mark>((found - kMarkStatuses.begin() + 1) << 4);
}
// For a mark that is neither kNone nor kHeld.
constexpr ibv_wc_status status_of(Mark mark) { return kMarkStatuses[(static_cast<uint8_t>(mark) >> 4) - 1]; }

struct Sge {
  uint64_t address;
  uint32_t length;
  uint32_t key;
};

struct AtomicOperands {
  uint64_t swap_or_add;
  uint64_t compare;
};

struct BindOperands {
  uint64_t length;
  uint32_t region_key;
  uint32_t access;
};

// The scatter list lies in the QP's segment ring, because it can be far longer than a queue slot.
struct FastRegisterOperands {
  uint32_t first_segment;
  uint32_t segments;
  uint32_t access;
};

struct FlushOperands {
  uint32_t xrc_srq;  // see xrc_srq_of
  uint32_t length;
  uint32_t kind;  // as in the FETH: the placement types, and above them the selectivity level
};

struct DatagramOperands {
  uint32_t address_handle;
  uint32_t qpn;
  uint32_t qkey;
};

// Followed in its slot by `count` SGEs, or by `count` bytes with IBV_SEND_INLINE.
struct SendWqe {
  uint32_t sequence;
  Op op;
  uint8_t flags;  // ibv_send_flags, and a Mark
  uint16_t count;
  uint64_t wr_id;
  uint64_t address;  // the remote address, a window's start, or a fast region's iova
  uint32_t key;      // the rkey, the key to invalidate, or the new key of a bind or fast register
  union {
    uint32_t immediate;  // in network order
    uint32_t target;     // the index of the window to bind or the region to register
  };
  union {
    AtomicOperands atomic;
    BindOperands bind;
    FastRegisterOperands fast;
    FlushOperands flush;
    DatagramOperands datagram;
    std::array<uint8_t, 16> bytes;
  };
};
static_assert(sizeof(SendWqe) + sizeof(Sge) == 64, "the common request fills one cache line");

// The SRQ that a request on an XRC QP names. It lies in whichever field the operation has no use for.
template <class Wqe>
auto& xrc_srq_of(Wqe& wqe) {
  return wqe.op == Op::kCompareSwap || wqe.op == Op::kFetchAdd ? wqe.immediate : wqe.datagram.address_handle;
}

// Followed in its slot by `count` SGEs.
struct ReceiveWqe {
  uint32_t sequence;
  uint16_t count, mark;
  uint64_t wr_id;
};

struct Completion {
  uint64_t wr_id;
  uint32_t qpn;
  uint32_t byte_length;
  uint32_t immediate;       // or the key that was invalidated
  uint8_t status;           // ibv_wc_status
  uint8_t opcode;           // ibv_wc_opcode
  uint8_t flags;            // ibv_wc_flags
  uint8_t sl = 0;           // of a datagram: its kind of IP header
  uint32_t source_qpn = 0;  // of a datagram
  uint64_t time = 0;        // CLOCK_MONOTONIC, in nanoseconds
};

// A worker publishes the first completion of a burst last, so that a client that polls does not chase it from one
// cache line to the next.
struct alignas(64) Cqe {
  uint32_t sequence;
  uint16_t followers;  // a hint: so many entries after this one were published with it
  bool held;           // written, but not yet published; if the daemon dies now, the library does that
  Completion completion;
};

// What the daemon writes to a client's event sockets: asynchronous events and completion channels.
struct Event {
  uint32_t type;    // ibv_event_type; unused on a completion channel
  uint32_t handle;  // of the QP, CQ or SRQ, or the port number
};

}  // namespace roced::ipc
