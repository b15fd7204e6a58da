#pragma once

#include <boost/lockfree/spsc_queue.hpp>
#include <deque>

#include "daemon/control/objects/client.h"
#include "daemon/observe/qp_failure_counts.h"

namespace roced::observe {

// Logs a line for each QP that fails: whose it is, its peer, the first cause, and what to try. Workers hand over the
// facts without waiting, and the control thread puts them into words.
class QpFailureLog {
 public:
  static constexpr uint32_t kLinesPerSecond = 10;

  explicit QpFailureLog(const control::Daemon& daemon);
  QpFailureLog(const QpFailureLog&) = delete;
  QpFailureLog& operator=(const QpFailureLog&) = delete;
  ~QpFailureLog();

  // Readable when there is something to write.
  int fd() const { return inbox_->ready.get(); }
  void write_pending();
  // These take in the failures that had no line.
  const QpFailureCounts& counts() const { return inbox_->counts; }

  // A copy, since the QP may be reset or destroyed before its line is written.
  struct Record {
    keys::QpId id;
    uint32_t handle;
    wire::Qpn number;
    wire::Service service;
    transport::Failure failure;
    ibv_qp_attr attributes;
    bool heard_from_peer;
  };

 private:
  struct Inbox {
    std::deque<boost::lockfree::spsc_queue<Record, boost::lockfree::capacity<64>>> by_worker;
    ipc::Fd ready = ipc::make_eventfd();
    std::atomic<uint64_t> left_out = 0;
    QpFailureCounts counts;
  };

  std::string describe_owner(const Record& record) const;

  const control::Clients& clients_;
  const std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();  // the workers may outlive this
  transport::Time second_began_{};
  uint32_t lines_this_second_ = 0;
};

}  // namespace roced::observe
