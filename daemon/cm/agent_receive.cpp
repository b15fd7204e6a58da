#include "daemon/cm/agent.h"
#include "daemon/cm/read_depths.h"
#include "daemon/cm/transports.h"

namespace roced::cm {
namespace {

constexpr uint8_t kLongestService = 26;  // 275 s

// Each side's message says what it will receive, so the other side sends by it.
void learn_peer(Connection& connection, const Message& message) {
  connection.knows_peer = true;
  connection.remote_id = message.local_id;
  connection.remote_guid = message.guid;
  connection.remote_qpn = message.qpn;
  connection.send_psn = message.psn;
  connection.initiator_depth = message.responder_resources;
  connection.responder_resources = message.initiator_depth;
  connection.rnr_retry_count = message.rnr_retry_count;
}

// A peer may give the ID of a connection that has ended to its next one.
bool reuses_id(const Connection& old, const Message& request) {
  const bool ended = old.state == State::kTimeWait || old.state == State::kAnswered || old.state == State::kClosed;
  return ended && (request.transaction != old.request_transaction || request.service != old.service ||
                   request.qpn != old.remote_qpn || request.psn != old.send_psn);
}

Message reply_to(const Message& message, Kind kind) {
  return {
      .kind = kind, .transaction = message.transaction, .local_id = message.remote_id, .remote_id = message.local_id};
}

}  // namespace

void Agent::receive(const PeerPath& back, const Mad& mad) {
  counters_.received++;
  const std::optional<Message> message = decode(mad);
  if (!message) {
    counters_.malformed++;
  } else if (!host_.devices().at(back.device).index_of(back.local) || back.remote.is_multicast() ||
             !dispatch(back, *message)) {
    counters_.unexpected++;
  }
}

bool Agent::dispatch(const PeerPath& back, const Message& message) {
  if (message.kind == Kind::kReq || message.kind == Kind::kSidrReq) return on_request(back, message);
  Connection* connection = addressee(back, message);
  if (connection == nullptr) return on_stray(back, message);
  switch (message.kind) {
    case Kind::kRep: return on_rep(*connection, message);
    case Kind::kMra: return on_mra(*connection, message);
    case Kind::kRej: return on_rej(*connection, message);
    case Kind::kDreq: return on_dreq(*connection, message);
    case Kind::kSidrRep: return on_sidr_rep(*connection, message);
    case Kind::kRtu:
      if (connection->state == State::kAnswered) send(back, connection->last_sent);  // it has missed our REJ
      if (connection->state != State::kRepSent) return false;
      become_established(*connection);
      return true;
    case Kind::kDrep:
      if (connection->state != State::kDreqSent) return false;
      report(*connection, RDMA_CM_EVENT_DISCONNECTED);
      finish(*connection, State::kTimeWait);
      return true;
    default: return false;
  }
}

Connection* Agent::addressee(const PeerPath& back, const Message& message) {
  uint32_t id = message.remote_id;
  if (message.kind == Kind::kRej && id == 0) {  // the peer gave up before it learnt our ID
    const auto request = by_request_.find({back.device, back.remote, message.local_id});
    if (request != by_request_.end()) id = request->second;
  }
  const auto found = connections_.find(id);
  if (found == connections_.end()) return nullptr;
  Connection& connection = found->second;
  if (!connection.peer_path.same_ends(back) || (connection.type == IBV_QPT_UD) != (message.kind == Kind::kSidrRep)) {
    return nullptr;
  }
  return !connection.knows_peer || connection.remote_id == message.local_id ? &connection : nullptr;
}

// We have forgotten the connection, and its other end should not wait for us.
bool Agent::on_stray(const PeerPath& back, const Message& message) {
  if (message.kind == Kind::kDreq) send(back, encode(reply_to(message, Kind::kDrep)));
  if (message.kind == Kind::kRep) refuse(back, message, kInvalidCommId);
  return false;
}

void Agent::refuse(const PeerPath& back, const Message& request, uint16_t reason) {
  Message refusal = reply_to(request, request.kind == Kind::kSidrReq ? Kind::kSidrRep : Kind::kRej);
  refusal.reason = reason;
  refusal.about = request.kind == Kind::kRep ? kAboutRep : kAboutReq;
  if (request.kind == Kind::kSidrReq) {
    refusal.service = request.service;
    refusal.reason = reason == kInvalidService ? kLookupUnsupported
                     : reason == kConsumer     ? kLookupRejected
                                               : kLookupNoQp;
  } else if (reason == kInvalidMtu) {
    refusal.info_bytes = 1;
    refusal.info[0] = host_.devices()[back.device].mtu << 4;
  }
  send(back, encode(refusal));
}

uint16_t Agent::fault_in(const PeerPath& back, const Message& request) {
  if (!qp_type_for(request, true)) return kInvalidTransport;
  if (request.local_gid != back.remote || request.remote_gid != back.local) return kInvalidGid;
  if (request.mtu < IBV_MTU_256 || request.mtu > host_.devices()[back.device].mtu) return kInvalidMtu;
  return end_stale({request.guid, request.qpn}) ? kStale : 0;
}

bool Agent::end_stale(const QpKey& qp) {
  const auto found = by_remote_qp_.find(qp);
  if (found == by_remote_qp_.end()) return false;
  if (Connection& old = at(found->second); old.state == State::kEstablished) send_dreq(old);
  return true;
}

bool Agent::on_request(const PeerPath& back, Message request) {
  if (const auto known = by_request_.find({back.device, back.remote, request.local_id}); known != by_request_.end()) {
    Connection& old = at(known->second);
    if (!reuses_id(old, request)) return on_repeated_request(old, request);
    by_request_.erase(known);
  }
  Connection connection{.local_id = new_local_id(),
                        .remote_id = request.local_id,
                        .state = State::kReqReceived,
                        .passive = true,
                        .type = IBV_QPT_UD,
                        .peer_path = back,
                        .service = request.service,
                        .transaction = request.transaction,
                        .request_transaction = request.transaction,
                        .peer_persistence = (kMaxRetries + 1) * round_trip(kResponseTimeout, kAckTimeout)};
  if (request.kind == Kind::kReq) {
    if (const uint16_t reason = fault_in(back, request)) {
      refuse(back, request, reason);
      return true;
    }
    connection.most_reads = reveal_depths(request);
    learn_peer(connection, request);
    connection.type = qp_type_for(request, true).value_or(IBV_QPT_RC);
    connection.peer_path.flow_label = request.flow_label;
    connection.peer_path.traffic_class = request.traffic_class;
    connection.peer_path.service_level = request.service_level;
    connection.receive_psn = new_psn();
    connection.retry_count = request.retry_count;
    connection.mtu = request.mtu;
    connection.ack_timeout = request.ack_timeout;
    connection.max_retries = request.max_retries;
    connection.retry_interval = round_trip(request.local_timeout, request.ack_timeout);
    connection.peer_persistence = (request.max_retries + 1) * round_trip(request.remote_timeout, request.ack_timeout);
  }
  const Owners::Admission admission = owners_.admit(connection, request);
  if (admission.refusal != 0) {
    refuse(back, request, admission.refusal);
  } else if (admission.owner == 0) {
    counters_.backlog_full++;
  } else {
    connection.owner = admission.owner;
    by_request_[request_key(connection)] = connection.local_id;
    if (connection.knows_peer) by_remote_qp_[{request.guid, request.qpn}] = connection.local_id;
    connections_[connection.local_id] = connection;
  }
  return true;
}

bool Agent::on_repeated_request(Connection& connection, const Message& request) {
  counters_.duplicates++;
  if (connection.state == State::kAnswered) send(connection.peer_path, connection.last_sent);
  if (connection.state == State::kReqReceived && connection.type != IBV_QPT_UD && request.kind == Kind::kReq) {
    send(connection, Kind::kMra, {.service_timeout = kServiceTimeout, .about = kAboutReq});
  }
  return true;
}

bool Agent::on_rep(Connection& connection, Message reply) {
  if (connection.type == IBV_QPT_XRC_SEND) reply.qpn = reply.eecn;
  if (connection.passive) return false;
  if (connection.state != State::kReqSent) {
    counters_.duplicates++;
    if (connection.state == State::kEstablished) send(connection, Kind::kRtu);
    if (connection.state == State::kAnswered) send(connection.peer_path, connection.last_sent);
    if (connection.state == State::kClosed) refuse(connection.peer_path, reply, kInvalidCommId);
    if (connection.state == State::kRepReceived) {
      send(connection, Kind::kMra, {.service_timeout = kServiceTimeout, .about = kAboutRep});
    }
    return true;
  }
  learn_peer(connection, reply);
  connection.state = State::kRepReceived;
  set_deadline(connection, kNever);
  if (end_stale({reply.guid, reply.qpn})) {
    report(connection, RDMA_CM_EVENT_REJECTED, kStale);
    reject(connection, kStale);
    return true;
  }
  by_remote_qp_[{reply.guid, reply.qpn}] = connection.local_id;
  if (connection.ack_timeout != 0) connection.ack_timeout = sum_of_exponents(connection.ack_timeout, reply.ack_delay);
  report(connection, RDMA_CM_EVENT_CONNECT_RESPONSE, 0, &reply);
  return true;
}

// One MRA counts for each sending, so a peer cannot keep us waiting for ever.
bool Agent::on_mra(Connection& connection, const Message& mra) {
  const bool awaited = (connection.state == State::kReqSent && mra.about == kAboutReq) ||
                       (connection.state == State::kRepSent && mra.about == kAboutRep);
  if (!awaited || connection.extended) return false;
  connection.extended = true;
  const Time wait = time_of(std::min(mra.service_timeout, kLongestService)) + time_of(kAckTimeout);
  set_deadline(connection, std::max(connection.deadline, now_ + wait));
  return true;
}

bool Agent::on_rej(Connection& connection, const Message& rejection) {
  switch (connection.state) {
    case State::kReqSent:
      report(connection, RDMA_CM_EVENT_REJECTED, rejection.reason, &rejection);
      finish(connection, State::kClosed);
      return true;
    case State::kReqReceived:
    case State::kRepSent:
    case State::kRepReceived:
    case State::kEstablished:
      report(connection, RDMA_CM_EVENT_REJECTED, rejection.reason, &rejection);
      // Copies of its REQ or REP may still be on their way. They get a refusal, and never a second event.
      connection.last_sent = encode({.kind = Kind::kRej,
                                     .transaction = connection.transaction,
                                     .local_id = connection.local_id,
                                     .remote_id = connection.remote_id,
                                     .reason = kInvalidCommId,
                                     .about = connection.passive ? kAboutReq : kAboutRep});
      finish(connection, State::kAnswered);
      return true;
    case State::kDreqSent:
      report(connection, RDMA_CM_EVENT_DISCONNECTED);
      finish(connection, State::kTimeWait);
      return true;
    default: return false;
  }
}

bool Agent::on_dreq(Connection& connection, const Message& request) {
  if (request.qpn != connection.local_qpn) return false;
  if (connection.state == State::kRepSent) become_established(connection);  // the RTU was lost
  switch (connection.state) {
    case State::kEstablished:
    case State::kDreqSent: {
      const bool crossed = connection.state == State::kDreqSent;
      connection.transaction = request.transaction;
      connection.state = State::kDreqReceived;
      forget_qps(connection);
      set_deadline(connection, kNever);
      report(connection, RDMA_CM_EVENT_DISCONNECTED);
      // Otherwise the DREP waits for the program: UCX, for one, finishes its transfers first.
      if (crossed) disconnect(connection);
      return true;
    }
    case State::kDreqReceived: counters_.duplicates++; return true;
    case State::kTimeWait:
    case State::kAnswered:
    case State::kClosed:
      counters_.duplicates++;
      send(connection.peer_path, encode(reply_to(request, Kind::kDrep)));
      return true;
    default: return false;
  }
}

bool Agent::on_sidr_rep(Connection& connection, const Message& reply) {
  if (connection.state != State::kReqSent) return false;
  report(connection, reply.reason == kLookupOk ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_UNREACHABLE, reply.reason,
         &reply);
  finish(connection, State::kClosed);
  return true;
}

}  // namespace roced::cm
