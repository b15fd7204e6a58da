// The record of a run, in memory that its daemons and processes all append to. `roce` reads it when the run is over.
#pragma once

#include <chrono>
#include <span>

#include "ipc/messages.h"
#include "ipc/support/mapping.h"

namespace roced::ipc {

// Each comment says what `code`, `number` and `value` then hold. Other fields are set where they have a meaning.
enum class TraceKind : uint8_t {
  kUnwritten,
  kProcess,
  kDevice,
  kPost,      // a request of rules.h; send flags; the wr_id. With `other` the SRQ, if it is posted to one.
  kPoll,      // the status; the opcode; the wr_id
  kFrameOut,  // a FrameKind; the PSN. With `qpn` the destination, and `other` a datagram's source.
  kFrameIn,
  kFrameFault,  // the same, and the text says what was done to it
  kQpState,     // the state; the send PSN; a mask of what was set. With `bytes` the MTU, and `other` the peer.
  kKey,         // whether it was refused; the key; the address
  kCm,          // the event's type; its status; the id
  kFault,       // nothing; the rule
};

struct TraceEvent {
  TraceKind kind = TraceKind::kUnwritten;
  uint8_t code = 0, host = 0, device = 0;
  uint32_t pid = 0, qpn = 0, other = 0, number = 0, bytes = 0;
  uint64_t value = 0;
  int64_t completed = 0;  // when the device wrote a completion
  int64_t time = 0;       // CLOCK_MONOTONIC, in nanoseconds
  std::array<char, 32> text{};
};

// Any thread may use it, and it never blocks. Events that do not fit are only counted.
class Trace {
 public:
  static size_t bytes_for(uint64_t events) { return kIsolated + events * sizeof(TraceEvent); }

  // The file must be sealed, and at least bytes_for(0) long. Throws Error.
  Trace(int fd, uint8_t host) : memory_(Mapping::shared(fd, lseek(fd, 0, SEEK_END))), host_(host) {}

  void add(TraceEvent event, std::string_view text = {}) const {
    const uint64_t index = count().fetch_add(1, std::memory_order_relaxed);
    if (index >= room().size()) return;
    event.host = host_;
    event.time = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
    text.copy(event.text.data(), event.text.size());
    const TraceKind kind = std::exchange(event.kind, TraceKind::kUnwritten);
    std::atomic_ref((room()[index] = event).kind).store(kind, std::memory_order_release);
  }

  std::span<const TraceEvent> events() const { return room().first(std::min<uint64_t>(count(), room().size())); }
  uint64_t left_out() const { return count() - events().size(); }
  uint8_t host() const { return host_; }

 private:
  std::atomic<uint64_t>& count() const { return *reinterpret_cast<std::atomic<uint64_t>*>(memory_.data()); }
  std::span<TraceEvent> room() const {
    return {reinterpret_cast<TraceEvent*>(memory_.data() + kIsolated),
            (memory_.size() - kIsolated) / sizeof(TraceEvent)};
  }

  Mapping memory_;
  uint8_t host_;
};

// Sends the file. The trace lasts as long as the daemon, and every client is given it.
struct StartTrace : Request<Type::kStartTrace, Done> {
  uint32_t host;
};

}  // namespace roced::ipc
