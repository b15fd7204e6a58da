#include "daemon/cm/agent.h"

#include "daemon/cm/read_depths.h"
#include "daemon/cm/transports.h"
#include "ipc/support/error.h"

namespace roced::cm {
namespace {

// A peer chooses some of our timeouts, but only within about 67 ms to 17 s.
Time bounded_time_of(uint8_t exponent) { return time_of(std::clamp<uint8_t>(exponent, 14, 22)); }

}  // namespace

const char* name_of(State state) {
  constexpr std::array kNames{"req_sent",  "req_received",  "rep_sent",  "rep_received", "established",
                              "dreq_sent", "dreq_received", "time_wait", "answered",     "closed"};
  return kNames.at(static_cast<size_t>(state));
}

Agent::Agent(Host& host, Owners& owners, uint64_t seed, size_t max_lingering)
    : host_(host), owners_(owners), random_(seed), max_lingering_(max_lingering), id_counter_(random_()) {}

Connection& Agent::connect(uint32_t owner, const PeerPath& peer_path, Message request) {
  const uint32_t id = new_local_id();
  Connection& connection =
      connections_[id] = {.local_id = id, .owner = owner, .peer_path = peer_path, .service = request.service};
  connection.transaction = new_transaction(connection);
  connection.retry_interval = round_trip(kResponseTimeout, kAckTimeout);
  connection.peer_persistence = (kMaxRetries + 1) * connection.retry_interval;
  if (request.kind == Kind::kSidrReq) {
    connection.type = IBV_QPT_UD;
  } else {
    connection.type = qp_type_for(request, false).value_or(IBV_QPT_RC);
    connection.local_qpn = request.qpn;
    connection.responder_resources = request.responder_resources;
    connection.initiator_depth = request.initiator_depth;
    connection.transaction = hide_depths(request, id);
    connection.retry_count = request.retry_count;
    connection.ack_timeout = request.ack_timeout;
    // This one is for the peer's QP, which must also allow for how long we may take to acknowledge.
    request.ack_timeout = sum_of_exponents(request.ack_timeout, kAckDelay);
    connection.mtu = request.mtu;
    request.psn = connection.receive_psn = new_psn();
    request.guid = host_.devices()[peer_path.device].guid;
    request.remote_timeout = request.local_timeout = kResponseTimeout;
    request.max_retries = kMaxRetries;
    request.local_gid = peer_path.local;
    request.remote_gid = peer_path.remote;
    request.flow_label = peer_path.flow_label;
    request.traffic_class = peer_path.traffic_class;
    request.hop_limit = peer_path.hop_limit;
    request.rate = IBV_RATE_10_GBPS;
    by_local_qp_.insert({peer_path.device, request.qpn, id});
  }
  send_until_answered(connection, request.kind, request, State::kReqSent);
  return connection;
}

void Agent::accept(Connection& connection, Message reply) {
  ipc::require(connection.state == State::kReqReceived, EINVAL, "the id has no request to accept");
  if (connection.type == IBV_QPT_UD) {
    reply.service = connection.service;
    send(connection, Kind::kSidrRep, reply);
    return finish(connection, State::kAnswered);
  }
  connection.local_qpn = reply.qpn;
  connection.responder_resources = reply.responder_resources =
      std::min(reply.responder_resources, connection.most_reads);
  connection.initiator_depth = reply.initiator_depth = std::min(reply.initiator_depth, connection.most_reads);
  reply.psn = connection.receive_psn;
  reply.guid = host_.devices()[connection.peer_path.device].guid;
  reply.ack_delay = kAckDelay;
  by_local_qp_.insert({connection.peer_path.device, reply.qpn, connection.local_id});
  if (connection.type == IBV_QPT_XRC_RECV) make_xrc_reply(reply);
  send_until_answered(connection, Kind::kRep, reply, State::kRepSent);
}

void Agent::reject(Connection& connection, uint16_t reason, Message rejection) {
  // A request is withdrawn as timed out: only with that reason does the peer find it without its own ID.
  if (connection.state == State::kReqSent && connection.type != IBV_QPT_UD) {
    send_refusal(connection, kTimedOut, rejection);
    return finish(connection, State::kClosed);
  }
  ipc::require(connection.state == State::kReqReceived || connection.state == State::kRepReceived ||
                   connection.state == State::kRepSent,
               EINVAL, "the id has nothing to reject");
  send_refusal(connection, reason, rejection);
  finish(connection, State::kAnswered);
}

void Agent::establish(Connection& connection) {
  ipc::require(connection.state == State::kRepReceived, EINVAL, "the id has no response to confirm");
  send(connection, Kind::kRtu);
  become_established(connection);
}

void Agent::notify(Connection& connection) {
  ipc::require(connection.state != State::kEstablished, EISCONN, "the connection is already established");
  ipc::require(connection.state == State::kRepSent, EINVAL, "the id is not waiting for its peer to be ready");
  become_established(connection);
}

void Agent::disconnect(Connection& connection) {
  if (connection.state == State::kEstablished) {
    send_dreq(connection);
  } else if (connection.state == State::kDreqReceived) {
    send(connection, Kind::kDrep);
    finish(connection, State::kTimeWait);
  } else {
    // Data can overtake the RTU, so a program may be done with a connection before it is established.
    connection.disconnect_wanted = connection.state == State::kRepSent;
  }
}

void Agent::release(Connection& connection) {
  connection.owner = 0;
  lingering_++;
  switch (connection.state) {
    case State::kReqSent:
      if (connection.type != IBV_QPT_UD) send_refusal(connection, kTimedOut);
      finish(connection, State::kClosed);
      break;
    case State::kReqReceived:
    case State::kRepSent:
    case State::kRepReceived: reject(connection, kConsumer); break;
    case State::kEstablished:
      // An XRC receive QP may outlive the process that accepted for it, so as on Linux its peer is left connected.
      connection.type == IBV_QPT_XRC_RECV ? finish(connection, State::kClosed) : disconnect(connection);
      break;
    default: disconnect(connection);
  }
  // Half of the room is kept for those that still have something to tell a peer.
  const size_t room = connection.state == State::kDreqSent ? max_lingering_ : max_lingering_ / 2;
  if (connection.state == State::kClosed || lingering_ > room) erase(connection);
}

void Agent::advance(Time now) {
  now_ = now;
  while (next_deadline() <= now) {
    Connection& connection = at(timers_.begin()->second);
    expire(connection);
    if (connection.owner == 0 && connection.state == State::kClosed) erase(connection);
  }
}

void Agent::expire(Connection& connection) {
  if (connection.state == State::kTimeWait) report(connection, RDMA_CM_EVENT_TIMEWAIT_EXIT);
  if (connection.state == State::kTimeWait || connection.state == State::kAnswered) {
    return finish(connection, State::kClosed);
  }
  if (connection.retries_left > 0) {
    connection.retries_left--;
    connection.extended = false;
    counters_.resent++;
    send(connection.peer_path, connection.last_sent);
    return set_deadline(connection, now_ + connection.retry_interval);
  }
  counters_.timeouts++;
  if (connection.state == State::kDreqSent) {
    report(connection, RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT);
    return finish(connection, State::kTimeWait);
  }
  report(connection, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
  if (connection.type != IBV_QPT_UD) send_refusal(connection, kTimedOut);
  finish(connection, connection.passive ? State::kAnswered : State::kClosed);
}

std::vector<const Connection*> Agent::users_of(uint32_t device, uint32_t qpn) const {
  std::vector<const Connection*> users;
  const auto end = by_local_qp_.upper_bound({device, qpn, ~0U});
  for (auto entry = by_local_qp_.lower_bound({device, qpn, 0}); entry != end; ++entry) {
    users.push_back(&connections_.at(entry->back()));
  }
  return users;
}

Agent::RequestKey Agent::request_key(const Connection& connection) {
  return {connection.peer_path.device, connection.peer_path.remote, connection.remote_id};
}

Time Agent::round_trip(uint8_t timeout, uint8_t ack_timeout) {
  return bounded_time_of(timeout) + bounded_time_of(ack_timeout);
}

// Peers remember IDs for a while, so none comes again until all have been used.
uint32_t Agent::new_local_id() {
  while (++id_counter_ == 0 || connections_.contains(id_counter_)) {
  }
  return id_counter_;
}

uint64_t Agent::new_transaction(const Connection& connection) { return random_() << 32 | connection.local_id; }

void Agent::set_deadline(Connection& connection, Time deadline) {
  timers_.erase({connection.deadline, connection.local_id});
  connection.deadline = deadline;
  if (deadline != kNever) timers_.emplace(deadline, connection.local_id);
}

void Agent::send(const PeerPath& peer_path, const Mad& mad) {
  counters_.sent++;
  host_.send(peer_path, mad);
}

void Agent::send(Connection& connection, Kind kind, Message message) {
  message.kind = kind;
  message.transaction = connection.transaction;
  message.local_id = connection.local_id;
  message.remote_id = connection.remote_id;
  connection.last_sent = encode(message);
  send(connection.peer_path, connection.last_sent);
}

void Agent::send_until_answered(Connection& connection, Kind kind, const Message& message, State state) {
  send(connection, kind, message);
  connection.state = state;
  connection.retries_left = connection.max_retries;
  connection.extended = false;
  set_deadline(connection, now_ + connection.retry_interval);
}

void Agent::send_dreq(Connection& connection) {
  connection.transaction = new_transaction(connection);
  send_until_answered(connection, Kind::kDreq, {.qpn = connection.remote_qpn}, State::kDreqSent);
}

void Agent::send_refusal(Connection& connection, uint16_t reason, Message rejection) {
  if (connection.type == IBV_QPT_UD) {
    rejection.reason = kLookupRejected;
    rejection.service = connection.service;
    return send(connection, Kind::kSidrRep, rejection);
  }
  rejection.reason = reason;
  rejection.about = kAboutOther;
  if (connection.state == State::kReqReceived) rejection.about = kAboutReq;
  if (connection.state == State::kRepReceived) rejection.about = kAboutRep;
  if (reason == kTimedOut) {  // we may not know the peer's ID, so it finds the connection by our GUID and ID
    rejection.info_bytes = sizeof(uint64_t);
    boost::endian::store_big_u64(rejection.info.data(), host_.devices()[connection.peer_path.device].guid);
  }
  send(connection, Kind::kRej, rejection);
}

void Agent::report(const Connection& connection, rdma_cm_event_type event, int status, const Message* cause) {
  if (connection.owner != 0) owners_.report(connection, event, status, cause);
}

void Agent::become_established(Connection& connection) {
  connection.state = State::kEstablished;
  set_deadline(connection, kNever);
  if (connection.passive) report(connection, RDMA_CM_EVENT_ESTABLISHED);
  if (connection.disconnect_wanted) send_dreq(connection);
}

void Agent::forget_qps(const Connection& connection) {
  const auto remote = by_remote_qp_.find({connection.remote_guid, connection.remote_qpn});
  if (remote != by_remote_qp_.end() && remote->second == connection.local_id) by_remote_qp_.erase(remote);
  by_local_qp_.erase({connection.peer_path.device, connection.local_qpn, connection.local_id});
}

void Agent::finish(Connection& connection, State state) {
  forget_qps(connection);
  connection.state = state;
  Time deadline = kNever;
  if (state == State::kTimeWait) deadline = now_ + bounded_time_of(connection.ack_timeout);
  // An MRA of ours may have told the peer to wait before it starts repeating.
  if (state == State::kAnswered) deadline = now_ + time_of(kServiceTimeout) + connection.peer_persistence;
  set_deadline(connection, deadline);
}

void Agent::erase(Connection& connection) {
  finish(connection, State::kClosed);
  const auto request = by_request_.find(request_key(connection));
  if (request != by_request_.end() && request->second == connection.local_id) by_request_.erase(request);
  lingering_--;
  connections_.erase(uint32_t{connection.local_id});
}

}  // namespace roced::cm
