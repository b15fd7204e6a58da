#pragma once

#include <boost/container/static_vector.hpp>

#include "daemon/transport/queues/completion_queue.h"

namespace roced::transport {

// The CQs that one worker has written to in the stage that it is in. Each is published, and its client told, once.
// Outside a stage a completion is published at once, so the batch never names a CQ while a command runs.
class CompletionBatch {
 public:
  explicit CompletionBatch(uint32_t worker) : worker_(worker) {}

  void begin() { open_ = true; }
  void end(Time now) {
    publish(now);
    open_ = false;
  }

  // False if the CQ has overflowed, now or before. With `at_once`, it publishes the batch.
  bool push(CompletionQueue& cq, const ipc::Completion& completion, bool solicited, bool at_once) {
    const bool listed = cq.has_unpublished(worker_);
    const bool fitted = cq.write(worker_, completion, solicited);
    if (!listed) written_.push_back(&cq);
    if (at_once || !open_ || written_.size() == kMostCqs) [[unlikely]]
      publish(Time(completion.time));
    return fitted;
  }

  // Due before any event that tells a program to look at its completions.
  void publish(Time now) {
    if (!written_.empty()) publish_written(now);
  }

 private:
  static constexpr size_t kMostCqs = 32;

  [[gnu::noinline]] void publish_written(Time now) {
    for (CompletionQueue* cq : written_) cq->publish(worker_, now);
    written_.clear();
  }

  uint32_t worker_;
  bool open_ = false;
  boost::container::static_vector<CompletionQueue*, kMostCqs> written_;
};

}  // namespace roced::transport
