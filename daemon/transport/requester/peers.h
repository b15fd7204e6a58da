// Shares each peer's window between the QPs that one user has on one worker.
#pragma once

#include <boost/intrusive/list.hpp>
#include <functional>
#include <map>

#include "daemon/transport/path.h"
#include "daemon/transport/requester/peer_window.h"

namespace roced::transport {

struct QueuePair;

// The packets that a QP may send each time it comes to the front of the line.
constexpr uint32_t kReservation = 16;

using PeerHook = boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;
template <class Item>
using PeerList = boost::intrusive::list<Item, boost::intrusive::constant_time_size<false>>;

// A QP's place in the line. It lies in the scratch memory, where zeroes are a hook that is not linked.
struct PeerWaiter : PeerHook {
  QueuePair* qp;
};

struct Peer : PeerHook {
  using Key = std::tuple<uint32_t, wire::Gid, wire::Gid, uint16_t>;  // the link, the addresses and the tenant

  Peer(Key its_key, const RecoverySettings& settings) : key(std::move(its_key)), window(settings) {}

  // None while others wait.
  uint32_t room() const { return waiters.empty() && in_flight < window.packets() ? window.packets() - in_flight : 0; }

  const Key key;
  PeerWindow window;
  uint32_t in_flight = 0;  // the sum of the charges of this epoch
  uint8_t epoch = 0, stalls = 0;
  uint8_t overtakers = 0;  // since a QP was last let in from the line
  Time last_progress{};
  Time nak_round_trip{};  // from a sequence NAK of ours to the packet that it asked for
  PeerList<PeerWaiter> waiters;
  uint32_t users = 0;
};

// What one QP has of its peer's window.
struct PeerShare {
  // Packets that it may send now.
  uint32_t allowance() const { return peer == nullptr ? kLargestWindow : is_forgotten() ? 0 : reserved + peer->room(); }
  // Its packets went unanswered through a stall. They no longer count, and it sends no others until it hears something.
  bool is_forgotten() const { return charged != 0 && epoch != peer->epoch; }
  void revive() {
    if (is_forgotten()) charged = 0;
  }
  void charge(uint32_t packets) {
    if (peer == nullptr || is_forgotten()) return;
    peer->in_flight += packets - std::min<uint32_t>(charged, peer->in_flight);
    charged = packets;
    epoch = peer->epoch;
  }

  Peer* peer = nullptr;  // null unless the QP is reliable and connected
  uint16_t charged = 0;  // its packets on the path, and what is reserved
  uint8_t epoch = 0;
  uint8_t reserved : 7 = 0;  // room that is kept for its next turn
  bool waiting : 1 = false;
};

// A QP that finds its peer's window full waits in line, with no timer running, and is then given a few packets' room.
class Peers {
 public:
  // These allocate, and are not for the data path.
  void connect(QueuePair& qp, const Path& path, const RecoverySettings& settings);
  void connect_to(QueuePair& qp, const Peer::Key& key, const RecoverySettings& settings);
  void disconnect(QueuePair& qp);

  // A QP that must resend goes first.
  void wait(Time now, QueuePair& qp, bool first);
  static void stop_waiting(QueuePair& qp);
  bool has_waiters() const { return !crowded_.empty(); }
  // Calls wake(qp) for each QP whose wait is over. It must then get a turn.
  void admit(Time now, const std::function<void(QueuePair&)>& wake);
  // When `admit` next has work, unless a packet brings it some.
  Time next_deadline() const;

 private:
  std::map<Peer::Key, Peer> peers_;
  PeerList<Peer> crowded_;
};

}  // namespace roced::transport
