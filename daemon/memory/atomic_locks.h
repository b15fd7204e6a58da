#pragma once

#include <semaphore.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <utility>

namespace roced::memory {

// The copied path has no atomic instruction to offer, so there workers take turns. Each process has a set of these for
// its private memory, and the daemon has one for memory that processes share.
//
// Atomics on mapped memory need no lock, unless some word may also be reached by copying.
class AtomicLocks {
 public:
  // Unlike a mutex, it may be unlocked by another thread than locked it, as happens after a transfer that was stuck.
  class Lock {
   public:
    Lock() { sem_init(&free_, 0, 1); }
    void lock() {
      while (sem_wait(&free_) != 0) continue;
    }
    void unlock() { sem_post(&free_); }

   private:
    sem_t free_{};
  };

  // While one exists, atomics on mapped memory take the locks too. Let a ticket pass before relying on that.
  class Alias {
   public:
    explicit Alias(AtomicLocks& locks) : locks_(locks) { locks_.aliases_++; }
    Alias(const Alias&) = delete;
    Alias& operator=(const Alias&) = delete;
    ~Alias() { locks_.aliases_--; }

   private:
    AtomicLocks& locks_;
  };

  static AtomicLocks& of_shared_memory() {
    static AtomicLocks locks;
    return locks;
  }

  // Chosen by the offset in the page, which is the same in every mapping of a word.
  Lock& lock_for(uint64_t address) { return locks_[address / 8 % locks_.size()]; }
  bool has_aliases() const { return aliases_.load(std::memory_order_acquire) != 0; }

 private:
  std::atomic<uint32_t> aliases_ = 0;
  alignas(64) std::array<Lock, 32> locks_;
};

}  // namespace roced::memory
