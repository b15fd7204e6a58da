#include "lib/check/buffers.h"

#include <set>

namespace roced::lib::check {
namespace {

Kind kind_of_change(const Request& request) {
  return request.is_destination ? Kind::kDestinationChanged : Kind::kSourceChanged;
}

}  // namespace

void report_freed(Reporter& reporter, Request& request, const Range& bytes, const Stack* freed_by) {
  if (std::exchange(request.free_reported, true)) return;
  reporter.report(request.finding(
      Kind::kUseAfterFree,
      freed_by != nullptr ? "a request reached memory that was freed" : "a request reached memory that was unmapped",
      bytes, {"freed by", freed_by}));
}

bool Buffers::can_reach(const Buffer& buffer, bool writing) {
  return buffer.region->has_pages(buffer.range) && heap_.can_touch(buffer.range, writing, buffer.region->is_pinned());
}

void Buffers::take(Request& request) {
  const auto is_lost = [&](const Buffer& buffer) {
    if (!buffer.region->has_pages(buffer.range)) report_freed(reporter_, request, buffer.range, nullptr);
    return !can_reach(buffer, false);
  };
  BufferList& buffers = request.buffers;
  buffers.erase(std::remove_if(buffers.begin(), buffers.end(), is_lost), buffers.end());
  for (const Buffer& buffer : buffers) {
    compare(buffer.range, true);  // so that only its earlier owners are blamed
    owned_.fill(buffer.range, [](const Range& gap) {
      const SavedBytes expected(gap);
      expected.save(gap, gap.data());
      return Owned{expected};
    });
    owned_.change(buffer.range, [&](const Range& part, Owned& owned) {
      owned.owners.push_back(&request);
      if (settings_.has(kind_of_change(request))) owned.poison.apply(part);
      return true;
    });
  }
}

// The oldest owner of each kind is reported, once for each change.
void Buffers::compare(const Range& range, bool in_call) {
  owned_.for_each(range, [&](const Range& part, const Owned& owned) {
    const Range changed = owned.expected.difference(part);
    if (changed.bytes() == 0) return;
    owned.expected.save(changed, changed.data());
    for (const bool destination : {false, true}) {
      const auto owner = std::ranges::find(owned.owners, destination, &Request::is_destination);
      if (owner == owned.owners.end()) continue;
      Finding finding = (*owner)->finding(kind_of_change(**owner),
                                          destination ? "a buffer was written to while the device owned it"
                                                      : "a send buffer changed before its completion was polled",
                                          changed);
      finding.in_later_call = in_call;
      reporter_.report(finding);
    }
  });
}

Buffers::Arrivals Buffers::take_held_back(const Range& range) {
  Arrivals arrivals;
  held_back_.change(range, [&](const Range& part, SavedBytes& bytes) {
    arrivals.emplace_back(part, std::move(bytes));
    return false;
  });
  return arrivals;
}

void Buffers::land(const Arrivals& arrivals, bool by_program) {
  for (const auto& [part, bytes] : arrivals) {
    bytes.restore(part, part.data());
    after_device_write(part);
    if (by_program) mark_landed(part);
  }
}

void Buffers::release(Request& request, const Buffer& buffer) {
  owned_.change(buffer.range, [&](const Range& part, Owned& owned) {
    if (const auto owner = std::ranges::find(owned.owners, &request); owner != owned.owners.end())
      owned.owners.erase(owner);
    if (!owned.owners.empty()) return true;
    if (buffer.region->has_pages(part)) owned.poison.lift(part);
    held_back_.erase(part);
    return false;
  });
}

void Buffers::give_back(Request& request, End end) {
  if (end == End::kPolled && request.freed_by != nullptr)
    report_freed(reporter_, request, request.freed, request.freed_by);
  for (const Buffer& buffer : request.buffers) {
    const bool lands = request.is_destination && held_back_.overlaps(buffer.range);
    Arrivals arrivals;
    if ((end == End::kPolled || lands) && can_reach(buffer, lands)) {
      if (end == End::kPolled) compare(buffer.range, true);
      if (lands) arrivals = take_held_back(buffer.range);
    } else if (end == End::kPolled && !buffer.region->has_pages(buffer.range)) {
      report_freed(reporter_, request, buffer.range, nullptr);
    }
    release(request, buffer);
    land(arrivals, end == End::kPolled);
  }
  request.buffers.clear();
}

void Buffers::end_region(const Region& region) {
  if (region.memory == nullptr) return;
  std::set<Request*> users;
  for_each_owner(region.range(), [&](const Range& /*part*/, Request& owner) {
    if (std::ranges::count(owner.buffers, &region, &Buffer::region) != 0) users.insert(&owner);
  });
  for (Request* user : users) give_back(*user, End::kAbandoned);
}

Request* Buffers::free(const Range& range, const Stack* stack) {
  std::set<Request*> owners;
  for_each_owner(range, [&](const Range& part, Request& owner) {
    if (!owners.insert(&owner).second) return;
    owner.freed = part;
    owner.freed_by = stack;
  });
  for (Request* owner : owners) give_back(*owner, End::kAbandoned);
  return owners.empty() ? nullptr : *std::ranges::min_element(owners, {}, &Request::id);
}

void Buffers::abandon() {
  held_back_ = {};
  owned_.change({0, UINTPTR_MAX}, [](const Range& part, const Owned& owned) {
    owned.poison.lift(part);
    return false;
  });
}

bool Buffers::hold_back(const Range& range, const uint8_t* data) {
  size_t waiting = 0;
  owned_.for_each(range, [&](const Range& part, const Owned& owned) {
    const auto is_destination = [](const Request* owner) { return owner->is_destination; };
    const auto cannot_wait = [](const Request* owner) { return owner->is_destination && !owner->lands_at_poll; };
    if (std::ranges::any_of(owned.owners, is_destination) && std::ranges::none_of(owned.owners, cannot_wait))
      waiting += part.bytes();
  });
  if (waiting != range.bytes()) return false;
  const SavedBytes bytes(range);
  bytes.save(range, data);
  held_back_.assign(range, bytes);
  return true;
}

void Buffers::add_held_back(const Range& range, uint8_t* data) {
  held_back_.for_each(range, [&](const Range& part, const SavedBytes& bytes) {
    bytes.restore(part, data + (part.start - range.start));
  });
}

void Buffers::before_device_write(const Range& range) {
  compare(range, false);
  land(take_held_back(range), false);
}

void Buffers::after_device_write(const Range& range) {
  mark_initialised(range.data(), range.bytes());
  owned_.for_each(range, [](const Range& part, const Owned& owned) {
    owned.expected.save(part, part.data());
    owned.poison.note_written(part);
  });
}

}  // namespace roced::lib::check
