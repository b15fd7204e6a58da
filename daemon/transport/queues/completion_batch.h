#pragma once

#include <boost/container/static_vector.hpp>

#include "daemon/transport/queues/completion_queue.h"

namespace roced::transport {

// The CQs that one worker has written to in the stage that it is in. Each is published, and its client told, once.
// Outside a stage a completion is published at once, so the batch never names a CQ while a command runs.
class CompletionBatch {
 public:
  void begin() { open_ = true; }
  void end(Time now) {
    publish(now);
    open_ = false;
  }

  // False if the CQ has overflowed, now or before. With `at_once`, it publishes the batch.
  bool push(CompletionQueue& cq, uint32_t lane, const ipc::Completion& completion, bool solicited, bool at_once) {
    const bool listed = cq.has_unpublished(lane);
    const bool fitted = cq.write(lane, completion, solicited);
    if (!listed) written_.push_back({&cq, lane});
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
    for (const auto [cq, lane] : written_) cq->publish(lane, now);
    written_.clear();
  }

  struct Written {
    CompletionQueue* cq;
    uint32_t lane;
  };

  bool open_ = false;
  boost::container::static_vector<Written, kMostCqs> written_;
};

}  // namespace roced::transport
