// One process's checker. It sees each post and poll through the objects' watchers, and each byte that the device moves
// through the copy engine, which serves all memory in this mode.
#pragma once

#include <set>
#include <unordered_map>

#include "lib/check/buffers.h"
#include "lib/check/heap.h"
#include "lib/check/held_posts.h"

namespace roced::lib::check {

class CheckedCq;

// It is never destroyed, since other threads may use verbs while the program exits. A forked child gets its own.
struct Checker {
  // Null if the program is not being checked. Throws ipc::Error.
  static Checker* start();

  explicit Checker(ipc::check::Settings its_settings) : settings(std::move(its_settings)) {}

  // Each queue gets its own, by the order in which they are made.
  Delays new_delays();
  // For when a hook has missed a call. Any block may then be in use again, or protected. It needs a Guard.
  void forget_heap();

  const ipc::check::Settings settings;
  bool sees_protection = false;
  std::atomic<uint32_t> events = 0;  // asynchronous ones that the program has been given

  // The rest needs a Guard.
  Reporter reporter{settings};
  Keys keys{settings, reporter};
  Heap heap;
  Buffers buffers{settings, reporter, heap};
  HeldPosts held_posts;
  std::unordered_map<uint64_t, Request> requests;  // by id
  uint64_t last_id = 0;
  std::set<CheckedCq*> cqs;

  // The lock. It is no pthread mutex, or TSan would take it for an order between the program's threads.
  std::atomic<pthread_t> holder{};
  std::atomic<bool> forking = false;  // and the lock is held for that
  std::atomic<bool> missed_heap_change = false;

 private:
  std::atomic<uint32_t> queues_ = 0;
};

// Comes after the locks of queues, and before those of the allocator.
class Guard {
 public:
  // A fork goes on to take other locks, under which a thread may be allocating. So a hook does not wait for one, and
  // must ask whether it has the lock.
  enum class Taker { kVerb, kHook };

  explicit Guard(Checker& checker, Taker taker = Taker::kVerb) : checker_(checker) {
    for (pthread_t none{}; !checker_.holder.compare_exchange_strong(none, pthread_self()); none = {}) {
      if (taker == Taker::kHook && checker_.forking) {
        checker_.missed_heap_change = true;
        return;
      }
      sched_yield();
    }
    held_ = true;
    begin_own_work();
    if (checker_.missed_heap_change) [[unlikely]]
      checker_.forget_heap();
  }
  explicit operator bool() const { return held_; }
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;
  ~Guard() {
    if (!held_) return;
    end_own_work();
    checker_.holder.store({}, std::memory_order_release);
    errno = errno_;
  }

 private:
  const int errno_ = errno;
  Checker& checker_;
  bool held_ = false;
};

}  // namespace roced::lib::check
