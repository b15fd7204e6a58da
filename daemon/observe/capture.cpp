#include "daemon/observe/capture.h"

#include <sys/mman.h>

#include "daemon/transport/path.h"

namespace roced::observe {

// One worker's end of one ring. All that it takes from the reader is a count, and no value of that can mislead it.
class alignas(ipc::kIsolated) Capture::Writer final : public worker::CaptureHook {
 public:
  Writer(const ipc::StartCapture& request, ipc::CaptureRing ring) : request_(request), ring_(ring) {}

  void see(transport::Time now, uint32_t link, ipc::CaptureDirection direction,
           std::span<const uint8_t> frame) override {
    if (!wants(link, direction)) return;
    const auto kept = static_cast<uint16_t>(std::min<size_t>(frame.size(), request_.snap_length));
    const ipc::CapturedFrame record{now.count(), static_cast<uint32_t>(frame.size()), kept, direction};
    const uint64_t end = produced_ + sizeof record + kept;
    if (end - consumed_ > ring_.size) consumed_ = ring_.header->consumed.load(std::memory_order_acquire);
    if (end - consumed_ > ring_.size) return ring_.header->dropped.store(++dropped_, std::memory_order_relaxed);
    ring_.write(produced_, &record, sizeof record);
    ring_.write(produced_ + sizeof record, frame.data(), kept);
    ring_.header->produced.store(produced_ = end, std::memory_order_release);
  }

 private:
  bool wants(uint32_t link, ipc::CaptureDirection direction) const {
    if (transport::device_of(link) != request_.device || (request_.directions & direction) == 0) return false;
    // A frame to the device itself goes out and comes in, and is shown once.
    return link == transport::wire_link(request_.device) || direction == ipc::kCaptureIn ||
           request_.directions == ipc::kCaptureOut;
  }

  ipc::StartCapture request_;
  ipc::CaptureRing ring_;
  uint64_t produced_ = 0, dropped_ = 0;
  uint64_t consumed_ = 0;  // as last read
};

Capture::Capture(const control::Daemon& daemon, const ipc::StartCapture& request, std::vector<ipc::Fd>& fds)
    : workers_(daemon.shared.workers) {
  using ipc::require;
  daemon.shared.devices.at(request.device);
  require(request.directions != 0 && request.directions <= (ipc::kCaptureIn | ipc::kCaptureOut), EINVAL,
          "the direction must be in, out or both");
  require(request.snap_length != 0 && request.snap_length <= ipc::kMostSnapLength, EINVAL,
          "the snap length must be from 1 to 65535");
  require(request.buffer_bytes >= ipc::kLeastCaptureBuffer && request.buffer_bytes <= ipc::kMostCaptureBuffer, EINVAL,
          "the buffer must be from 256KiB to 64MiB");
  const uint32_t workers = workers_.size();
  // Another capture may be only half set up or taken down, so it cannot be found among the clients.
  static const auto captures = std::make_shared<int>();
  place_ = captures;
  require(place_.use_count() <= ipc::kMaxCaptures + 1, EBUSY, "the daemon has its limit of 4 captures");

  shape_ = {workers, request.buffer_bytes / workers};
  fds.push_back(ipc::make_sealed_memory("roced-capture", shape_.bytes()));
  memory_ = ipc::Mapping::shared(fds.back().get(), shape_.bytes());
  madvise(memory_.data(), memory_.size(), MADV_POPULATE_WRITE);  // spares the workers the page faults
  writers_.reserve(workers);
  for (uint32_t number = 0; number < workers; number++) {
    writers_.emplace_back(request, shape_.ring(memory_.data(), number));
  }
  // The destructor waits for a later command, so this one cannot outlive us.
  workers_.broadcast([this](control::WorkerState state) {
    for (worker::CaptureHooks* hooks : {&state.rx_path.capture_hooks, &state.tx_path.capture_hooks})
      hooks->push_back(&writers_[state.runtime.worker]);
  });
}

Capture::~Capture() {
  workers_.on_each([this](control::WorkerState state) {
    for (worker::CaptureHooks* hooks : {&state.rx_path.capture_hooks, &state.tx_path.capture_hooks})
      hooks->erase(std::find(hooks->begin(), hooks->end(), &writers_[state.runtime.worker]));
  });
}

}  // namespace roced::observe
