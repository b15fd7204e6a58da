#include <utility>

#include "bench/perf/roles.h"

namespace roced::perf {
namespace {

using Seconds = std::chrono::duration<double>;

// The peak is the best rate over a stretch at least this long.
constexpr Seconds kPeakWindow(0.01);

class Sender : public Role {
 public:
  Sender(const Options& options, Endpoint& end, uint32_t size, Bandwidth& result)
      : options_(options),
        end_(end),
        result_(result),
        requests_(options.post_list, end.request(size, sge_)),
        flags_(requests_.front().send_flags),
        qps_(options.qps, {.limit = options.seconds != 0 ? UINT64_MAX : options.iterations}) {
    const uint32_t wanted = options.cq_moderation != 0 ? options.cq_moderation : size <= 8192 ? 100 : 1;
    // A queue that cannot take another list must hold a signaled request.
    moderation_ = std::min(wanted, options.tx_depth - options.post_list + 1);
  }

  bool step() override {
    if (start_ == Clock::time_point{}) window_start_ = start_ = Clock::now();
    for (uint32_t qp = 0; qp < qps_.size(); qp++) fill(qp);
    const std::span<const ibv_wc> completions = end_.poll_sends();
    if (completions.empty()) return true;
    for (const ibv_wc& wc : completions) {
      Queue& queue = qps_[wc.wr_id >> 32];
      const auto count = static_cast<uint32_t>(wc.wr_id);
      queue.completed += count;
      messages_ += count;
      if (queue.completed == queue.limit) finished_qps_++;
    }
    if (measuring_) measure();
    return finished_qps_ != qps_.size() || (measuring_ && finish());
  }

 private:
  struct Queue {
    uint64_t limit, posted = 0, completed = 0;
    uint32_t unsignaled = 0;
  };

  void fill(uint32_t qp) {
    Queue& queue = qps_[qp];
    for (;;) {
      const uint64_t count = std::min<uint64_t>(requests_.size(), queue.limit - queue.posted);
      if (count == 0 || queue.posted - queue.completed + count > options_.tx_depth) return;
      for (uint64_t i = 0; i < count; i++) {
        ibv_send_wr& wr = requests_[i];
        wr.next = i + 1 < count ? &wr + 1 : nullptr;
        wr.send_flags = flags_;
        queue.posted++;
        if (++queue.unsignaled < moderation_ && queue.posted != queue.limit) continue;
        wr.send_flags |= IBV_SEND_SIGNALED;
        wr.wr_id = uint64_t{qp} << 32 | std::exchange(queue.unsignaled, 0);
      }
      end_.post(qp, requests_.front());
    }
  }

  void measure() {
    now_ = Clock::now();
    if (const Seconds window = now_ - window_start_; window >= kPeakWindow) {
      peak_ = std::max(peak_, static_cast<double>(messages_ - window_messages_) / window.count());
      window_start_ = now_;
      window_messages_ = messages_;
    }
    if (options_.seconds == 0 || now_ - start_ < Seconds(options_.seconds)) return;
    for (Queue& queue : qps_) queue.limit = std::min(queue.limit, queue.posted + 1);  // the last one is signaled
  }

  // Returns whether there is more to do: a receiver cannot know how many SENDs a timed run has, so one more
  // message on each QP, with an immediate and outside the figures, tells it.
  bool finish() {
    measuring_ = false;
    const double rate = static_cast<double>(messages_) / Seconds(now_ - start_).count();
    result_ = {result_.messages + messages_, result_.rate + rate, result_.peak_rate + std::max(peak_, rate)};
    if (options_.verb != Verb::kSend) return false;
    requests_.front().opcode = IBV_WR_SEND_WITH_IMM;
    requests_.front().num_sge = 0;
    for (Queue& queue : qps_) queue.limit++;
    finished_qps_ = 0;
    return true;
  }

  const Options& options_;
  Endpoint& end_;
  Bandwidth& result_;
  ibv_sge sge_{};
  std::vector<ibv_send_wr> requests_;
  unsigned flags_;
  std::vector<Queue> qps_;
  uint32_t moderation_ = 1, finished_qps_ = 0;
  bool measuring_ = true;
  uint64_t messages_ = 0, window_messages_ = 0;
  Clock::time_point start_, window_start_, now_;
  double peak_ = 0;
};

class Receiver : public Role {
 public:
  Receiver(const Options& options, Endpoint& end) : end_(end), open_qps_(options.qps) {}

  bool step() override {
    for (const ibv_wc& wc : end_.poll_receives()) {
      end_.post_receive(wc.wr_id);
      if ((wc.wc_flags & IBV_WC_WITH_IMM) != 0) open_qps_--;
    }
    return open_qps_ != 0;
  }

 private:
  Endpoint& end_;
  uint32_t open_qps_;
};

}  // namespace

std::unique_ptr<Role> make_sender(const Options& options, Endpoint& end, uint32_t size, Bandwidth& result) {
  return std::make_unique<Sender>(options, end, size, result);
}

std::unique_ptr<Role> make_receiver(const Options& options, Endpoint& end) {
  return std::make_unique<Receiver>(options, end);
}

}  // namespace roced::perf
