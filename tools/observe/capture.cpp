#include "tools/observe/capture.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/time.h>

#include <csignal>
#include <thread>

#include "ipc/support/mapping.h"
#include "tools/observe/pcapng.h"

namespace roced::tools {
namespace {

using namespace std::chrono_literals;

volatile std::sig_atomic_t stop_signalled = 0;

int64_t wall_clock_ns() { return std::chrono::system_clock::now().time_since_epoch() / 1ns; }
int64_t monotonic_ns() { return std::chrono::steady_clock::now().time_since_epoch() / 1ns; }

// Signals interrupt a write, and one comes several times a second, so a stalled reader cannot keep the capture going.
void catch_signals() {
  struct sigaction action {};
  action.sa_handler = [](int signal) {
    if (signal != SIGALRM) stop_signalled = 1;
  };
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGALRM}) sigaction(signal, &action, nullptr);
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  const itimerval ticks{{0, 200'000}, {0, 200'000}};
  setitimer(ITIMER_REAL, &ticks, nullptr);
}

// Frames hold payloads and keys, so a new file is its owner's alone.
ipc::Fd open_output(const std::string& path) {
  if (path == "-") return ipc::Fd::checked(dup(STDOUT_FILENO), "standard output");
  ipc::Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!file) ipc::throw_errno("cannot write to " + path);
  return file;
}

// The reader's end of all the workers' rings.
class Rings {
 public:
  Rings(ipc::Connection& daemon, const ipc::StartCapture& request) {
    std::vector<ipc::Fd> fds;
    const ipc::CaptureShape shape = daemon.call(request, {}, &fds);
    ipc::require(fds.size() == 1, EMFILE, "the capture's buffer did not arrive");
    memory_ = ipc::Mapping::shared(fds.front().get(), shape.bytes());
    for (uint32_t worker = 0; worker < shape.rings; worker++) lanes_.push_back({shape.ring(memory_.data(), worker)});
  }

  // Takes the oldest frame that any ring has.
  bool take(ipc::CapturedFrame& frame, std::string& bytes) {
    Lane* oldest = nullptr;
    for (Lane& lane : lanes_) {
      if (lane.consumed == lane.produced) lane.produced = lane.ring.header->produced.load(std::memory_order_acquire);
      if (lane.consumed == lane.produced) continue;
      ipc::CapturedFrame head{};
      lane.ring.read(lane.consumed, &head, sizeof head);
      if (oldest != nullptr && frame.time_ns <= head.time_ns) continue;
      oldest = &lane;
      frame = head;
    }
    if (oldest == nullptr) return false;
    ipc::require(frame.kept < oldest->ring.size, EPROTO, "the capture's buffer is damaged");
    bytes.resize(frame.kept);
    oldest->ring.read(oldest->consumed + sizeof frame, bytes.data(), bytes.size());
    oldest->ring.header->consumed.store(oldest->consumed += sizeof frame + bytes.size(), std::memory_order_release);
    return true;
  }

  uint64_t dropped() const {
    uint64_t sum = 0;
    for (const Lane& lane : lanes_) sum += lane.ring.header->dropped.load(std::memory_order_relaxed);
    return sum;
  }

 private:
  struct Lane {
    ipc::CaptureRing ring;
    uint64_t produced = 0, consumed = 0;
  };

  ipc::Mapping memory_;
  std::vector<Lane> lanes_;
};

class Recording {
 public:
  // The output is opened last, so that a refusal leaves an old file alone.
  Recording(ipc::Connection& daemon, const CaptureOptions& options, const ipc::StartCapture& request)
      : daemon_(daemon), options_(options), rings_(daemon, request), output_(open_output(options.path)) {
    struct stat file {};
    const bool regular = fstat(output_.get(), &file) == 0 && S_ISREG(file.st_mode);
    room_ = options.max_bytes.value_or(regular ? CaptureOptions::kFileSize : 0);
    if (room_ == 0) room_ = UINT64_MAX;
    pcapng::add_header(pending_, options.device, request.snap_length);
  }

