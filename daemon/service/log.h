#pragma once

#include <memory>
#include <string>

namespace roced::service {

// While it lives, spdlog's default logger writes to standard error.
//
// A thread that logs takes no lock and never waits: it copies its line to a queue, which a thread of the log's own
// writes out. Lines beyond the rate limit or the queue's size are counted, and the count is logged. Bytes that could
// end a line or steer a terminal are written as \xNN.
class Log {
 public:
  static constexpr unsigned kLinesPerSecond = 100;  // for each level, so that a flood of one does not hide another
  static constexpr size_t kLongestLine = 1000, kQueuedLines = 512;

  explicit Log(const std::string& level);
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  // Gives what is queued a second to be written.
  ~Log();

 private:
  class Sink;
  std::shared_ptr<Sink> sink_;
};

}  // namespace roced::service
