// The InfiniBand communication manager: handshakes, lookups and teardown, with their timers and duplicates.
// It knows nothing of ports or programs. agent.cpp has what owners and timers do, agent_receive.cpp what peers do.
#pragma once

#include <map>
#include <random>
#include <set>
#include <unordered_map>

#include "daemon/cm/connection.h"
#include "daemon/state/image.h"
#include "ipc/cm_messages.h"

namespace roced::cm {

// Whoever connections belong to. Neither function may call back into the agent.
class Owners {
 public:
  struct Admission {
    uint32_t owner = 0;
    uint16_t refusal = 0;  // a REJ's reason. With neither, the request is dropped and the peer will repeat it.
  };

  virtual Admission admit(const Connection& connection, const Message& request) = 0;
  // `cause` is the message whose parameters and private data go with the event, if one does.
  virtual void report(const Connection& connection, rdma_cm_event_type event, int status, const Message* cause) = 0;

 protected:
  ~Owners() = default;
};

struct Counters {
  uint64_t received = 0, sent = 0, resent = 0;
  uint64_t malformed = 0;   // not a message that we know
  uint64_t unexpected = 0;  // for no connection, from the wrong peer, or in the wrong state
  uint64_t duplicates = 0, backlog_full = 0, timeouts = 0;
};

// A call in the wrong state throws ipc::Error.
class Agent {
 public:
  // At most `max_lingering` connections are kept after their release.
  Agent(Host& host, Owners& owners, uint64_t seed, size_t max_lingering);

  void advance(Time now);
  Time next_deadline() const { return timers_.empty() ? kNever : timers_.begin()->first; }
  void receive(const PeerPath& back, const Mad& mad);

  // Messages come with the program's parameters and private data; the agent fills in the rest.
  Connection& connect(uint32_t owner, const PeerPath& peer_path, Message request);
  void accept(Connection& connection, Message reply);
  void reject(Connection& connection, uint16_t reason, Message rejection = {});
  void establish(Connection& connection);
  void notify(Connection& connection);
  void disconnect(Connection& connection);
  // The owner lets go, and hears no more. The peer is told whatever the state calls for.
  void release(Connection& connection);

  // A reference lasts until the connection's release.
  Connection& at(uint32_t local_id) { return connections_.at(local_id); }
  const std::unordered_map<uint32_t, Connection>& connections() const { return connections_; }
  const Counters& counters() const { return counters_; }
  // The connections that have told a peer of this QP, and have not ended.
  std::vector<const Connection*> users_of(uint32_t device, uint32_t qpn) const;

  void carry(state::Image& image) {
    image.carry(id_counter_, lingering_, now_, counters_, connections_, by_request_, by_remote_qp_, by_local_qp_,
                timers_);
  }

 private:
  using RequestKey = std::tuple<uint32_t, wire::Gid, uint32_t>;  // our device, the peer's address and its ID
  using QpKey = std::pair<uint64_t, uint32_t>;                   // a GUID and a QPN

  static RequestKey request_key(const Connection& connection);
  static Time round_trip(uint8_t timeout, uint8_t ack_timeout);

  uint32_t new_local_id();
  uint32_t new_psn() { return random_() & wire::kMask24; }
  uint64_t new_transaction(const Connection& connection);
  void set_deadline(Connection& connection, Time deadline);
  void send(const PeerPath& peer_path, const Mad& mad);
  void send(Connection& connection, Kind kind, Message message = {});
  void send_until_answered(Connection& connection, Kind kind, const Message& message, State state);
  void send_dreq(Connection& connection);
  void send_refusal(Connection& connection, uint16_t reason, Message rejection = {});
  void report(const Connection& connection, rdma_cm_event_type event, int status = 0, const Message* cause = nullptr);
  void become_established(Connection& connection);
  // Both QPs may be used again.
  void forget_qps(const Connection& connection);
  // Enters kTimeWait, kAnswered or kClosed.
  void finish(Connection& connection, State state);
  void expire(Connection& connection);
  void erase(Connection& connection);

  // These return false if the message was not expected.
  bool on_request(const PeerPath& back, Message request);
  bool on_repeated_request(Connection& connection, const Message& request);
  bool on_rep(Connection& connection, Message reply);
  bool on_mra(Connection& connection, const Message& mra);
  bool on_rej(Connection& connection, const Message& rejection);
  bool on_dreq(Connection& connection, const Message& request);
  bool on_sidr_rep(Connection& connection, const Message& reply);
  bool on_stray(const PeerPath& back, const Message& message);
  bool dispatch(const PeerPath& back, const Message& message);
  Connection* addressee(const PeerPath& back, const Message& message);
  uint16_t fault_in(const PeerPath& back, const Message& request);
  // If a connection already leads to this QP then its peer has forgotten it. Ends that one, and says so.
  bool end_stale(const QpKey& qp);
  void refuse(const PeerPath& back, const Message& request, uint16_t reason);

  Host& host_;
  Owners& owners_;
  std::mt19937_64 random_;
  const size_t max_lingering_;
  uint32_t id_counter_;
  size_t lingering_ = 0;
  Time now_{};
  Counters counters_;
  std::unordered_map<uint32_t, Connection> connections_;
  std::map<RequestKey, uint32_t> by_request_;
  std::map<QpKey, uint32_t> by_remote_qp_;
  std::set<std::array<uint32_t, 3>> by_local_qp_;  // device, QPN and local ID
  std::set<std::pair<Time, uint32_t>> timers_;
};

}  // namespace roced::cm
