// The worker's side of a QP's rings. A client can change its ring at any moment, so each request is copied out
// once, and only the copy is checked and used.
#pragma once

#include <infiniband/verbs.h>

#include <cstring>
#include <span>

#include "daemon/keys/key.h"
#include "daemon/keys/quiescence.h"
#include "daemon/transport/operations.h"
#include "ipc/rings.h"
#include "ipc/support/assert.h"

namespace roced::transport {

// The barrier stops the compiler from going back to the client's memory in place of the copy.
inline void copy_once(void* to, const void* from, size_t bytes) {
  std::memcpy(to, from, bytes);
  asm volatile("" : : : "memory");
}

// Entries were written on another core. Asking for them early overlaps the cache misses.
constexpr uint32_t kPrefetchDistance = 8;

// An SGE, with the mapping that its key had when the message began.
struct LocalBuffer {
  ipc::Sge sge;
  keys::Generation generation;
};

// Returns the total length.
uint64_t copy_buffers(const uint8_t* from, std::span<LocalBuffer> buffers);

struct SendWork {
  ipc::SendWqe wqe;
  // Packets are numbered by a 64-bit count whose low bits are the PSN. Work on keys alone has none.
  uint64_t first, end;
  uint32_t length;
  ibv_wc_status status;  // once not success, it fails with this on reaching the head of the queue
  keys::Ticket ticket;   // must pass before it completes
  bool awaits_response;  // it has started, and holds one of the responder's slots
  bool must_invalidate;
  bool in_parts;  // a READ that was split, or partly asked for again
  bool copied;    // it completes only once `after` of the entries of the QP's results have finished
  uint32_t after;
  keys::Generation made;  // by a bind or fast registration that has started

  bool is_inline() const { return (wqe.flags & IBV_SEND_INLINE) != 0; }
  // Whether its completion needs nothing but the peer's answer.
  bool is_plain() const {
    return (static_cast<uint64_t>(ticket) | status | (must_invalidate ? 1 : 0) | (copied ? 1 : 0)) == 0;
  }
  bool awaits_peer(uint64_t unacknowledged) const { return status == IBV_WC_SUCCESS && end > unacknowledged; }
  uint8_t* inline_data() { return reinterpret_cast<uint8_t*>(this + 1); }
  std::span<LocalBuffer> buffers() { return {reinterpret_cast<LocalBuffer*>(this + 1), wqe.count}; }
};

// Requests are counted from the first ever posted.
struct SendPosition {
  uint32_t completed = 0, fetched = 0;
  uint32_t origin =
      0;  // the request that has the first copy. A queue that often runs empty keeps to a few cache lines.
};

// Where a worker finds a send queue, and its copies of the requests.
struct SendRing {
  // `room` has private_bytes.
  SendRing(uint8_t* memory, const ipc::QpShape& shape, uint8_t* room);

  static uint32_t stride_for(const ipc::QpShape& shape);
  static size_t private_bytes(const ipc::QpShape& shape) { return size_t{shape.send_depth} * stride_for(shape); }

  ipc::QueueView<ipc::SendWqe> shared;
  ipc::SendWqe* next;  // the slot of the request that is to be fetched
  uint8_t* copies;
  uint32_t copy_stride;
  uint16_t max_sges, max_inline;
};

class SendQueue {
 public:
  SendQueue(SendRing& ring, SendPosition& position) : ring_(ring), position_(position) {}

  uint32_t completed() const { return position_.completed; }
  uint32_t fetched() const { return position_.fetched; }
  SendWork& at(uint32_t index) const {
    const uint32_t slot = (index - position_.origin) & (ring_.shared.depth - 1);
    return *reinterpret_cast<SendWork*>(ring_.copies + size_t{slot} * ring_.copy_stride);
  }

  // Whether there is a request to fetch.
  bool has_more() const {
    return ipc::is_ready(*ring_.next, fetched()) && fetched() - completed() != ring_.shared.depth;
  }
  // Asks for the next slot, whether or not it is ready.
  void prefetch() const { __builtin_prefetch(ring_.next); }
  // Copies in the next request, if there is one. A malformed one comes with an error status.
  bool fetch() const;
  // The same in two steps, so that the second can be compiled for one operation. There must be a request.
  [[gnu::always_inline]] SendWork& begin_fetch() const {
    const ipc::SendWqe* entry = ring_.next;
    SendWork& work = at(position_.fetched++);
    ring_.next = &ring_.shared.at(fetched());
    __builtin_prefetch(reinterpret_cast<const uint8_t*>(entry) + size_t{kPrefetchDistance} * ring_.shared.stride);
    work.ticket = keys::Ticket::kNone;
    work.awaits_response = work.must_invalidate = work.in_parts = work.copied = false;
    std::memcpy(&work.wqe, entry, sizeof work.wqe);
    copy_once(work.inline_data(), entry + 1, sizeof(ipc::Sge));
    return work;
  }
  [[gnu::always_inline]] void end_fetch(SendWork& work, ipc::Op op) const {
    work.length = 0;
    work.status = check(work, op);
  }

