// The worker's side of a QP's rings. A client can change its ring at any moment, so each request is copied out
// once, and only the copy is checked and used.
#pragma once

#include <infiniband/verbs.h>

#include <cstring>
#include <span>

#include "daemon/keys/key.h"
#include "daemon/keys/quiescence.h"
#include "ipc/rings.h"
#include "ipc/support/assert.h"

namespace roced::transport {

// The barrier stops the compiler from going back to the client's memory in place of the copy.
inline void copy_once(void* to, const void* from, size_t bytes) {
  std::memcpy(to, from, bytes);
  asm volatile("" : : "r"(to) : "memory");
}

// Entries were written on another core. Asking for them early overlaps the cache misses.
constexpr uint32_t kPrefetchDistance = 8;

// An SGE, with the mapping that its key had when the message began.
struct LocalBuffer {
  ipc::Sge sge;
  keys::Generation generation;
};

struct SendWork {
  ipc::SendWqe wqe;
  // Packets are numbered by a 64-bit count whose low bits are the PSN. Work on keys alone has none.
  uint64_t first, end;
  uint32_t length;
  ibv_wc_status status;  // once not success, it fails with this on reaching the head of the queue
  keys::Ticket ticket;   // must pass before it completes
  bool must_invalidate;
  bool in_parts;  // a READ that was split, or partly asked for again
  bool copied;    // it completes only once `after` of the entries of the QP's results have finished
  uint32_t after;
  keys::Generation made;  // by a bind or fast registration that has started

  bool is_inline() const { return (wqe.flags & IBV_SEND_INLINE) != 0; }
  bool awaits_peer(uint64_t unacknowledged) const { return status == IBV_WC_SUCCESS && end > unacknowledged; }
  uint8_t* inline_data() { return reinterpret_cast<uint8_t*>(this + 1); }
  std::span<LocalBuffer> buffers() { return {reinterpret_cast<LocalBuffer*>(this + 1), wqe.count}; }
};

class SendQueue {
 public:
  // `copies` has room for private_bytes.
  SendQueue(uint8_t* memory, const ipc::QpShape& shape, uint8_t* copies);

  static size_t private_bytes(const ipc::QpShape& shape) { return shape.send_depth * stride_for(shape); }

  uint32_t completed() const { return completed_; }
  uint32_t fetched() const { return fetched_; }
  SendWork& at(uint32_t index) const {
    return *reinterpret_cast<SendWork*>(copies_ + ((index - origin_) & (ring_.depth - 1)) * stride_);
  }

  // Whether there is a request to fetch.
  bool has_more() const { return fetched_ - completed_ != ring_.depth && ipc::is_ready(ring_.at(fetched_), fetched_); }
  // Asks for the next two slots, whether or not they are ready.
  void prefetch() const {
    __builtin_prefetch(&ring_.at(fetched_));
    __builtin_prefetch(&ring_.at(fetched_ + 1));
  }
  // Copies in the next request, if there is one. A malformed one comes with an error status.
  bool fetch() {
    if (!has_more()) return false;
    copy_in(fetched_++);
    return true;
  }
  // The next request with the first 16 bytes of its body, copied but neither checked nor yet fetched; or null.
  SendWork* peek() const {
    ipc::SendWqe& entry = ring_.at(fetched_);
    if (fetched_ - completed_ == ring_.depth || !ipc::is_ready(entry, fetched_)) return nullptr;
    __builtin_prefetch(&ring_.at(fetched_ + kPrefetchDistance));
    SendWork& work = at(fetched_);
    std::memcpy(&work.wqe, &entry, sizeof work.wqe);
    work.status = IBV_WC_SUCCESS;
    work.ticket = keys::Ticket::kNone;
    work.must_invalidate = work.in_parts = work.copied = false;
    copy_once(work.inline_data(), &entry + 1, sizeof(ipc::Sge));
    return &work;
  }
  // Copies the rest of its inline data. False if that is too long.
  bool peek_inline(SendWork& work) const {
    if (work.wqe.count > max_inline_) return false;
    if (work.wqe.count > sizeof(ipc::Sge)) copy_once(work.inline_data(), ring_.body(fetched_), work.wqe.count);
    return true;
  }
  // Counts the request from `peek` as fetched. The caller has checked it and filled in the rest.
  void accept() { fetched_++; }
  // Whether any request is not complete, fetching one if need be.
  bool has_work() { return completed_ != fetched_ || fetch(); }
  // Frees the oldest slot. The client sees that no later than the completion that follows.
  void pop() {
    ROCED_ASSERT(completed_ != fetched_);
    ring_.header->completed.store(++completed_, std::memory_order_release);
    origin_ = completed_ == fetched_ ? completed_ : origin_;
  }
  void discard_up_to(uint32_t posted);
  void copy_segments(uint32_t first, std::span<ipc::Sge> out) const;
  ipc::QueueHeader& header() const { return *ring_.header; }

 private:
  static size_t stride_for(const ipc::QpShape& shape);
  void copy_in(uint32_t index);
  ibv_wc_status copy_body(uint32_t index, SendWork& work) const;

  ipc::QueueView<ipc::SendWqe> ring_;
  ipc::SegmentRing segments_;
  uint16_t max_sges_, max_inline_, stride_;
  // The low bits of the request that has the first copy. A queue that often runs empty then keeps to a few cache lines.
  uint16_t origin_ = 0;
  static_assert(ipc::kMaxQueueDepth <= 1 << 16);
  uint8_t* copies_;
  uint32_t completed_ = 0, fetched_ = 0;
};

struct ReceiveWork {
  uint64_t wr_id = 0;
  uint64_t capacity = 0;
  bool malformed = false;
  std::span<LocalBuffer> buffers;

  bool is_too_small_for(uint32_t bytes) const { return !malformed && capacity < bytes; }
};

// Copies out entry `index` of a ring, with its SGEs going to `room`.
void copy_receive(const ipc::QueueView<ipc::ReceiveWqe>& ring, uint32_t index, std::span<LocalBuffer> room,
                  ReceiveWork& work);

class ReceiveQueue {
 public:
  ReceiveQueue(uint8_t* memory, const ipc::QpShape& shape) : ring_(shape.receive_queue(memory)) {}

  // Takes the next receive, unless there is none or it holds fewer than `least` bytes.
  bool take(std::span<LocalBuffer> room, uint32_t least, ReceiveWork& work);
  // Frees the slot of the oldest receive taken.
  void pop() {
    ROCED_ASSERT(completed_ != taken_);
    ring_.header->completed.store(++completed_, std::memory_order_release);
  }
  void discard_up_to(uint32_t posted);
  ipc::QueueHeader& header() const { return *ring_.header; }

 private:
  ipc::QueueView<ipc::ReceiveWqe> ring_;
  uint32_t completed_ = 0, taken_ = 0;
};

}  // namespace roced::transport
