#include <atomic>

#include "bench/perf/roles.h"

namespace roced::perf {
namespace {

// One side of a ping-pong. The side that has samples to fill goes first.
class Player : public Role {
 public:
  Player(const Options& options, Endpoint& end, uint32_t size, std::vector<double>* samples)
      : options_(options), end_(end), size_(size), samples_(samples), request_(end.request(size, sge_)) {
    request_.send_flags |= IBV_SEND_SIGNALED;
    if (samples_ != nullptr) samples_->reserve(options.iterations);
  }

  bool step() override {
    const uint64_t due = std::min(received_ + (samples_ != nullptr ? 1 : 0), options_.iterations);
    if (sent_ < due && sent_ - completed_ < options_.tx_depth) send();
    if (received_ < options_.iterations && options_.verb != Verb::kRead && arrived()) {
      record();
      return true;
    }
    const size_t completions = end_.poll_sends().size();
    completed_ += completions;
    if (options_.verb == Verb::kRead && completions != 0) record();
    return completed_ < options_.iterations || received_ < options_.iterations;
  }

 private:
  // Never 0, which the buffer starts with, and never the same twice running.
  static uint8_t marker(uint64_t round) { return round % 255 + 1; }

  void send() {
    end_.source()[size_ - 1] = marker(sent_++);
    if (samples_ != nullptr) start_ = Clock::now();
    end_.post(0, request_);
  }

  bool arrived() {
    if (options_.verb == Verb::kWrite) {
      return std::atomic_ref(end_.target()[size_ - 1]).load(std::memory_order_acquire) == marker(received_);
    }
    return !end_.poll_receives().empty();
  }

  void record() {
    received_++;
    if (samples_ != nullptr) {
      const std::chrono::duration<double, std::micro> trip = Clock::now() - start_;
      samples_->push_back(options_.verb == Verb::kRead ? trip.count() : trip.count() / 2);
    }
    if (options_.verb == Verb::kSend) end_.post_receive(0);
  }

  const Options& options_;
  Endpoint& end_;
  uint32_t size_;
  std::vector<double>* samples_;
  ibv_sge sge_{};
  ibv_send_wr request_;
  uint64_t sent_ = 0, completed_ = 0, received_ = 0;
  Clock::time_point start_;
};

}  // namespace

std::unique_ptr<Role> make_pinger(const Options& options, Endpoint& end, uint32_t size, std::vector<double>& samples) {
  return std::make_unique<Player>(options, end, size, &samples);
}

std::unique_ptr<Role> make_echo(const Options& options, Endpoint& end, uint32_t size) {
  return std::make_unique<Player>(options, end, size, nullptr);
}

}  // namespace roced::perf
