#include "lib/check/saved_bytes.h"

#include <gnu/lib-names.h>

#include <memory_resource>

#include "lib/system/loaded.h"

namespace roced::lib::check {
namespace {

// libc's own, past those of a sanitizer. They are found at load, since that takes the loader's lock.
template <class Function>
Function* from_libc(const char* name) noexcept {
  return reinterpret_cast<Function*>(plain_symbol(dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD), name));
}
auto* const plain_copy = from_libc<void*(void*, const void*, size_t)>("memmove");
auto* const plain_compare = from_libc<int(const void*, const void*, size_t)>("memcmp");

// malloc would give a large message's pages back to the system, and take them again for the next.
std::pmr::memory_resource& pool() {
  static auto* const all =
      new std::pmr::unsynchronized_pool_resource({.max_blocks_per_chunk = 64, .largest_required_pool_block = 1 << 20});
  return *all;
}

}  // namespace

SavedBytes::SavedBytes(const Range& range)
    : bytes_(static_cast<uint8_t*>(pool().allocate(range.bytes())),
             [bytes = range.bytes()](uint8_t* block) { pool().deallocate(block, bytes); }),
      start_(range.start) {}

void SavedBytes::save(const Range& range, const uint8_t* from) const {
  plain_copy(at(range.start), from, range.bytes());
}

Range SavedBytes::difference(Range range) const {
  constexpr size_t kStep = 256;
  const auto agree = [&](uintptr_t start, size_t bytes) {
    return plain_compare(reinterpret_cast<const void*>(start), at(start), bytes) == 0;
  };
  if (agree(range.start, range.bytes())) return {};
  while (range.bytes() > kStep && agree(range.start, kStep)) range.start += kStep;
  while (range.bytes() > kStep && agree(range.end - kStep, kStep)) range.end -= kStep;
  while (range.bytes() != 0 && *range.data() == *at(range.start)) range.start++;
  while (range.bytes() != 0 && range.data()[range.bytes() - 1] == *at(range.end - 1)) range.end--;
  return range;
}

}  // namespace roced::lib::check
