#include "daemon/keys/table.h"

#include "ipc/support/assert.h"

namespace roced::keys {

Table::Table(uint32_t workers, const Secret& secret, bool strict)
    : directory_(ipc::Mapping::anonymous(kShards * kShardStride * sizeof(uint32_t))),
      entries_(ipc::Mapping::anonymous((size_t{kEntries} + 1) * sizeof(Entry))),
      strict_(strict),
      quiescence_(workers),
      source_(secret) {
  for (std::atomic<uint32_t>& slots : slots_) slots = kFewestSlots;
}

std::optional<Snapshot> Table::snapshot(uint32_t index) const {
  const Entry* entry = find(index);
  if (entry == nullptr) return std::nullopt;
  const Word word = entry->load();
  if (word.state() == State::kInvalid) return std::nullopt;
  return Snapshot{Key(index, word.tag()), entry->kind, word.state() == State::kValid, word.dependents(),
                  Span{entry->base, entry->length, entry->backing, entry->offset, entry->rights, entry->qp}};
}

// Indexes that differ in their low bits still do with one bit more, so this cannot collide.
void Table::grow(uint32_t shard) {
  const uint32_t slots = slots_[shard].load(std::memory_order_relaxed);
  for (uint32_t slot = 0; slot < slots; slot++) {
    const uint32_t number = slot_for(slot * kShards + shard).load(std::memory_order_relaxed);
    if (number != 0) slot_for(entries()[number].index, 2 * slots).store(number, std::memory_order_relaxed);
  }
  slots_[shard].store(2 * slots, std::memory_order_release);
}

// At least half of all candidates are taken, so the source cannot come round within 2^30 keys.
Entry* Table::add(Kind kind, PdId pd, FastStorage* fast) {
  const bool reusing = !recycled_.empty() && quiescence_.passed(recycled_.front().second);
  if (size_ == kMaxKeys || (!reusing && entries_used_ == kEntries)) return nullptr;
  Key key;
  while (key.index() == 0 || slot_for(key.index()).load(std::memory_order_relaxed) != 0) key = source_.next();

  const uint32_t number = reusing ? recycled_.front().first : ++entries_used_;
  if (reusing) recycled_.pop_front();
  return &link(number, key, kind, pd, fast);
}

void Table::carry(state::Image& image) {
  ROCED_ASSERT(!image.is_loading() || entries_used_ == 0);
  image.carry(source_);
  for (std::atomic<uint32_t>& slots : slots_) slots = image.pass(slots.load());
}

Entry& Table::add_again(Key key, Kind kind, PdId pd, FastStorage* fast) {
  ROCED_ASSERT(slot_for(key.index()) == 0);
  return link(++entries_used_, key, kind, pd, fast);
}

Entry& Table::link(uint32_t number, Key key, Kind kind, PdId pd, FastStorage* fast) {
  size_++;
  Entry& entry = entries()[number];
  entry.index = key.index();
  entry.kind = kind;
  entry.fast = fast;
  entry.pd.store(pd, std::memory_order_relaxed);
  entry.fill({});
  entry.store(entry.load().next(State::kFree, key.tag()));
  slot_for(key.index()).store(number, std::memory_order_release);

  const uint32_t shard = key.index() % kShards, slots = slots_[shard].load(std::memory_order_relaxed);
  if (++linked_[shard] * 2 > slots && slots < kMostSlots) grow(shard);
  return entry;
}

void Table::unlink(const Entry& entry) {
  ROCED_ASSERT(find(entry.index) == &entry);
  slot_for(entry.index).store(0, std::memory_order_release);
  linked_[entry.index % kShards]--;
}

void Table::recycle(Entry& entry, Ticket ticket) {
  ROCED_ASSERT(entry.load().state() == State::kInvalid && entry.load().dependents() == 0);
  recycled_.emplace_back(&entry - entries(), ticket);
  size_--;
}

}  // namespace roced::keys
