// Moving granted bytes, by whichever route each part of them takes. See stream.h for the order that this keeps.
#pragma once

#include <span>

#include "daemon/transport/queue_pair.h"

namespace roced::transport {

enum class Copy : uint8_t {
  kStarted,  // it is done, or is sure to be done or to fail before anything that follows it in its stream
  kWait,     // try the same again when the QP next gets a turn, which it will
  kFailed,
};

// The packet that bytes move for.
struct CopyFor {
  Stream role;
  uint64_t number;  // as in CopyEntry
  Fault fault = Fault::kAccess;
  // Of a frame that is not for the QP's own link.
  std::optional<uint8_t> link = std::nullopt;
  bool multicast = false;
};

// Bytes that a key allows a QP to move.
struct Granted {
  const memory::Backing& backing;
  uint64_t offset;
  keys::Action action;
  keys::Key key;
  uint64_t address;
};

// Places one packet's payload, which may go to several buffers. Each aligned word lands whole.
class Placement {
 public:
  Placement(Runtime& runtime, QueuePair& qp, const CopyFor& packet)
      : runtime_(runtime), qp_(qp), packet_(packet), stream_(qp.stream(packet.role)) {}

  // With `last`, the last word lands last.
  Copy add(const Granted& to, std::span<const uint8_t> bytes, bool last);

 private:
  Runtime& runtime_;
  QueuePair& qp_;
  const CopyFor& packet_;
  CopyStream& stream_;
  const uint32_t placed_before_ = std::exchange(stream_.placed, 0);
  uint32_t position_ = 0;
};

// Fills in and commits a frame whose headers have been written, and whose payload may come from several buffers.
class Gathering {
 public:
  Gathering(Runtime& runtime, QueuePair& qp, const CopyFor& packet, FrameSink& sink, const wire::Draft& draft,
            uint32_t bytes);

  Copy add(const Granted& from, uint32_t bytes);
  Copy commit();

 private:
  void move_to_assembly();
  Copy wait();

  Runtime& runtime_;
  QueuePair& qp_;
  const CopyFor& packet_;
  CopyStream& stream_;
  FrameSink& sink_;
  const wire::Draft& draft_;
  const uint32_t bytes_, gathered_before_;
  uint8_t* out_;  // null once the frame has been queued
  uint32_t position_ = 0;
};

// The same two for a packet that has one buffer.
[[gnu::noinline]] Copy place_one(Runtime& runtime, QueuePair& qp, const CopyFor& packet, const Granted& to,
                                 std::span<const uint8_t> bytes, bool last);
[[gnu::noinline]] Copy gather_one(Runtime& runtime, QueuePair& qp, const CopyFor& packet, FrameSink& sink,
                                  const wire::Draft& draft, const Granted& from, uint32_t bytes);

// Commits a frame whose payload is at hand. This never fails.
[[gnu::noinline]] Copy commit_behind_copies(Runtime& runtime, QueuePair& qp, const CopyFor& packet, FrameSink& sink,
                                            const wire::Draft& draft, std::span<const uint8_t> payload);

// Has the request packet with that number ask for an ACK, if it is the newest frame in its queue.
[[gnu::noinline]] void request_ack_for(const QueuePair& qp, uint64_t number);

// Changes a word, which must be aligned and in one part, and leaves its old value in `saved`.
[[gnu::noinline]] Copy run_atomic(Runtime& runtime, QueuePair& qp, const CopyFor& packet, const Granted& word,
                                  ipc::CopyJob::Kind kind, const ipc::AtomicOperands& operands, SavedRequest& saved);

// For what must follow all of a stream's copies, and cannot queue behind them. Returns false if it must wait.
bool await_copies(QueuePair& qp, Stream role);
// Due before a stream is changed.
CopyStream& use_stream(Runtime& runtime, QueuePair& qp, Stream role);

}  // namespace roced::transport
