#pragma once

#include <array>
#include <deque>
#include <optional>

#include "daemon/keys/entry.h"
#include "daemon/keys/key_source.h"
#include "daemon/keys/refusal.h"
#include "daemon/state/image.h"
#include "ipc/support/mapping.h"

namespace roced::keys {

struct Access {
  Key key;
  uint64_t address, length;
  uint32_t rights;  // all are needed; a use as an lkey includes kLocalUse
  Generation generation = Generation::kAny;
};

// Leave to move bytes. It lapses when the worker next announces quiescence.
struct Grant {
  Refusal refusal;
  Generation generation = Generation::kNever;
  const memory::Backing* backing = nullptr;
  uint64_t offset = 0;  // of the address asked for

  explicit operator bool() const { return refusal == Refusal::kNone; }
};

// An entry as it was at one moment, for people.
struct Snapshot {
  Key key;
  Kind kind;
  bool valid;
  uint32_t dependents;
  Span span;  // the last mapping, if it is no longer valid
};

// The keys of every region and window.
//
// A directory, addressed by the low bits of the index, leads to densely packed entries. It is cut into shards, each
// of which doubles on its own when it is half full, so that a few keys fit in the first-level cache and no growth
// step is long. There are no collisions, because a new key whose slot is taken is passed over.
//
// Only the control thread adds and removes entries; any thread may look one up, and the rules in binding.h change
// one with no lock.
class Table {
 public:
  static constexpr uint32_t kMaxKeys = 2'000'000;

  Table(uint32_t workers, const Secret& secret, bool strict);

  // Decides every access. Wait-free: an entry that changes meanwhile was revoked meanwhile, so there is no retry.
  [[gnu::always_inline]] Grant check(const Actor& actor, const Access& access) const {
    constexpr auto kAcquire = std::memory_order_acquire;
    const Entry& entry = entry_for(access.key.index());
    const Word word = entry.load();
    if (entry.index != access.key.index() || !word.is_valid_with(access.key.tag())) [[unlikely]] {
      return {why_dead(entry, word, access.key)};
    }
    if (access.generation != Generation::kAny && access.generation != word.generation()) [[unlikely]] {
      return {Refusal::kSuperseded};
    }
    if (entry.pd.load(kAcquire) != actor.pd) [[unlikely]]
      return {Refusal::kWrongPd};
    if (const QpId qp = entry.qp.load(kAcquire); qp != QpId::kNone && qp != actor.qp) [[unlikely]] {
      return {Refusal::kWrongQp};
    }
    if (const uint32_t missing = access.rights & ~entry.rights.load(kAcquire); missing != 0) [[unlikely]] {
      return {(missing & kLocalUse) != 0 ? Refusal::kWindowAsLocalKey : Refusal::kMissingRight};
    }
    // No span wraps, so an address below the base gives an offset beyond the length.
    const uint64_t offset = access.address - entry.base.load(kAcquire), length = entry.length.load(kAcquire);
    if (offset > length || access.length > length - offset) [[unlikely]]
      return {Refusal::kOutOfRange};

    const Grant grant{Refusal::kNone, word.generation(), entry.backing.load(kAcquire),
                      entry.offset.load(kAcquire) + offset};
    if (const Word again = entry.load(); again.bits() != word.bits() && again.generation() != word.generation())
        [[unlikely]]
      return {Refusal::kNotValid};
    return grant;
  }

  // What `check` will need to find, if the key is to map then what it maps now.
  [[gnu::always_inline]] Generation generation_of(Key key) const {
    const Entry& entry = entry_for(key.index());
    const Word word = entry.load();
    return entry.index == key.index() && word.is_valid_with(key.tag()) ? word.generation() : Generation::kNever;
  }

  // For an online worker or the control thread. The entry may have become kInvalid.
  Entry* find(uint32_t index) const {
    Entry& entry = entry_for(index);
    return index != 0 && entry.index == index ? &entry : nullptr;
  }
  std::optional<Snapshot> snapshot(uint32_t index) const;

  Quiescence& quiescence() { return quiescence_; }
  bool strict() const { return strict_; }
  uint32_t size() const { return size_; }

  // The rest is for the control thread.

  // A Free entry under a key that has not been issued before, or null if the table is full.
  Entry* add(Kind kind, PdId pd, FastStorage* fast = nullptr);
  // Makes a kInvalid entry unreachable. Recycle it with a ticket taken later: it is not used again until that passes.
  void unlink(const Entry& entry);
  void recycle(Entry& entry, Ticket ticket = Ticket::kNone);

  // What keeps the next daemon's keys from repeating or colliding. It is loaded into an empty table, and then each key
  // is added again, as a Free entry.
  void carry(state::Image& image);
  Entry& add_again(Key key, Kind kind, PdId pd, FastStorage* fast);

 private:
  static constexpr uint32_t kShards = 16, kFewestSlots = 64, kMostSlots = (1U << 24) / kShards;
  static constexpr uint32_t kEntries = kMaxKeys + 65536;  // some may be waiting for their tickets
  // A shard with n slots keeps them at [n, 2n) of its stretch, so readers of the outgrown ones are not disturbed.
  // The odd extra keeps the shards out of each other's cache sets.
  static constexpr size_t kShardStride = 2 * kMostSlots + 272;

  static Refusal why_dead(const Entry& entry, Word word, Key key) {
    if (entry.index != key.index() || word.state() == State::kInvalid) return Refusal::kUnknownKey;
    return word.state() == State::kValid ? Refusal::kStaleTag : Refusal::kNotValid;
  }

  [[gnu::always_inline]] std::atomic<uint32_t>& slot_for(uint32_t index, uint32_t slots) const {
    auto* directory = reinterpret_cast<std::atomic<uint32_t>*>(directory_.data());
    return directory[index % kShards * kShardStride + slots + (index / kShards & (slots - 1))];
  }
  [[gnu::always_inline]] std::atomic<uint32_t>& slot_for(uint32_t index) const {
    return slot_for(index, slots_[index % kShards].load(std::memory_order_acquire));
  }
  // An empty slot leads to entry 0, which is never used, so a lookup needs no test for it.
  [[gnu::always_inline]] Entry& entry_for(uint32_t index) const {
    return entries()[slot_for(index).load(std::memory_order_acquire)];
  }
  Entry* entries() const { return reinterpret_cast<Entry*>(entries_.data()); }
  void grow(uint32_t shard);
  Entry& link(uint32_t number, Key key, Kind kind, PdId pd, FastStorage* fast);

  ipc::Mapping directory_, entries_;
  std::array<std::atomic<uint32_t>, kShards> slots_;
  bool strict_;
  Quiescence quiescence_;
  alignas(ipc::kIsolated) KeySource source_;  // from here on, the control thread's alone
  uint32_t size_ = 0;
  std::array<uint32_t, kShards> linked_{};
  uint32_t entries_used_ = 0;
  std::deque<std::pair<uint32_t, Ticket>> recycled_;  // the oldest first
};

}  // namespace roced::keys
