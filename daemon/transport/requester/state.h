#pragma once

#include "daemon/transport/congestion.h"
#include "daemon/transport/held_packets.h"
#include "daemon/transport/requester/loss_probe.h"

namespace roced::transport {

enum class Flushing : uint8_t { kNotYet, kAwaitsRevocation, kFree };

struct RequesterState {
  // Send queue positions: completed <= sending <= started <= fetched.
  uint32_t sending = 0, started = 0;
  // Packet numbers: unacknowledged <= next <= high <= assigned.
  uint64_t unacknowledged = 0;
  uint64_t next = 0;      // goes back when packets are lost
  uint64_t high = 0;      // one past the highest ever sent
  uint64_t assigned = 0;  // one past the last packet of the newest work started
  uint32_t awaiting_responses = 0;
  // Left for the end of the burst: packets that the windows and timers have not heard of, and work that has its answer.
  uint32_t uncounted = 0;
  uint16_t unretired = 0;
  bool barrier = false;     // the newest work started has failed, or has yet to finish revoking a key
  bool recovering = false;  // gone back, with no progress since
  bool rnr_waiting = false;
  Flushing flushing = Flushing::kNotYet;  // in ERR
  uint8_t retries_used = 0, rnr_retries_used = 0;
  uint8_t first_cut = 0, cuts = 0;  // in Recovery::read_cuts
  uint8_t reading = 0;              // of the last READ response accepted
  uint8_t shared_turns = 0;         // those with replies to send too, which get an odd packet by turns
  // Selective repeat.
  uint8_t offers = 0;
  bool offer_owed = false, peer_is_selective = false, has_request_holes = false;
  HeldPackets::Id held_responses{};
  uint16_t held_by_peer = 0;
  SendWindow window{};
  Time deadline = kNever;  // of the ACK timeout, or the RNR wait
  LossProbe probe{};
};

}  // namespace roced::transport
