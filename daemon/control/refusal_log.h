#pragma once

#include <boost/lockfree/spsc_queue.hpp>
#include <deque>
#include <functional>

#include "daemon/keys/journal.h"
#include "ipc/support/fd.h"

namespace roced::control {

// Carries refusals from the threads that made them to the control thread, which puts them into words.
class RefusalLog {
 public:
  using History = std::function<std::vector<keys::Event>(uint32_t index)>;
  static constexpr uint32_t kLinesPerSecond = 10;

  explicit RefusalLog(uint32_t threads);

  // For one thread's keys::EventLog. It never blocks.
  std::function<void(const keys::Event&)> listener(uint32_t thread);
  // Readable when there is something to write.
  int fd() const { return ready_.get(); }
  void write_pending(const History& history);

 private:
  std::deque<boost::lockfree::spsc_queue<keys::Event, boost::lockfree::capacity<64>>> queues_;
  ipc::Fd ready_;
  std::atomic<uint64_t> left_out_ = 0;
  std::chrono::nanoseconds second_began_{};
  uint32_t lines_this_second_ = 0;
};

}  // namespace roced::control
