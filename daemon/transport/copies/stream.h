// A QP's copies fall into three streams. Within one, nothing that follows a copy is seen before the copy is done: later
// copies by the same engine, and later frames, queue up behind it, and an access by any other route waits.
#pragma once

#include <array>
#include <boost/intrusive/list.hpp>

#include "daemon/transport/copies/backlog.h"
#include "daemon/transport/time.h"

namespace roced::transport {

class CopyQueue;
struct CopyStream;
struct QueuePair;

enum class Stream : uint8_t {
  kSources,    // the requester's payloads, and its frames
  kResults,    // what READs and atomics bring back
  kResponder,  // all that the peer's requests read and write, and the replies
};
constexpr size_t kStreams = 3;

// Jobs that fetch a frame's payload may take only part of a ring, so that arriving packets always find room.
enum Direction : uint8_t { kOutbound, kInbound };

using CopyHook = boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;
template <class Item>
using CopyList = boost::intrusive::list<Item, boost::intrusive::constant_time_size<false>>;

// A stream's place in the line for room in a ring.
struct RoomWaiter : CopyHook {
  // A pass lets the stream go ahead of the line for one turn. It is kept through turns that have no use for it: a QP
  // may also have to wait in line for its peer's window, and would otherwise go from one line to the other for ever.
  enum class Pass : uint8_t { kNone, kGiven, kUsed };

  CopyStream* stream;
  Pass pass;
};

// It lies in the QP's scratch memory, where zeroes are a stream with nothing under way.
struct CopyStream {
  bool has_pending() const { return finished != submitted; }
  bool has_finished(uint32_t count) const { return static_cast<int32_t>(finished - count) >= 0; }
  // Whether it has something that it could not submit.
  bool is_waiting() const { return draining || !backlog.empty() || waiters[0].is_linked() || waiters[1].is_linked(); }
  bool is_active() const { return has_pending() || is_waiting(); }

  QueuePair* qp;
  CopyQueue* queue;              // that has its pending entries
  uint32_t submitted, finished;  // running counts of those
  bool draining;                 // it takes no more copies until all are finished, so that another route can follow
  Backlogs::Queue backlog;
  // A packet may lie on both routes, and then has to wait halfway. These say how far it has got.
  uint16_t placed, gathered;
  uint64_t gathering;
  Time stalled_since;
  Time next_rnr_nak;                  // of a responder
  std::array<RoomWaiter, 2> waiters;  // by Direction
};

}  // namespace roced::transport
