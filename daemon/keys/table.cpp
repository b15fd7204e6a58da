#include "daemon/keys/table.h"

#include <sys/mman.h>

namespace roced::keys {

Table::Table(uint32_t workers, const Secret& secret, bool strict)
    : directory_(ipc::Mapping::anonymous(kSlots * sizeof(uint32_t))),
      entries_(ipc::Mapping::anonymous((size_t{kShards} * kEntriesPerShard + 1) * sizeof(Entry))),
      strict_(strict),
      quiescence_(workers),
      source_(secret) {
  // Each live key touches a different page of the directory, which would otherwise cost a TLB miss.
  madvise(directory_.data(), directory_.size(), MADV_HUGEPAGE);
}

std::optional<Snapshot> Table::snapshot(uint32_t index) const {
  const Entry* entry = find(index);
  if (entry == nullptr) return std::nullopt;
  const Word word = entry->load();
  if (word.state() == State::kInvalid) return std::nullopt;
  return Snapshot{Key(index, word.tag()), entry->kind, word.state() == State::kValid, word.pins(),
                  Span{entry->base, entry->length, entry->backing, entry->offset, entry->rights, entry->qp}};
}

// Returns 0 if the shard is full.
uint32_t Table::take_entry(uint32_t shard) {
  auto& [used, recycled] = shards_[shard];
  if (recycled.empty()) return used < kEntriesPerShard ? shard * kEntriesPerShard + ++used : 0;
  const uint32_t number = recycled.back();
  recycled.pop_back();
  return number;
}

Entry* Table::add(Kind kind, PdId pd, FastStorage* fast) {
  while (size_ < kMaxKeys) {
    const Key key = source_.next();
    std::atomic<uint32_t>& slot = slot_for(key.index());
    if (key.index() == 0 || slot.load(std::memory_order_relaxed) != 0) continue;
    const uint32_t number = take_entry(key.index() % kShards);
    if (number == 0) continue;

    Entry& entry = entries()[number];
    entry.index = key.index();
    entry.kind = kind;
    entry.fast = fast;
    entry.pd.store(pd, std::memory_order_relaxed);
    entry.fill({});
    entry.store(entry.load().next(State::kFree, key.tag()));
    slot.store(number, std::memory_order_release);
    size_++;
    return &entry;
  }
  return nullptr;
}

void Table::recycle(Entry& entry) {
  shards_[entry.index % kShards].recycled.push_back(&entry - entries());
  size_--;
}

}  // namespace roced::keys
