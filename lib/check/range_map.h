#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

namespace roced::lib::check {

// Of addresses.
struct Range {
  size_t bytes() const { return end - start; }
  uint8_t* data() const { return reinterpret_cast<uint8_t*>(start); }
  Range within(const Range& other) const { return {std::max(start, other.start), std::min(end, other.end)}; }

  uintptr_t start = 0, end = 0;
};

// Values for ranges that do not overlap. When a range is cut, both parts get a copy of its value.
template <class Value>
class RangeMap {
 public:
  bool empty() const { return parts_.empty(); }

  // Calls visit(the part inside `range`, its value), in rising order.
  template <class Visit>
  void for_each(const Range& range, Visit visit) {
    for (auto part = first_after(range.start); part != parts_.end() && part->second.start < range.end; ++part)
      visit(range.within({part->second.start, part->first}), part->second.value);
  }
  bool overlaps(const Range& range) {
    const auto part = first_after(range.start);
    return part != parts_.end() && part->second.start < range.end;
  }

  // The same, but a change reaches nothing outside `range`. A part for which `visit` returns false is removed.
  template <class Visit>
  void change(const Range& range, Visit visit) {
    cut(range.start);
    cut(range.end);
    for (auto part = first_after(range.start); part != parts_.end() && part->first <= range.end;)
      part = visit(Range{part->second.start, part->first}, part->second.value) ? std::next(part) : parts_.erase(part);
  }
  void erase(const Range& range) {
    change(range, [](const Range&, const Value&) { return false; });
  }

  // Gives each gap in `range` the value make(gap).
  template <class Make>
  void fill(const Range& range, Make make) {
    for (uintptr_t at = range.start; at < range.end;) {
      const auto next = first_after(at);
      const uintptr_t end = next != parts_.end() ? std::min(next->second.start, range.end) : range.end;
      if (at < end) parts_.emplace_hint(next, end, Part{at, make(Range{at, end})});
      at = next != parts_.end() ? next->first : range.end;
    }
  }
  void assign(const Range& range, const Value& value) {
    erase(range);
    fill(range, [&](const Range&) { return value; });
  }

 private:
  struct Part {
    uintptr_t start;
    Value value;
  };

  auto first_after(uintptr_t address) { return parts_.upper_bound(address); }
  void cut(uintptr_t address) {
    const auto part = first_after(address);
    if (part == parts_.end() || part->second.start >= address) return;
    parts_.emplace_hint(part, address, part->second);
    part->second.start = address;
  }

  std::map<uintptr_t, Part> parts_;  // by their ends
};

}  // namespace roced::lib::check
