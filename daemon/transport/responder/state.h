#pragma once

#include <optional>

#include "daemon/keys/table.h"
#include "daemon/transport/held_packets.h"
#include "daemon/transport/responder/fault.h"
#include "ipc/work.h"

namespace roced::transport {

// A READ, atomic, FLUSH or ATOMIC WRITE, remembered so that a duplicate can be answered.
struct SavedRequest {
  keys::Access read() const { return {key, address, length, IBV_ACCESS_REMOTE_READ, generation}; }

  wire::Operation operation;
  bool answered;  // in full, at least once
  bool running;   // an atomic that the copy engine has yet to do
  wire::Psn psn;
  uint32_t msn;
  uint32_t packets;
  uint32_t sent;     // response packets; goes back for a duplicate
  uint32_t restart;  // the packet that this run of responses begins with
  uint32_t length;   // zero unless it is a READ, which the next four are of too
  keys::Key key;
  uint64_t address;
  keys::Generation generation;
  uint64_t place;  // of its first packet, as Reading counts them
  union {
    keys::PdId pd;      // that a READ's key must be of
    uint64_t original;  // an atomic's result
  };
};
static_assert(sizeof(SavedRequest) == 64);

// Part of a READ that the peer has asked for again.
struct Reread {
  uint64_t of;  // the count of the saved request
  SavedRequest part;
};

struct HeldCompletion {
  ipc::Completion completion;
  bool solicited;
  bool copied;  // it waits until `after` of the responder's copy entries have finished
  uint32_t after;
  keys::Ticket ticket;
  wire::Psn psn;  // of its message's last packet
};

struct ResponderState {
  wire::Psn expected{};
  uint32_t msn = 0;
  bool nak_sent = false;  // for `expected`; stays set until that packet is executed
  uint8_t naks_left = 0;  // for `expected`, counting the last one sent
  bool peer_is_selective = false, selective_ack_owed = false;
  bool acknowledges_duplicate = false;  // the ACK that is owed may be for Recovery::duplicate
  HeldPackets::Id held_requests{};
  uint8_t first_reread = 0, rereads = 0;  // in Recovery::rereads
  bool cnp_owed = false;
  bool has_lost_packets = false;  // that the peer sent
  bool established = false, last_receive_reported = false;
  std::optional<wire::Syndrome> owed;  // the ACK or NAK that has yet to go out

  // The message that is arriving; the rest of it is in the scratch memory.
  wire::Operation open = wire::Operation::kUnknown;
  bool has_receive = false;
  uint8_t carried = 0;    // bytes of a WRITE that land with its next packet
  bool revoking = false;  // a held completion waits for a send-with-invalidate to be complete
  uint32_t received = 0;

  std::optional<PendingFault> fault;  // takes effect once every earlier request is answered
  // Running counts of saved requests; those from `replying` on may have responses to send.
  uint64_t saved_count = 0, replying = 0;
  // Running counts of the receive completions that wait for a copy or a revocation.
  uint32_t held = 0, released = 0;

  bool holds_completions() const { return held != released; }
};

}  // namespace roced::transport
