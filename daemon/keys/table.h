#pragma once

#include <array>
#include <optional>
#include <vector>

#include "daemon/keys/entry.h"
#include "daemon/keys/key_source.h"
#include "daemon/keys/refusal.h"
#include "ipc/mapping.h"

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
  uint32_t pins;
  Span span;  // the last mapping, if it is no longer valid
};

// The keys of every region and window.
//
// Keys are random, so a sparse directory, addressed by the low bits of the index, leads to densely packed entries.
// Both are cut into shards by the lowest bits. Only the control thread adds and removes entries; any thread may
// look one up, and the rules in binding.h change one with no lock.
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
    if (entry.load().generation() != word.generation()) [[unlikely]]
      return {Refusal::kNotValid};
    return grant;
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
  // Makes a kInvalid entry unreachable. Recycle it after a ticket taken later has passed.
  void unlink(const Entry& entry) { slot_for(entry.index).store(0, std::memory_order_release); }
  void recycle(Entry& entry);

 private:
  static constexpr uint32_t kShards = 16, kEntriesPerShard = 1U << 17;
  // Twice the entries, so that at least half of all new keys find their slot empty.
  static constexpr uint32_t kSlots = 2 * kShards * kEntriesPerShard;

  struct Shard {
    uint32_t used = 0;
    std::vector<uint32_t> recycled;
  };

  static Refusal why_dead(const Entry& entry, Word word, Key key) {
    if (entry.index != key.index() || word.state() == State::kInvalid) return Refusal::kUnknownKey;
    return word.state() == State::kValid ? Refusal::kStaleTag : Refusal::kNotValid;
  }

  std::atomic<uint32_t>& slot_for(uint32_t index) const {
    return reinterpret_cast<std::atomic<uint32_t>*>(directory_.data())[index % kSlots];
  }
  // An empty slot leads to entry 0, which is never used, so a lookup needs no test for it.
  Entry& entry_for(uint32_t index) const { return entries()[slot_for(index).load(std::memory_order_acquire)]; }
  Entry* entries() const { return reinterpret_cast<Entry*>(entries_.data()); }
  uint32_t take_entry(uint32_t shard);

  ipc::Mapping directory_, entries_;
  bool strict_;
  Quiescence quiescence_;
  KeySource source_;
  uint32_t size_ = 0;
  std::array<Shard, kShards> shards_;
};

}  // namespace roced::keys
