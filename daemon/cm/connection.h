#pragma once

#include <infiniband/verbs.h>

#include "daemon/cm/host.h"

namespace roced::cm {

// What we ask of peers and promise them. These are Linux's values.
constexpr uint8_t kResponseTimeout = 20, kMaxRetries = 15, kServiceTimeout = 24, kAckTimeout = 17, kAckDelay = 15;

enum class State : uint8_t {
  kReqSent,  // a SIDR_REQ too, here and below
  kReqReceived,
  kRepSent,
  kRepReceived,
  kEstablished,
  kDreqSent,
  kDreqReceived,
  kTimeWait,
  kAnswered,  // ended by our REJ or SIDR_REP, which a repeat of the peer's message gets again
  kClosed,
};

const char* name_of(State state);

// One connection, or one lookup of a UD service. It may outlive its owner, to see the peer off.
struct Connection {
  uint32_t local_id = 0, remote_id = 0;
  uint32_t owner = 0;  // the handle of its id, or 0 once released
  State state = State::kClosed;
  bool passive = false;
  ibv_qp_type type = IBV_QPT_RC;
  PeerPath peer_path{};
  uint64_t service = 0, transaction = 0, remote_guid = 0;
  uint64_t request_transaction = 0;  // on the passive side; a DREQ changes `transaction`

  // For the QP.
  bool knows_peer = false;
  uint32_t local_qpn = 0, remote_qpn = 0, receive_psn = 0, send_psn = 0;
  uint8_t responder_resources = 0, initiator_depth = 0, retry_count = 0, rnr_retry_count = 0, mtu = 0, ack_timeout = 0;
  uint8_t most_reads = 0;  // on the passive side, the limit for the first two: see read_depths.h

  // For sending again.
  Mad last_sent{};
  Time deadline = kNever, retry_interval{};
  Time peer_persistence{};  // how long the peer may go on repeating itself
  uint8_t max_retries = kMaxRetries, retries_left = 0;
  bool extended = false;  // by an MRA, since the last sending
  bool disconnect_wanted = false;
};

}  // namespace roced::cm
