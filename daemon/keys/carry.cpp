#include "daemon/keys/carry.h"

namespace roced::keys {
namespace {

// Returns whether it is valid.
bool carry_word_and_span(state::Image& image, Entry& entry) {
  const Word own = entry.load();
  const Word word(image.pass(static_cast<uint64_t>(own.generation())));
  Span span{entry.base, entry.length, nullptr, entry.offset, entry.rights, entry.qp};
  if (image.pass(span.length != 0 || span.rights != 0))
    image.carry(span.base, span.length, span.offset, span.rights, span.qp);
  if (image.is_loading()) {
    entry.fill(span);
    entry.store(Word(word.bits() + own.dependents() * Word::kOneDependent));
  }
  return word.state() == State::kValid;
}

Entry& load_source(state::Image& image, const Table& table) {
  Entry* source = table.find(image.get<uint32_t>());
  ipc::require(source != nullptr, EPROTO, "a key depends on one that was not carried");
  source->word += Word::kOneDependent;
  return *source;
}

void save_list(state::Image& image, const FastStorage& fast) {
  image.put(fast.sources.size());
  for (const Entry* source : fast.sources) image.put(source->index);
  image.put(fast.backing.segments().size());
  uint32_t source = 0;  // they are in the order of the segments
  for (const memory::Backing::Segment& segment : fast.backing.segments()) {
    while (fast.sources.at(source)->backing != segment.whole) source++;
    image.put(source, segment.position, segment.end - segment.start);
  }
}

void load_list(state::Image& image, const Table& table, FastStorage& fast) {
  for (auto left = image.get<size_t>(); left != 0; left--) fast.sources.push_back(&load_source(image, table));
  for (auto left = image.get<size_t>(); left != 0; left--) {
    const auto [source, offset, length] = image.get<std::tuple<uint32_t, uint64_t, uint64_t>>();
    fast.backing.append_part(*fast.sources.at(source)->backing.load(), offset, length);
  }
}

}  // namespace

void carry_region(state::Image& image, Entry& region, const memory::Backing& backing) {
  carry_word_and_span(image, region);
  if (image.is_loading()) region.backing = &backing;
}

[[gnu::flatten]] void carry_window_or_fast_region(state::Image& image, const Table& table, Entry& entry) {
  if (entry.fast != nullptr) entry.invalidated = image.pass(entry.invalidated.load());
  if (!carry_word_and_span(image, entry)) return;
  if (!image.is_loading())
    return entry.fast != nullptr ? save_list(image, *entry.fast) : image.put(entry.region->index);
  if (entry.fast != nullptr) {
    load_list(image, table, *entry.fast);
  } else {
    entry.region = &load_source(image, table);
  }
  const Entry& holder = entry.fast != nullptr ? entry : *entry.region;
  entry.backing = holder.fast != nullptr ? &holder.fast->backing : holder.backing.load();
}

}  // namespace roced::keys
