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
    moderation_ = std::min(wanted, end.tx_depth() - options.post_list + 1);
  }

  bool step() override {
    if (start_ == Clock::time_point{}) {
      window_start_ = start_ = Clock::now();
      for (uint32_t qp = 0; qp < qps_.size(); qp++) fill(qp);
    }
    const std::span<const ibv_wc> completions = end_.poll_sends();
    if (completions.empty()) return true;
    for (const ibv_wc& wc : completions) {
      const auto qp = static_cast<uint32_t>(wc.wr_id >> 32), count = static_cast<uint32_t>(wc.wr_id);
      Queue& queue = qps_[qp];
      queue.completed += count;
      messages_ += count;
      if (queue.completed == queue.limit) finished_qps_++;
      fill(qp);
    }
    measure();
    if (finished_qps_ != qps_.size()) return true;
    const double rate = static_cast<double>(messages_) / Seconds(now_ - start_).count();
    result_ = {result_.messages + messages_, result_.rate + rate, result_.peak_rate + std::max(peak_, rate)};
    return false;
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
      if (count == 0 || queue.posted - queue.completed + count > end_.tx_depth()) return;
      for (uint64_t i = 0; i < count; i++) {
        ibv_send_wr& wr = requests_[i];
        wr.next = i + 1 < count ? &wr + 1 : nullptr;
        wr.send_flags = flags_;
        end_.aim(qp, wr);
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
    if (ending_ || options_.seconds == 0 || now_ - start_ < Seconds(options_.seconds)) return;
    ending_ = true;
    for (Queue& queue : qps_) queue.limit = std::min(queue.limit, queue.posted + 1);  // the last one is signaled
  }

  const Options& options_;
  Endpoint& end_;
  Bandwidth& result_;
  ibv_sge sge_{};
  std::vector<ibv_send_wr> requests_;
  unsigned flags_;
  std::vector<Queue> qps_;
  uint32_t moderation_ = 1, finished_qps_ = 0;
  bool ending_ = false;
  uint64_t messages_ = 0, window_messages_ = 0;
  Clock::time_point start_, window_start_, now_;
  double peak_ = 0;
};

class Receiver : public Role {
 public:
  Receiver(Endpoint& end, uint64_t& received) : end_(end), received_(received) {}

  bool step() override {
    const std::span<const ibv_wc> completions = end_.poll_receives();
    for (const ibv_wc& wc : completions) end_.post_receive(wc.wr_id);
    received_ += completions.size();
    return !completions.empty();
  }

 private:
  Endpoint& end_;
  uint64_t& received_;
};

}  // namespace

std::unique_ptr<Role> make_sender(const Options& options, Endpoint& end, uint32_t size, Bandwidth& result) {
  return std::make_unique<Sender>(options, end, size, result);
}

std::unique_ptr<Role> make_receiver(Endpoint& end, uint64_t& received) {
  return std::make_unique<Receiver>(end, received);
}

}  // namespace roced::perf