  // Whether any request is not complete, fetching one if need be.
  bool has_work() const { return completed() != fetched() || fetch(); }
  // Frees the slots before that one. The client sees that no later than the completion that follows.
  void free_up_to(uint32_t completed) const {
    ROCED_ASSERT(completed - position_.completed <= fetched() - position_.completed);
    position_.completed = completed;
    if (completed == fetched()) position_.origin = completed;
    ring_.shared.header->completed.store(completed, std::memory_order_release);
  }
  void discard_up_to(uint32_t posted) const;
  // Due once the position has been set from outside.
  void find_next() const { ring_.next = &ring_.shared.at(fetched()); }
  void copy_segments(const ipc::QpShape& shape, uint32_t first, std::span<ipc::Sge> out) const;
  ipc::QueueHeader& header() const { return *ring_.shared.header; }

 private:
  [[gnu::always_inline]] ibv_wc_status check(SendWork& work, ipc::Op op) const {
    if (op >= ipc::Op::kCount) {
      work.wqe.op = ipc::Op::kSend;
      return IBV_WC_LOC_QP_OP_ERR;
    }
    const OperationInfo& operation = info(op);
    const uint32_t count = work.wqe.count;
    if (operation.flow == Flow::kKeyOnly) return IBV_WC_SUCCESS;
    if ((operation.flow == Flow::kFlush && count != 0) || (op == ipc::Op::kReadInvalidate && count == 0))
      return IBV_WC_LOC_QP_OP_ERR;

    uint64_t length = count;
    if (work.is_inline()) {
      if (!operation.carries_data() || count > ring_.max_inline) return IBV_WC_LOC_QP_OP_ERR;
      if (count > sizeof(ipc::Sge)) copy_once(work.inline_data(), ring_.shared.body(fetched() - 1), count);
    } else if (count == 1) [[likely]] {
      work.buffers().front().generation = keys::Generation::kAny;
      length = work.buffers().front().sge.length;
    } else {
      if (count > ring_.max_sges) return IBV_WC_LOC_QP_OP_ERR;
      length = copy_buffers(ring_.shared.body(fetched() - 1), work.buffers());
    }
    const bool one_word = operation.flow == Flow::kAtomic || operation.flow == Flow::kStore;
    if (one_word ? length != sizeof(uint64_t) : length > ipc::kMaxMessage) return IBV_WC_LOC_LEN_ERR;
    work.length = length;
    if (op == ipc::Op::kReadInvalidate) work.must_invalidate = true;
    return IBV_WC_SUCCESS;
  }

  SendRing& ring_;
  SendPosition& position_;
};

struct ReceiveWork {
  uint64_t wr_id = 0;
  uint64_t capacity = 0;
  ibv_wc_status refusal = IBV_WC_SUCCESS;  // a malformed or marked one fails when a message comes for its buffers
  std::span<LocalBuffer> buffers;

  bool is_refused() const { return refusal != IBV_WC_SUCCESS; }
  bool is_too_small_for(uint32_t bytes) const { return !is_refused() && capacity < bytes; }
};

// Copies out entry `index` of a ring, with its SGEs going to `room`. Returns false if it is malformed.
bool copy_receive(const ipc::QueueView<ipc::ReceiveWqe>& ring, uint32_t index, std::span<LocalBuffer> room,
                  ReceiveWork& work);

struct ReceivePosition {
  uint32_t completed = 0, taken = 0;
};

class ReceiveQueue {
 public:
  ReceiveQueue(const ipc::QueueView<ipc::ReceiveWqe>& ring, ReceivePosition& position)
      : ring_(ring), position_(position) {}

  // Takes the next receive, unless there is none or it holds fewer than `least` bytes.
  bool take(std::span<LocalBuffer> room, uint32_t least, ReceiveWork& work) const;
  // Frees the slot of the oldest receive taken.
  void pop() const {
    ROCED_ASSERT(position_.completed != position_.taken);
    ring_.header->completed.store(++position_.completed, std::memory_order_release);
  }
  void discard_up_to(uint32_t posted) const;
  ipc::QueueHeader& header() const { return *ring_.header; }

 private:
  const ipc::QueueView<ipc::ReceiveWqe>& ring_;
  ReceivePosition& position_;
};

}  // namespace roced::transport
