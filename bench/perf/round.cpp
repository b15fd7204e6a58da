#include "bench/perf/round.h"

#include <atomic>

#include "bench/perf/report.h"

namespace roced::perf {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Bandwidth, messages, rate, peak_rate)

namespace {

using namespace std::chrono_literals;

// Keeps system calls, and even the clock, out of nearly every pass of a polling loop.
class Occasion {
 public:
  bool due() {
    if (++passes_ % 256 != 0 || Clock::now() < next_) return false;
    next_ = Clock::now() + 20ms;
    return true;
  }

 private:
  uint32_t passes_ = 0;
  Clock::time_point next_;
};

}  // namespace

void Round::cast(Endpoint& end, bool client) {
  if (options_.latency) {
    if (client) drivers_.push_back(make_pinger(options_, end, size_, latency_));
    if (!client && !options_.fetches()) answerers_.push_back(make_echo(options_, end, size_));
    return;
  }
  if (client || options_.bidirectional) drivers_.push_back(make_sender(options_, end, size_, bandwidth_));
  if (client && !options_.bidirectional) return;
  targets_.push_back(&end);
  if (options_.verb == Verb::kSend) answerers_.push_back(make_receiver(end, received_));
}

nlohmann::json Round::play_both_ends() {
  while (drive()) answer();
  settle(bandwidth_.messages);
  return options_.latency ? latency() : bandwidth(arrivals());
}

// The end of a round is told over TCP, where it cannot be lost.
nlohmann::json Round::play_with(Peer& peer) {
  peer.exchange(nlohmann::json::object());
  Occasion look;
  for (; drive(); answer()) {
    if (look.due()) peer.check_alive();
  }
  peer.send(bandwidth_);
  while (!answerers_.empty() && !(look.due() && peer.has_spoken())) answer();
  const Bandwidth other = peer.receive();
  settle(other.messages);

  if (options_.latency) {
    const bool measured = !latency_.samples.empty();
    const nlohmann::json own = measured ? latency() : nlohmann::json::object(), theirs = peer.exchange(own);
    return measured ? own : theirs;
  }
  bandwidth_ = {bandwidth_.messages + other.messages, bandwidth_.rate + other.rate,
                bandwidth_.peak_rate + other.peak_rate};
  return bandwidth(arrivals() + peer.exchange({{"arrivals", arrivals()}}).at("arrivals").get<uint64_t>());
}

bool Round::drive() {
  std::erase_if(drivers_, [](const std::unique_ptr<Role>& role) { return !role->step(); });
  return !drivers_.empty();
}

bool Round::answer() {
  bool busy = false;
  for (const std::unique_ptr<Role>& role : answerers_) busy |= role->step();
  return busy;
}

// Lets the answering roles finish. SENDs that have not come after a silence are lost, unless the transport is reliable.
void Round::settle(uint64_t sent) {
  const auto silence = options_.transport == Transport::kRc ? 10s : 100ms;
  for (Clock::time_point heard = Clock::now();;) {
    if (answer()) {
      heard = Clock::now();
    } else if (options_.verb != Verb::kSend || received_ >= sent || Clock::now() - heard > silence) {
      return;
    }
  }
}

// SENDs are counted as they are received, and fetch-adds count themselves.
uint64_t Round::arrivals() const {
  if (options_.verb != Verb::kFetchAdd) return received_;
  uint64_t sum = 0;
  for (const Endpoint* end : targets_) sum += std::atomic_ref(*reinterpret_cast<uint64_t*>(end->source())).load();
  return sum;
}

nlohmann::json Round::latency() const {
  nlohmann::json row = latency_row(size_, latency_);
  if (options_.transport != Transport::kRc) row["lost"] = latency_.lost;
  return row;
}

nlohmann::json Round::bandwidth(uint64_t arrived) const {
  nlohmann::json row = bandwidth_row(size_, bandwidth_);
  if (options_.verb != Verb::kSend && options_.verb != Verb::kFetchAdd) return row;
  row["received"] = arrived;
  if (options_.transport != Transport::kRc) row["lost"] = bandwidth_.messages - std::min(arrived, bandwidth_.messages);
  return row;
}

}  // namespace roced::perf
