#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "daemon/wire/packet.h"
#include "tests/sim/seeded/scene.h"
#include "tests/support/decoded.h"

namespace roced::seeded {

// Joins two devices, and each to itself. Every seed has faults at rates of its own, some of them zero.
class Network {
 public:
  struct Frame {
    uint32_t link;    // that it arrives by
    wire::Qpn meant;  // its destination before any damage
    std::vector<uint8_t> bytes;
  };

  // What has happened to the frames for one QP number.
  struct History {
    std::vector<Time> faults;  // when each had its last effect
    uint32_t duplicates = 0, rnr_naks = 0;
  };

  Network(Scene& scene, uint32_t workers);

  // Checks a sealed frame, and lets it take its chances.
  void send(uint32_t link, std::span<const uint8_t> bytes);
  // Takes the worker's next frame, if one is due.
  bool receive(uint32_t worker, Frame& frame);
  Time next_arrival() const;

  // There are no new faults after this.
  void heal() { odds_ = {}; }
  // Drops the frames for a QP, as waiting before its number is used again would, and forgets its history.
  void purge(wire::Qpn qpn);
  History& history(wire::Qpn qpn) { return histories_[qpn]; }

 private:
  struct Odds {
    uint32_t loss, duplicate, reorder, delay, corruption, mark, partition;
  };

  // Some seeds have the network answer probes as Soft-RoCE would, for as long as a peer has not shown that it is Roced.
  struct LastAck {
    std::optional<Frame> frame;  // it outlasts a reset
    bool is_stale = false, peer_is_known = false;
  };

  void note_response(const test::Decoded& packet, const Frame& frame);
  bool answer_as_soft_roce(const test::Decoded& packet, Time due);
  void inspect(const test::Decoded& packet);
  bool is_cut(uint32_t device);
  void damage(std::vector<uint8_t>& bytes);
  void carry(Frame frame, Time due);
  void record(const Frame& frame, Occurrence fault, Time until);

  Scene& scene_;
  Time latency_;
  Odds odds_{};
  std::array<Time, 2> cut_until_{};                   // by the device that sends
  std::vector<std::multimap<Time, Frame>> arriving_;  // by worker
  std::map<wire::Qpn, History> histories_;
  std::map<wire::Qpn, LastAck> last_acks_;  // by requester
  bool stale_answers_;
};

}  // namespace roced::seeded