  // Gives the reason for the end.
  std::string_view run() {
    flush();
    while (!told_to_stop() && full_ == nullptr && !abandoned_) {
      if (copy_batch()) continue;
      if (daemon_.daemon_gone()) break;
      std::this_thread::sleep_for(1ms);
    }
    const bool gone = daemon_.daemon_gone();
    if (!gone) daemon_.call(ipc::StopCapture{});
    for (bool more = true; more && !abandoned_;) more = copy_batch();
    pcapng::add_statistics(pending_, wall_clock_ns(), captured_, dropped());
    flush();
    if (abandoned_) return "reader";
    return full_ != nullptr ? full_ : gone ? "daemon" : stop_signalled != 0 ? "signal" : "duration";
  }

  uint64_t captured() const { return captured_; }
  uint64_t dropped() const { return rings_.dropped(); }

 private:
  static constexpr size_t kBatchBytes = 256 << 10;
  static constexpr int64_t kWriteTimeoutNs = 2s / 1ns;  // with a reader that takes nothing, once the capture is to stop

  bool told_to_stop() const {
    return stop_signalled != 0 ||
           (options_.duration_ns != 0 && static_cast<uint64_t>(monotonic_ns() - start_) >= options_.duration_ns);
  }

  // Returns whether there was anything to copy.
  bool copy_batch() {
    ipc::CapturedFrame frame{};
    const uint64_t before = captured_;
    while (full_ == nullptr && pending_.size() < kBatchBytes && rings_.take(frame, bytes_)) {
      if (pending_.size() + bytes_.size() + pcapng::kPacketOverhead + pcapng::kStatisticsBytes > room_) {
        full_ = "size";
        break;
      }
      pcapng::add_packet(pending_, frame.time_ns + epoch_, frame.direction == ipc::kCaptureIn, bytes_, frame.length);
      if (++captured_ == options_.count) full_ = "count";
    }
    flush();
    return captured_ != before;
  }

  void flush() {
    int64_t last_progress = monotonic_ns();
    for (std::string_view rest = pending_; !rest.empty() && !abandoned_;) {
      const ssize_t written = write(output_.get(), rest.data(), rest.size());
      if (written >= 0) {
        rest.remove_prefix(written);
        last_progress = monotonic_ns();
        continue;
      }
      const int error = errno;
      if (error != EINTR && error != EAGAIN && error != EPIPE) ipc::throw_errno("cannot write to " + options_.path);
      if (error == EAGAIN) std::this_thread::sleep_for(1ms);
      abandoned_ = error == EPIPE || (told_to_stop() && monotonic_ns() - last_progress > kWriteTimeoutNs);
    }
    room_ -= pending_.size();
    pending_.clear();
  }

  ipc::Connection& daemon_;
  const CaptureOptions& options_;
  Rings rings_;
  ipc::Fd output_;
  const int64_t start_ = monotonic_ns(), epoch_ = wall_clock_ns() - start_;
  std::string pending_, bytes_;
  uint64_t room_ = 0, captured_ = 0;
  const char* full_ = nullptr;  // the limit that has been reached
  bool abandoned_ = false;      // by the reader
};

}  // namespace

void capture(ipc::Connection& daemon, const CaptureOptions& options, bool json) {
  const bool piped = options.path == "-";
  if (piped && isatty(STDOUT_FILENO) != 0) {
    throw std::invalid_argument("pcapng is not for a terminal; name a file, or pipe it to: tshark -r -");
  }
  ipc::StartCapture request = options.request;
  request.device = daemon.device_named(options.device);
  Recording recording(daemon, options, request);
  catch_signals();
  if (!json) fmt::print(stderr, "capturing on {}\n", options.device);
  const std::string_view end = recording.run();
  if (json) {
    fmt::print(piped ? stderr : stdout, "{{\"captured\":{},\"dropped\":{},\"ended_by\":\"{}\"}}\n",
               recording.captured(), recording.dropped(), end);
  } else {
    fmt::print(stderr, "{} frames captured, {} dropped{}\n", recording.captured(), recording.dropped(),
               end == "size" ? "; stopped at --max-size" : "");
  }
  ipc::require(end != "daemon", ipc::kDaemonGone, "the daemon has gone; the capture is complete up to then");
}

}  // namespace roced::tools
