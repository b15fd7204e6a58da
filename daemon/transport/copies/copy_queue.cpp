#include "daemon/transport/copies/copy_queue.h"

namespace roced::transport {

CopyEngine::CopyEngine(uint32_t lanes) : queues_(lanes) {
  for (CopyQueue& queue : queues_) queue.engine_ = this;
}

void CopyEngine::start(ipc::CopyEngineHeader& header, uint8_t* entries) {
  header_ = &header;
  for (uint32_t lane = 0; lane < queues_.size(); lane++) {
    queues_[lane].ring_ = &header.ring(lane);
    queues_[lane].notes_origins = header.is_checked != 0;
    queues_[lane].entries_ = reinterpret_cast<CopyEntry*>(entries + lane * CopyQueue::kPrivateBytes);
  }
}

void CopyQueue::cancel(CopyEntry& entry) {
  if (is_outbound(entry)) outbound_bytes_ -= entry.end - entry.start;
  if (entry.has_job()) ring_->job_at(entry.start).kind = ipc::CopyJob::kSkip;
  entry.kind = CopyEntry::kNothing;
}

void CopyQueue::wake_engine() const {
  ipc::full_fence();
  std::atomic<uint32_t>& asleep = engine_->header_->asleep;
  if (asleep.load(std::memory_order_relaxed) != 0 && asleep.exchange(0) != 0 && engine_->wake) engine_->wake();
}

void CopyQueue::publish_jobs() {
  ring_->submitted.store(published_ = submitted_, std::memory_order_release);
  wake_engine();
}

void CopyQueue::pass_entries_up_to(uint32_t done) {
  const uint32_t before = unfinished_;
  while (unfinished_ != next_ && entries_[unfinished_ % kEntries].end - freed_ <= done - freed_) unfinished_++;
  if (unfinished_ == before) return;
  unfinished_ == next_ ? oldest.clear() : oldest.set(entries_[unfinished_ % kEntries].announced);
  if (engine_->awaited.load(std::memory_order_relaxed) != 0) engine_->on_progress();
}

bool CopyQueue::poll() {
  if (unfinished_ == next_) return false;
  const bool failed = ring_->failed.load(std::memory_order_acquire) != 0;
  const uint32_t done = ring_->done.load(std::memory_order_acquire);
  if (done - freed_ <= published_ - freed_) pass_entries_up_to(done);
  return failed && unfinished_ != next_;
}

void CopyQueue::resume_after_failure() {
  ring_->failed.store(0, std::memory_order_release);
  wake_engine();
}

void CopyQueue::skip_all() { pass_entries_up_to(submitted_); }

std::span<uint8_t> CopyQueue::free_memory() {
  ROCED_ASSERT(empty());
  CopyEntry& entry = push(CopyEntry::kNothing, keys::Ticket{UINT64_MAX - 1});  // it touches no region
  entry.orphan = true;
  entry.stream = nullptr;
  ring_->job_at(entry.start) = {ipc::CopyJob::kFreeRing, 0, 0, 0};
  entry.end = submitted_ += ipc::CopyRing::kBytes;
  return {reinterpret_cast<uint8_t*>(entries_ + 1), kPrivateBytes - sizeof(CopyEntry)};
}

void CopyQueue::carry(state::Image& image) {
  image.carry(first_, unfinished_, next_, freed_, published_, submitted_, outbound_bytes_, holds_memory, link);
  for (uint32_t index = 0; index < size(); index++) image.carry((*this)[index]);
  if (unfinished_ != next_) oldest.set(entries_[unfinished_ % kEntries].announced);
}

}  // namespace roced::transport
