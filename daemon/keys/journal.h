#pragma once

#include <array>
#include <chrono>
#include <vector>

#include "daemon/keys/key.h"
#include "daemon/keys/refusal.h"
#include "ipc/support/mapping.h"

namespace roced::keys {

enum class Action : uint8_t {
  kRegister,
  kReregister,
  kAllocate,
  kFree,
  kBind,
  kUnbind,
  kFastRegister,
  kLocalInvalidate,
  kSendInvalidate,
  kReadInvalidate,
  kControlInvalidate,
  // These are recorded only when refused.
  kRemoteWrite,
  kRemoteRead,
  kRemoteAtomic,
  kRemoteFlush,
  kLocalRead,
  kLocalWrite,
  kBindSource,
  kFastRegisterSource,
  kCount,
};

// Something that was done to a key, or refused.
struct Event {
  std::chrono::nanoseconds time{};
  Key key{};
  Action action{};
  Refusal refusal = Refusal::kNone;
  bool window = false;
  uint32_t qpn = 0;  // 0 for a call on the control path
  // What was mapped, or asked for.
  uint32_t rights = 0;
  uint64_t address = 0, length = 0;
  // For a refusal, the entry at that moment.
  Key entry_key{};
  uint32_t entry_rights = 0;
  uint64_t entry_base = 0, entry_length = 0;
};

// The recent events that one thread saw. It is bucketed by index, so that a busy key does not flush out the
// history of a quiet one.
class Journal {
 public:
  static constexpr uint32_t kBuckets = 2048, kDepth = 16;

  void record(const Event& event) {
    const uint32_t bucket = event.key.index() % kBuckets;
    events()[size_t{bucket} * kDepth + written_[bucket]++ % kDepth] = event;
  }

  // Appends the events of one index, oldest first.
  void collect(uint32_t index, std::vector<Event>& out) const {
    const uint32_t bucket = index % kBuckets;
    const uint64_t end = written_[bucket];
    for (uint64_t i = end - std::min<uint64_t>(end, kDepth); i < end; i++) {
      const Event& event = events()[size_t{bucket} * kDepth + i % kDepth];
      if (event.key.index() == index) out.push_back(event);
    }
  }

 private:
  Event* events() const { return reinterpret_cast<Event*>(memory_.data()); }

  ipc::Mapping memory_ = ipc::Mapping::anonymous(sizeof(Event) * kBuckets * kDepth);
  std::array<uint64_t, kBuckets> written_{};
};

}  // namespace roced::keys
