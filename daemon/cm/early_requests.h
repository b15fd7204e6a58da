#pragma once

#include <deque>

#include "daemon/cm/host.h"
#include "daemon/cm/mad.h"
#include "daemon/state/image.h"

namespace roced::cm {

// Where a request waits a moment if its port is likely to get a listener. qperf tells its peer a port before it listens
// there, and perftest closes its listener and opens another a second later. Both fail if a request comes in between and
// is refused.
class EarlyRequests {
 public:
  static constexpr Time kLongestWait = std::chrono::milliseconds(250), kMemory = std::chrono::seconds(5);
  static constexpr size_t kCapacity = 256;

  struct Request {
    PeerPath back;
    Mad mad;
    uint64_t service;
    Time until;
  };

  // By port number alone, since perftest's second listener may be in another port space.
  void note_closing(uint16_t port, Time now) {
    if (closed_.size() == kCapacity) closed_.pop_front();
    closed_.emplace_back(port, now);
  }
  bool has_just_closed(uint16_t port, Time now) const {
    return std::ranges::any_of(closed_,
                               [&](const auto& one) { return one.first == port && now - one.second < kMemory; });
  }

  // False if it is full.
  bool hold(const PeerPath& back, const Mad& mad, uint64_t service, Time now) {
    if (waiting_.size() == kCapacity) return false;
    waiting_.push_back({back, mad, service, now + kLongestWait});
    return true;
  }
  // Removes the requests that `chosen` names, and gives them oldest first.
  template <class Chosen>
  std::vector<Request> take(Chosen chosen) {
    std::vector<Request> taken;
    std::ranges::copy_if(waiting_, std::back_inserter(taken), chosen);
    std::erase_if(waiting_, chosen);
    return taken;
  }
  Time next_deadline() const { return waiting_.empty() ? kNever : waiting_.front().until; }

  void carry(state::Image& image) { image.carry(waiting_, closed_); }

 private:
  std::deque<Request> waiting_;
  std::deque<std::pair<uint16_t, Time>> closed_;  // oldest first
};

}  // namespace roced::cm
