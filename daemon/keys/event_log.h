#pragma once

#include <array>
#include <functional>
#include <memory>

#include "daemon/keys/journal.h"
#include "daemon/keys/table.h"

namespace roced::keys {

using RefusalCounts = std::array<uint64_t, static_cast<size_t>(Refusal::kCount)>;

// Hears of every event, on the recording thread.
class EventObserver {
 public:
  virtual ~EventObserver() = default;
  virtual void see(const Event& event) = 0;
};

// Where one thread notes what it did to keys and what it refused.
class EventLog {
 public:
  // The listener hears of every refusal, on the recording thread.
  EventLog(const Table& table, std::function<void(const Event&)> listener)
      : table_(table), listener_(std::move(listener)) {}

  void done(const Event& event) {
    journal_.record(event);
    if (observer) [[unlikely]]
      observer->see(event);
  }

  // Adds what the entry looks like now, which is the evidence for the refusal.
  [[gnu::noinline]] void refused(Event event) {
    if (const std::optional<Snapshot> entry = table_.snapshot(event.key.index())) {
      event.window = is_window(entry->kind);
      event.entry_key = entry->key;
      event.entry_rights = entry->span.rights;
      event.entry_base = entry->span.base;
      event.entry_length = entry->span.length;
    }
    done(event);
    counts_[static_cast<size_t>(event.refusal)]++;
    listener_(event);
  }

  const Journal& journal() const { return journal_; }
  const RefusalCounts& counts() const { return counts_; }

  std::shared_ptr<EventObserver> observer;

 private:
  const Table& table_;
  std::function<void(const Event&)> listener_;
  Journal journal_;
  RefusalCounts counts_{};
};

}  // namespace roced::keys
