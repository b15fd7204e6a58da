#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "daemon/state/image.h"
#include "ipc/bounds.h"
#include "ipc/rings.h"
#include "ipc/support/assert.h"

namespace roced::keys {

// The moment of a revocation. kNone has always passed.
enum class Ticket : uint64_t { kNone };

// Quiescent-state reclamation. A worker keeps a grant only while it handles one packet, and says between bursts
// that it holds none. A revocation is complete once every worker has said so, or gone offline, after it.
class Quiescence {
 public:
  // Stands for a caller that is not a worker.
  static constexpr uint32_t kNoWorker = ipc::kMaxWorkers;

  explicit Quiescence(uint32_t workers) : workers_(workers) {}

  // A worker starts offline, and may look up keys only while it is online.
  void go_online(uint32_t worker) {
    // The read-modify-write orders this against begin(): either that sees this worker, or this sees its revocation.
    seen_[worker].epoch.store(0, std::memory_order_release);
    seen_[worker].epoch.store(epoch_.fetch_add(0, std::memory_order_acq_rel), std::memory_order_release);
  }
  void go_offline(uint32_t worker) { seen_[worker].epoch.store(kOffline, std::memory_order_release); }
  void announce(uint32_t worker) {
    const uint64_t epoch = epoch_.load(std::memory_order_acquire);
    std::atomic<uint64_t>& seen = seen_[worker].epoch;
    ROCED_ASSERT(seen.load(std::memory_order_relaxed) != kOffline);
    if (seen.load(std::memory_order_relaxed) != epoch) seen.store(epoch, std::memory_order_release);
  }

  // For a worker. What it does under a grant that it has now is covered by any later ticket than this.
  Ticket announced(uint32_t worker) const { return Ticket{seen_[worker].epoch.load(std::memory_order_relaxed)}; }

  // Call after changing the table.
  Ticket begin() { return Ticket{epoch_.fetch_add(1, std::memory_order_acq_rel) + 1}; }
  // Never waits. `self` is the calling worker, which must hold no grant.
  bool passed(Ticket ticket, uint32_t self = kNoWorker) const;
  // The same of one worker.
  bool passed_by(Ticket ticket, uint32_t worker) const;

  // For the next daemon, which has this one's tickets. No worker may be running.
  void carry(state::Image& image) { epoch_ = image.pass(epoch_.load()); }

 private:
  static constexpr uint64_t kOffline = UINT64_MAX;
  struct alignas(ipc::kIsolated) Seen {
    std::atomic<uint64_t> epoch{kOffline};
  };

  std::array<Seen, ipc::kMaxWorkers> seen_;
  uint32_t workers_;
  std::atomic<uint64_t> epoch_{1};
};

// For bytes that move after their grant has lapsed. One worker keeps here what it had announced when it took the oldest
// such grant.
class OldestAccess {
 public:
  void set(Ticket announced) { announced_.store(announced, std::memory_order_release); }
  void clear() { set(kNoAccess); }
  // For any thread, once the ticket has passed on that worker.
  bool passed(Ticket ticket) const;

 private:
  static constexpr Ticket kNoAccess{UINT64_MAX};

  std::atomic<Ticket> announced_ = kNoAccess;
};

}  // namespace roced::keys
