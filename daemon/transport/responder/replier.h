// The replier sends what the responder owes, in PSN order: READ and atomic responses, then one ACK or NAK.
// A CNP is outside that order.
#pragma once

#include "daemon/transport/frame_sink.h"
#include "daemon/transport/queue_pair.h"

namespace roced::transport {

inline bool owes_reply(const QueuePair& qp) {
  const ResponderState& state = qp.responder;
  return state.owed || qp.responder.cnp_owed || state.fault || state.replying != state.saved_count ||
         state.rereads != 0 || state.revoking;
}

// Whether the newest request is one that has a response of its own. An ACK under its PSN would be legal, but a
// Soft-RoCE requester that has lost the response completes the request on that ACK, as a success, without its data.
inline bool newest_has_response(const QueuePair& qp) {
  if (qp.responder.saved_count == 0) return false;
  const SavedRequest& saved = qp.saved_at(qp.responder.saved_count - 1);
  return saved.psn + saved.packets == qp.responder.expected && saved.msn == qp.responder.msn;
}

// Makes a fault the one that ends the connection, in place of any reply that is due for its packet or a later one.
void refuse_from(QueuePair& qp, const PendingFault& fault);

// For a request that has just been saved, with all before it answered. A READ comes with its grant, so its key is
// checked only once. Returns false if it is left to `send_replies`.
bool answer_at_once(Runtime& runtime, QueuePair& qp, SavedRequest& saved, wire::Operation operation,
                    const keys::Grant& grant);

// Sends at most `quota` READ and atomic response packets; an ACK or NAK is not counted.
Progress send_replies(Runtime& runtime, QueuePair& qp, FrameSink& sink, uint32_t quota);

}  // namespace roced::transport
