// The workers' side of a context's copy engine. The client can write anything to the rings, and thereby spoil only the
// requests that reach its own memory.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "daemon/keys/journal.h"
#include "daemon/keys/quiescence.h"
#include "daemon/state/image.h"
#include "daemon/transport/copies/stream.h"
#include "daemon/transport/responder/fault.h"
#include "ipc/copy_ring.h"
#include "ipc/support/assert.h"

namespace roced::transport {

// What a worker does once the engine has passed a point in the ring.
struct alignas(64) CopyEntry {
  enum Kind : uint8_t {
    kNothing,
    kPlace,           // the job has written a payload
    kAtomic,          // its result is for the saved request in slot `offset`
    kPiece,           // it has read the bytes at `offset` of a payload
    kFrame,           // sends the first `offset` bytes of `headers`, and the job's data if there is a job
    kAssembledFrame,  // the same with the pieces before it
  };

  bool has_job() const { return start != end; }

  CopyStream* stream;
  keys::Ticket announced;  // by the worker, when it checked the key
  uint64_t number;         // of the packet. A responder has only its PSN, and for an ACK the one that it expects next.
  uint64_t address;        // with `key` and `action`, for the record of a failure
  keys::Key key;
  uint32_t start, end;  // of its job
  uint16_t bytes, offset, frame_bytes;
  Kind kind;
  Stream role;
  keys::Action action;
  Fault fault;  // that a failure is for a responder
  uint8_t link;
  bool multicast;
  bool orphan;  // its QP has been reset or destroyed, so `stream` only tells it from other entries
  alignas(64) std::array<uint8_t, 128> headers;
};

class CopyEngine;

// One lane's ring, and an entry for each job in it. Entries finish in order.
class alignas(ipc::kIsolated) CopyQueue : public CopyHook {
 public:
  static constexpr uint32_t kEntries = 1024;
  static constexpr size_t kPrivateBytes = kEntries * sizeof(CopyEntry);

  CopyEngine& engine() const { return *engine_; }
  ipc::CopyRing& ring() const { return *ring_; }

  bool empty() const { return first_ == next_; }
  uint32_t size() const { return next_ - first_; }
  CopyEntry& operator[](uint32_t index) const { return entries_[(first_ + index) % kEntries]; }

  // Whether `count` more of the largest jobs fit. Some entries are kept back for frames that need no job.
  bool has_room(Direction direction, uint32_t count = 1) const {
    constexpr uint32_t kMostOutbound = 256 << 10, kLargest = ipc::CopyRing::kLargestJob + 64;
    const uint32_t used = submitted_ - freed_ + count * kLargest, entries = size() + count;
    return used <= ipc::CopyRing::kBytes && entries <= kEntries - 64 &&
           (direction == kInbound || (outbound_bytes_ + count * kLargest <= kMostOutbound && entries <= kEntries / 2));
  }
  bool has_room_for_entry() const { return size() != kEntries; }

  // The caller fills in the rest.
  CopyEntry& push(CopyEntry::Kind kind, keys::Ticket announced) {
    if (unfinished_ == next_) oldest.set(announced);
    CopyEntry& entry = entries_[next_++ % kEntries];
    entry.kind = kind;
    entry.announced = announced;
    entry.start = entry.end = submitted_;
    entry.orphan = false;
    return entry;
  }
  // Gives the newest entry a job, and returns where its data goes.
  uint8_t* add_job(CopyEntry& entry, const ipc::CopyJob& job) {
    ring_->job_at(entry.start) = job;
    entry.bytes = job.bytes;
    entry.end = submitted_ = ipc::CopyRing::position_after(entry.start, job.bytes);
    ipc::prefetch_for_write(&ring_->job_at(submitted_ + 256));
    if (is_outbound(entry)) outbound_bytes_ += entry.end - entry.start;
    return data_of(entry);
  }
  uint8_t* data_of(const CopyEntry& entry) const { return ring_->data_at(entry.start, entry.bytes); }
  // The engine must be stopped at a failure, or gone.
  void cancel(CopyEntry& entry);
  void pop() {
    const CopyEntry& entry = entries_[first_++ % kEntries];
    if (is_outbound(entry)) outbound_bytes_ -= entry.end - entry.start;
    freed_ = entry.end;
    if (empty()) first_ = unfinished_ = next_ = 0;  // so light traffic keeps to a few cache lines
  }

  // Shows the engine the new jobs.
  void publish() {
    if (published_ != submitted_) publish_jobs();
  }
  // Looks how far the engine has got. Returns whether it has stopped at a job that failed.
  bool poll();
  // How many entries it had passed then.
  uint32_t done() const { return unfinished_ - first_; }
  void resume_after_failure();
  // Takes all jobs as done. They must have been cancelled.
  void skip_all();
  // For a queue that is empty: has the engine free the ring's pages, and returns private memory that may be zeroed.
  std::span<uint8_t> free_memory();
  // Its positions and its entries, whose streams are left for the caller to set. The engine may go on meanwhile.
  void carry(state::Image& image);

  std::array<CopyList<RoomWaiter>, 2> lines;  // by Direction
  Time idle_since = kNever;                   // set while it is empty, and has memory to free
  bool holds_memory = false, notes_origins = false;
  uint16_t tenant = 0, link = 0;  // of the last frame
  uint32_t backlogged = 0;        // packets of this context's QPs
  alignas(ipc::kIsolated) keys::OldestAccess oldest;

 private:
  friend CopyEngine;

  static bool is_outbound(const CopyEntry& entry) { return entry.kind >= CopyEntry::kPiece; }
  void publish_jobs();
  void wake_engine() const;
  void pass_entries_up_to(uint32_t done);

  alignas(ipc::kIsolated) CopyEngine* engine_ = nullptr;
  ipc::CopyRing* ring_ = nullptr;
  CopyEntry* entries_ = nullptr;
  uint32_t first_ = 0, unfinished_ = 0, next_ = 0;      // entries
  uint32_t freed_ = 0, published_ = 0, submitted_ = 0;  // positions in the ring
  uint32_t outbound_bytes_ = 0;
};

// Every context has one, whether or not its program has started the engine.
class CopyEngine : public std::enable_shared_from_this<CopyEngine> {
 public:
  explicit CopyEngine(uint32_t lanes);
  CopyEngine(const CopyEngine&) = delete;
  CopyEngine& operator=(const CopyEngine&) = delete;

  // Due before any region names this engine. `entries` has CopyQueue::kPrivateBytes for each lane.
  void start(ipc::CopyEngineHeader& header, uint8_t* entries);
  CopyQueue& queue(uint32_t lane) { return queues_[lane]; }
  // For any thread, once the ticket has passed on every worker: whether the jobs from before it are done.
  bool passed(keys::Ticket ticket) const {
    return std::ranges::all_of(queues_, [&](const CopyQueue& queue) { return queue.oldest.passed(ticket); });
  }

  // Workers call these, if they are set: to wake the engine, and when jobs are done while `awaited` is not 0.
  std::function<void()> wake, on_progress;
  std::atomic<uint32_t> awaited = 0;
  std::atomic<bool> has_stalled = false;  // a peer has had to be told to wait for it

 private:
  friend CopyQueue;

  ipc::CopyEngineHeader* header_ = nullptr;
  std::vector<CopyQueue> queues_;
};

}  // namespace roced::transport
