// One slot of the key table.
#pragma once

#include <atomic>
#include <utility>
#include <vector>

#include "daemon/keys/key.h"
#include "daemon/keys/quiescence.h"
#include "daemon/memory/backing.h"
#include "ipc/support/assert.h"

namespace roced::keys {

// A thread that moves an entry to kFilling or kDraining owns it for the few steps until it moves it on.
// To every other thread those two look like kFree.
enum class State : uint8_t { kInvalid, kFree, kValid, kFilling, kDraining };

// Everything that decides whether an entry may be used or changed, in one word, so that one CAS settles any race.
// From the low end: tag (8 bits), state (3), dependents (21), count of mappings so far (32).
// A dependent is a window bound to this region, or a fast region drawn from it.
class Word {
 public:
  static constexpr uint32_t kMaxDependents = (1U << 21) - 1;
  static constexpr uint64_t kOneDependent = 1U << 11;

  constexpr explicit Word(uint64_t bits) : bits_(bits) {}

  constexpr uint64_t bits() const { return bits_; }
  constexpr uint8_t tag() const { return bits_ & 0xFF; }
  constexpr State state() const { return static_cast<State>(bits_ >> 8 & 7); }
  constexpr uint32_t dependents() const { return bits_ / kOneDependent & kMaxDependents; }
  constexpr Generation generation() const { return Generation{bits_ & ~(kMaxDependents * kOneDependent)}; }
  constexpr bool is_changing() const { return state() == State::kFilling || state() == State::kDraining; }
  constexpr bool is_valid_with(uint8_t tag) const { return (bits_ & 0x7FF) == low_bits(State::kValid, tag); }

  constexpr Word with(State state) const { return Word((bits_ & ~0x7FFULL) | low_bits(state, tag())); }
  // The word of the next mapping, with no dependents.
  constexpr Word next(State state, uint8_t tag) const { return Word(((bits_ >> 32) + 1) << 32 | low_bits(state, tag)); }

 private:
  static constexpr uint64_t low_bits(State state, uint8_t tag) { return static_cast<uint64_t>(state) << 8 | tag; }

  uint64_t bits_;
};

// What a valid key maps.
struct Span {
  uint64_t base = 0, length = 0;  // the addresses that work requests and packets use
  const memory::Backing* backing = nullptr;
  uint64_t offset = 0;  // of `base` in the backing
  uint32_t rights = 0;
  QpId qp = QpId::kNone;  // the only QP that may use it, if any
};

struct Entry;

// Room for a fast region's scatter list, set aside when it is allocated so that workers allocate nothing.
struct FastStorage {
  explicit FastStorage(uint32_t max_segments) : capacity(max_segments) {
    backing.reserve(capacity);
    sources.reserve(capacity);
  }

  uint32_t capacity;
  memory::Backing backing;
  std::vector<Entry*> sources;
};

// All zero bytes is an unused entry. Readers load the word, then the fields, then the word again.
struct alignas(ipc::kIsolated) Entry {
  // The first cache line is all that a lookup reads.
  std::atomic<uint64_t> word;
  std::atomic<uint64_t> base, length;
  std::atomic<const memory::Backing*> backing;
  std::atomic<uint64_t> offset;
  std::atomic<PdId> pd;
  std::atomic<QpId> qp;
  std::atomic<uint32_t> rights;
  uint32_t index;  // fixed while the directory leads here, like `kind` and `fast`

  Kind kind;
  FastStorage* fast;
  Entry* region;                    // the one that a window is bound to
  std::atomic<Ticket> invalidated;  // until this passes, a worker may still be reading `fast`

  Word load() const { return Word(word.load(std::memory_order_acquire)); }
  void store(Word value) { word.store(value.bits(), std::memory_order_release); }
  bool replace(Word expected, Word desired) {
    uint64_t bits = expected.bits();
    return word.compare_exchange_strong(bits, desired.bits(), std::memory_order_acq_rel);
  }

  void fill(const Span& span) {
    base.store(span.base, std::memory_order_release);
    length.store(span.length, std::memory_order_release);
    backing.store(span.backing, std::memory_order_release);
    offset.store(span.offset, std::memory_order_release);
    qp.store(span.qp, std::memory_order_release);
    rights.store(span.rights, std::memory_order_release);
  }

  void remove_dependent() {
    ROCED_ASSERT(load().dependents() != 0);
    word.fetch_sub(Word::kOneDependent, std::memory_order_acq_rel);
  }
  // Ends this entry's dependence on its regions.
  void release_sources() {
    if (region != nullptr) std::exchange(region, nullptr)->remove_dependent();
    if (fast == nullptr) return;
    for (Entry* source : fast->sources) source->remove_dependent();
    fast->sources.clear();
  }
};

}  // namespace roced::keys
