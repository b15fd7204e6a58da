#include "daemon/keys/binding.h"

#include "daemon/keys/registration.h"
#include "ipc/access.h"

namespace roced::keys {
namespace {

constexpr Outcome kRetry{.retry = true};

Outcome refuse_source(Refusal refusal, const Access& access) { return {.refusal = refusal, .source = access}; }

// The checks that come first for every target.
Refusal check_target(const Entry* entry, const Actor& actor) {
  if (entry == nullptr || entry->load().state() == State::kInvalid) return Refusal::kUnknownKey;
  return entry->pd.load(std::memory_order_acquire) == actor.pd ? Refusal::kNone : Refusal::kWrongPd;  // C10-72
}

// A packet that carries a repeated key cannot be told from a late one, so strict mode does not let a key repeat.
Refusal check_strictly(const Entry& entry, Word word, Key new_key) {
  if (new_key.index() != entry.index) return Refusal::kForeignIndex;
  return new_key.tag() == word.tag() ? Refusal::kRepeatedTag : Refusal::kNone;
}

// What a window or fast region with these flags needs of the region under it (C10-74).
uint32_t rights_needed_for(uint32_t access) {
  return kLocalUse | ((access & ipc::kAccessModify) != 0 ? IBV_ACCESS_LOCAL_WRITE : 0);
}

// Keeps the region as it was when `grant` was given, until the dependent is removed.
Refusal add_dependent(Entry& region, const Grant& grant) {
  for (;;) {
    const Word word = region.load();
    if (word.generation() != grant.generation) return Refusal::kNotValid;
    if (word.dependents() == Word::kMaxDependents) return Refusal::kInUse;
    if (region.replace(word, Word(word.bits() + Word::kOneDependent))) return Refusal::kNone;
  }
}

Refusal check_window(const Table& table, const Entry& window, Word word, const Bind& request) {
  if (!is_window(window.kind)) return Refusal::kWrongKind;
  if (window.kind == Kind::kWindow1) {
    if ((request.access & IBV_ACCESS_ZERO_BASED) != 0) return Refusal::kZeroBased;
  } else {
    if (word.state() != State::kFree) return Refusal::kNotFree;
    if (request.length == 0) return Refusal::kZeroLength;  // o10-37.2.40
  }
  return table.strict() ? check_strictly(window, word, request.new_key) : Refusal::kNone;
}

// Makes a window a dependent of the region that it is to lie in, and works out what the window will map.
Outcome attach_window(Table& table, const Actor& actor, const Bind& request, Entry*& region, Span& span) {
  const uint32_t rights = request.access & (ipc::kAccessRemote | IBV_ACCESS_ZERO_BASED);
  const Access access{request.region, request.address, request.length,
                      rights_needed_for(rights) | IBV_ACCESS_MW_BIND};  // C10-73, C10-75
  region = table.find(request.region.index());
  if (region == nullptr) return refuse_source(Refusal::kUnknownKey, access);
  const Grant grant = table.check(actor, access);
  // A zero-based region is named first, since to its user the range test fails for no visible reason.
  if ((grant || grant.refusal == Refusal::kOutOfRange) && (region->rights.load() & IBV_ACCESS_ZERO_BASED) != 0) {
    return refuse_source(Refusal::kZeroBased, access);
  }
  if (const Refusal refusal = grant ? add_dependent(*region, grant) : grant.refusal; refusal != Refusal::kNone) {
    return refuse_source(refusal, access);
  }
  span = {ipc::base_address(rights, request.address), request.length, grant.backing, grant.offset, rights};
  return {};
}

// Builds the backing of a fast region that the caller has claimed. After a refusal it may depend on some sources.
Outcome draw_segments(Table& table, const Actor& actor, const FastRegister& request, FastStorage& storage) {
  storage.backing.clear();
  for (const ipc::Sge& segment : request.segments) {
    if (segment.length == 0) continue;
    const Access access{Key(segment.key), segment.address, segment.length, rights_needed_for(request.access)};
    Entry* source = table.find(access.key.index());
    const Grant grant = source != nullptr ? table.check(actor, access) : Grant{Refusal::kUnknownKey};
    if (!grant) return refuse_source(grant.refusal, access);
    if (source->kind != Kind::kRegion) return refuse_source(Refusal::kWrongKind, access);
    if (storage.sources.empty() || storage.sources.back() != source) {
      if (const Refusal refusal = add_dependent(*source, grant); refusal != Refusal::kNone)
        return refuse_source(refusal, access);
      storage.sources.push_back(source);
    }
    storage.backing.append_part(*grant.backing, grant.offset, segment.length);
  }
  return {check_region(request.access, request.iova, storage.backing.length())};
}

Refusal check_valid_for_invalidate(const Entry& entry, Word word, const Actor& actor, Origin origin) {
  if (entry.kind == Kind::kWindow2 && entry.qp.load() != actor.qp) return Refusal::kWrongQp;
  // Knowing a key must not let a peer kill a region that it was given no right to.
  if (origin == Origin::kRemote && (entry.rights.load() & ipc::kAccessRemote) == 0) return Refusal::kNoRemoteRights;
  return word.dependents() == 0 ? Refusal::kNone : Refusal::kInUse;
}

// Frees an entry that the caller has taken from `word` to kDraining.
Ticket drain(Table& table, Entry& entry, Word word) {
  entry.release_sources();
  // Only the QP that is invalidating a type 2 window could use it, so no other worker needs waiting for.
  const Ticket ticket = entry.kind == Kind::kWindow2 ? Ticket::kNone : table.quiescence().begin();
  entry.invalidated.store(ticket, std::memory_order_release);
  entry.store(word.with(State::kFree));
  return ticket;
}

}  // namespace

Outcome bind(Table& table, const Actor& actor, const Bind& request) {
  Entry* window = table.find(request.window);
  if (const Refusal refusal = check_target(window, actor); refusal != Refusal::kNone) return {refusal};
  const Word word = window->load();
  if (word.is_changing() || word.state() == State::kInvalid) return kRetry;
  if (const Refusal refusal = check_window(table, *window, word, request); refusal != Refusal::kNone) return {refusal};

  Entry* region = nullptr;
  Span span;
  if (request.length != 0) {
    const Outcome attached = attach_window(table, actor, request, region, span);
    if (attached.refusal != Refusal::kNone) return attached;
  }
  if (!window->replace(word, word.with(State::kFilling))) {
    if (region != nullptr) region->remove_dependent();
    return kRetry;
  }
  const bool any_qp = window->kind == Kind::kWindow1;
  span.qp = any_qp ? QpId::kNone : actor.qp;
  window->release_sources();
  window->region = region;
  window->fill(span);
  const Word bound = word.next(region != nullptr ? State::kValid : State::kFree, request.new_key.tag());
  window->store(bound);
  // Binding a type 1 window revokes its old key, which any worker may be using.
  return {.ticket = any_qp ? table.quiescence().begin() : Ticket::kNone, .made = bound.generation()};
}

Outcome fast_register(Table& table, const Actor& actor, uint32_t worker, const FastRegister& request) {
  Entry* region = table.find(request.region);
  if (const Refusal refusal = check_target(region, actor); refusal != Refusal::kNone) return {refusal};
  if (region->kind != Kind::kFastRegion) return {Refusal::kWrongKind};
  const Word word = region->load();
  if (word.is_changing() || word.state() == State::kInvalid) return kRetry;
  if (word.state() != State::kFree) return {Refusal::kNotFree};
  if (request.new_key.index() != region->index) return {Refusal::kForeignIndex};
  if (table.strict() && request.new_key.tag() == word.tag()) return {Refusal::kRepeatedTag};
  if (request.segments.size() > region->fast->capacity) return {Refusal::kTooManySegments};
  if (!table.quiescence().passed(region->invalidated.load(std::memory_order_acquire), worker) ||
      !region->replace(word, word.with(State::kFilling))) {
    return kRetry;
  }

  const Outcome drawn = draw_segments(table, actor, request, *region->fast);
  if (drawn.refusal != Refusal::kNone) {
    region->release_sources();
    region->store(word);
    return drawn;
  }
  region->fill(region_span(request.access, request.iova, region->fast->backing));
  const Word registered = word.next(State::kValid, request.new_key.tag());
  region->store(registered);
  return {.made = registered.generation()};
}

Outcome invalidate(Table& table, const Actor& actor, Key key, Origin origin) {
  Entry* entry = table.find(key.index());
  if (const Refusal refusal = check_target(entry, actor); refusal != Refusal::kNone) return {refusal};
  if (entry->kind != Kind::kFastRegion && entry->kind != Kind::kWindow2) return {Refusal::kWrongKind};
  for (;;) {
    const Word word = entry->load();
    if (word.state() == State::kInvalid) return {Refusal::kUnknownKey};
    if (word.tag() != key.tag()) return {Refusal::kStaleTag};
    // Already dead, but perhaps so recently that another worker still holds a grant.
    if (word.state() != State::kValid) return {.ticket = table.quiescence().begin()};
    if (const Refusal refusal = check_valid_for_invalidate(*entry, word, actor, origin); refusal != Refusal::kNone) {
      return {refusal};
    }
    if (entry->replace(word, word.with(State::kDraining))) return {.ticket = drain(table, *entry, word)};
  }
}

bool withdraw(Table& table, uint32_t index, Generation made) {
  Entry* entry = table.find(index);
  while (entry != nullptr) {
    const Word word = entry->load();
    if (word.generation() != made || word.state() != State::kValid || word.dependents() != 0) break;
    if (!entry->replace(word, word.with(State::kDraining))) continue;
    drain(table, *entry, word);
    return true;
  }
  return false;
}

}  // namespace roced::keys
