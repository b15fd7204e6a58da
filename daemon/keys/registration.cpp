#include "daemon/keys/registration.h"

#include "ipc/access.h"

namespace roced::keys {
namespace {

constexpr uint32_t kRegionRights =
    IBV_ACCESS_LOCAL_WRITE | ipc::kAccessRemote | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED;
// These say how the memory is reached, and give no right.
constexpr uint32_t kIgnoredHints = IBV_ACCESS_HUGETLB | IBV_ACCESS_ON_DEMAND | ipc::kAccessOptionalHints;

// Moves an entry that nothing depends on to `state`. A worker that is changing it is only a few steps from done.
bool seize(Entry& entry, State state) {
  for (;;) {
    const Word word = entry.load();
    if (word.dependents() != 0) return false;
    if (!word.is_changing() && entry.replace(word, word.with(state))) return true;
  }
}

}  // namespace

Refusal check_region(uint32_t access, uint64_t iova, uint64_t length) {
  if ((access & ~(kRegionRights | kIgnoredHints)) != 0) return Refusal::kUnsupportedAccess;
  if ((access & ipc::kAccessRemoteModify) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    return Refusal::kWriteNeedsLocalWrite;  // C10-48
  }
  return length > UINT64_MAX - ipc::base_address(access, iova) ? Refusal::kRangeWraps : Refusal::kNone;
}

Span region_span(uint32_t access, uint64_t iova, const memory::Backing& backing) {
  return {ipc::base_address(access, iova), backing.length(), &backing, 0, (access & kRegionRights) | kLocalUse};
}

Refusal change_region(Entry& entry, PdId pd, const Span& span) {
  if (!seize(entry, State::kFilling)) return Refusal::kInUse;
  entry.pd.store(pd, std::memory_order_release);
  entry.fill(span);
  const Word word = entry.load();
  entry.store(word.next(State::kValid, word.tag()));
  return Refusal::kNone;
}

Refusal close(Table& table, Entry& entry) {
  if (!seize(entry, State::kInvalid)) return Refusal::kInUse;
  entry.release_sources();
  table.unlink(entry);
  return Refusal::kNone;
}

}  // namespace roced::keys
