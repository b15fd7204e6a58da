#pragma once

#include "daemon/control/objects/client.h"
#include "ipc/capture.h"

namespace roced::observe {

// Has the workers copy one device's frames into rings that a reader shares, for as long as it lives.
class Capture {
 public:
  // The memfd is appended to `fds`. Throws ipc::Error.
  Capture(const control::Daemon& daemon, const ipc::StartCapture& request, std::vector<ipc::Fd>& fds);
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture();

  ipc::CaptureShape shape() const { return shape_; }

 private:
  class Writer;

  const control::WorkerPool& workers_;
  ipc::CaptureShape shape_{};
  ipc::Mapping memory_;
  std::vector<Writer> writers_;  // by worker
  std::shared_ptr<int> place_;   // shared among the captures, to count them
};

}  // namespace roced::observe
