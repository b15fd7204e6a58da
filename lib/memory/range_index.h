#pragma once

#include <array>
#include <bit>
#include <boost/intrusive/set.hpp>
#include <cstdint>

namespace roced::lib {

// Whole pages. It must not change while it is in an index.
struct PageRange : boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>> {
  size_t bytes() const { return end - start; }

  uintptr_t start = 0, end = 0;
};

// Finds the ranges that overlap another, without allocating. Ranges of like size share a tree, so a search need look
// back only by that size.
template <class Item>
class RangeIndex {
 public:
  size_t size() const { return size_; }

  void add(Item& item) {
    trees_[class_of(item)].insert(item);
    used_ |= 1ULL << class_of(item);
    size_++;
  }
  void remove(Item& item) {
    Tree& tree = trees_[class_of(item)];
    tree.erase(tree.iterator_to(item));
    if (tree.empty()) used_ &= ~(1ULL << class_of(item));
    size_--;
  }

  // The first item in [start, end) for which test(item) holds, or null. `test` may remove the item that it is given.
  template <class Test>
  Item* find(uintptr_t start, uintptr_t end, Test test) {
    for (uint64_t classes = used_; classes != 0; classes &= classes - 1) {
      const int size_class = std::countr_zero(classes);
      Tree& tree = trees_[size_class];
      const uintptr_t longest = 1ULL << size_class;
      auto next = start < longest ? tree.begin() : tree.upper_bound(start - longest);
      while (next != tree.end() && next->start < end) {
        if (auto& item = static_cast<Item&>(*next++); item.end > start && test(item)) return &item;
      }
    }
    return nullptr;
  }
  template <class Visit>
  void for_each(uintptr_t start, uintptr_t end, Visit visit) {
    find(start, end, [&](Item& item) { return visit(item), false; });
  }
  bool overlaps(uintptr_t start, uintptr_t end) {
    return find(start, end, [](Item& /*item*/) { return true; }) != nullptr;
  }

 private:
  struct StartOf {
    using type = uintptr_t;
    uintptr_t operator()(const PageRange& range) const { return range.start; }
  };
  using Tree = boost::intrusive::multiset<PageRange, boost::intrusive::key_of_value<StartOf>,
                                          boost::intrusive::constant_time_size<false>>;

  static int class_of(const PageRange& range) { return std::min<int>(std::bit_width(range.bytes() - 1), 63); }

  std::array<Tree, 64> trees_;
  uint64_t used_ = 0;
  size_t size_ = 0;
};

}  // namespace roced::lib
