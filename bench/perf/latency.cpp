// Ping-pong. The last byte of a message marks its round and the echo repeats it, so that on a transport that loses
// messages a late reply is not taken for the present one.
#include <atomic>

#include "bench/perf/roles.h"

namespace roced::perf {
namespace {

using Microseconds = std::chrono::duration<double, std::micro>;

// What the two sides have in common.
class Player : public Role {
 public:
  Player(const Options& options, Endpoint& end, uint32_t size)
      : options_(options), end_(end), size_(size), request_(end.request(size, sge_)) {
    request_.send_flags |= IBV_SEND_SIGNALED;
  }

 protected:
  bool can_send() const { return in_flight_ < end_.tx_depth(); }

  void send(uint8_t marker) {
    if (!options_.fetches()) end_.source()[size_ - 1] = marker;
    end_.post(0, request_);
    in_flight_++;
  }

  // Takes completions, and returns whether any request is still in flight.
  bool sending() {
    in_flight_ -= end_.poll_sends().size();
    return in_flight_ != 0;
  }

  // The marker of the latest message, or 0 before the first.
  uint8_t latest() {
    if (options_.verb == Verb::kSend) {
      const size_t count = end_.poll_receives().size();
      if (count == 0) return latest_;
      used_receives_ += count;
    }
    return latest_ = std::atomic_ref(end_.arrival()[size_ - 1]).load(std::memory_order_acquire);
  }

  void replace_receives() {
    for (; used_receives_ != 0; used_receives_--) end_.post_receive(0);
  }

  const Options& options_;

 private:
  Endpoint& end_;
  uint32_t size_;
  ibv_sge sge_{};
  ibv_send_wr request_;
  size_t in_flight_ = 0, used_receives_ = 0;
  uint8_t latest_ = 0;
};

class Pinger : public Player {
 public:
  Pinger(const Options& options, Endpoint& end, uint32_t size, Latency& result)
      : Player(options, end, size), result_(result), patience_(100'000 + size * 0.1) {
    result.samples.reserve(options.iterations);
  }

  bool step() override {
    replace_receives();
    if (result_.samples.size() == options_.iterations) return sending();
    if (!waiting_ && can_send()) ping();
    if (waiting_ && (options_.fetches() ? !sending() : latest() == marker_)) {
      const Microseconds trip = Clock::now() - start_;
      result_.samples.push_back(options_.fetches() ? trip.count() : trip.count() / 2);
      waiting_ = false;
      lost_in_a_row_ = 0;
    } else if (!options_.fetches()) {
      sending();
      if (waiting_ && options_.transport != Transport::kRc && Clock::now() - start_ > patience_) give_up();
    }
    return true;
  }

 private:
  static constexpr uint32_t kMostLostInARow = 30;

  void ping() {
    marker_ = marker_ % 255 + 1;
    waiting_ = true;
    start_ = Clock::now();
    send(marker_);
  }

  void give_up() {
    waiting_ = false;
    result_.lost++;
    if (++lost_in_a_row_ < kMostLostInARow) return;
    throw std::runtime_error(std::to_string(kMostLostInARow) + " messages in a row had no reply");
  }

  Latency& result_;
  Microseconds patience_;  // a tenth of a second, and the time of both messages at 160 Mb/s
  uint8_t marker_ = 0;
  bool waiting_ = false;
  uint32_t lost_in_a_row_ = 0;
  Clock::time_point start_;
};

class Echo : public Player {
 public:
  using Player::Player;

  bool step() override {
    const uint8_t marker = latest();
    replace_receives();
    if (marker != answered_ && can_send()) send(answered_ = marker);
    return sending();
  }

 private:
  uint8_t answered_ = 0;
};

}  // namespace

std::unique_ptr<Role> make_pinger(const Options& options, Endpoint& end, uint32_t size, Latency& result) {
  return std::make_unique<Pinger>(options, end, size, result);
}

std::unique_ptr<Role> make_echo(const Options& options, Endpoint& end, uint32_t size) {
  return std::make_unique<Echo>(options, end, size);
}

}  // namespace roced::perf
