#include "daemon/transport/requester/peers.h"

#include "daemon/transport/queue_pair.h"

namespace roced::transport {
namespace {

using namespace std::chrono_literals;

constexpr Time kShortestStall = 4ms, kLongestStall = 64ms;

// QPs whose far ends have gone must not hold the window for ever. So after this much silence their packets are
// forgotten. After the longest, every QP sends one packet, and its own ACK timeout decides.
Time stall_time(const Peer& peer) {
  const Time round_trip = peer.window.longest_round_trip();
  const Time first = round_trip == Time{} ? kLongestStall : std::max(4 * round_trip, kShortestStall);
  return std::max(first, std::min(first * (1 << peer.stalls), kLongestStall));
}

uint8_t reservation_of(const Peer& peer) { return std::min(peer.window.packets(), kReservation); }
bool has_room(const Peer& peer) { return peer.in_flight + reservation_of(peer) <= peer.window.packets(); }

}  // namespace

void Peers::connect(QueuePair& qp, const Path& path, const RecoverySettings& settings) {
  connect_to(qp, {path.link, path.route.source, path.route.destination, qp.rate.limits.tenant}, settings);
}

void Peers::connect_to(QueuePair& qp, const Peer::Key& key, const RecoverySettings& settings) {
  disconnect(qp);
  qp.share.peer = &peers_.try_emplace(key, key, settings).first->second;
  qp.share.peer->users++;
}

void Peers::disconnect(QueuePair& qp) {
  Peer* peer = qp.share.peer;
  if (peer == nullptr) return;
  stop_waiting(qp);
  qp.share.charge(0);
  qp.share = {};
  if (--peer->users == 0) peers_.erase(Peer::Key(peer->key));
}

void Peers::wait(Time now, QueuePair& qp, bool first) {
  Peer& peer = *qp.share.peer;
  peer.window.on_held_back();
  if (qp.share.waiting) return;
  qp.share.waiting = true;
  PeerWaiter& waiter = qp.scratch->peer_waiter;
  waiter.qp = &qp;
  first ? peer.waiters.push_front(waiter) : peer.waiters.push_back(waiter);
  if (peer.is_linked()) return;
  crowded_.push_back(peer);
  peer.last_progress = now;
}

void Peers::stop_waiting(QueuePair& qp) {
  if (qp.share.waiting) qp.scratch->peer_waiter.unlink();
  qp.share.waiting = false;
}

void Peers::admit(Time now, const std::function<void(QueuePair&)>& wake) {
  for (auto next = crowded_.begin(); next != crowded_.end();) {
    Peer& peer = *next++;
    bool everyone = false;
    if (!has_room(peer) && now - peer.last_progress >= stall_time(peer)) {
      everyone = stall_time(peer) >= kLongestStall;
      peer.stalls += everyone ? 0 : 1;
      peer.epoch++;
      peer.in_flight = 0;
      peer.last_progress = now;
      peer.window.on_stall();
    }
    while (!peer.waiters.empty() && (has_room(peer) || everyone)) {
      QueuePair& qp = *peer.waiters.front().qp;
      stop_waiting(qp);
      PeerShare& share = qp.share;
      const uint8_t reserved = share.is_forgotten() ? 0 : has_room(peer) ? reservation_of(peer) : 1;
      share.charge(share.charged + reserved);
      share.reserved = reserved;
      peer.overtakers = 0;
      wake(qp);
    }
    if (peer.waiters.empty()) {
      peer.unlink();
    } else {
      peer.window.on_held_back();
    }
  }
}

Time Peers::next_deadline() const {
  Time deadline = kNever;
  for (const Peer& peer : crowded_)
    deadline = std::min(deadline, peer.last_progress + (has_room(peer) ? Time{} : stall_time(peer)));
  return deadline;
}

}  // namespace roced::transport
