#pragma once

#include <memory>
#include <utility>

#include "ipc/support/copy_words.h"
#include "lib/check/range_map.h"

namespace roced::lib::check {

// A byte for each address of a range. Copies share them. No sanitizer sees the accesses.
class SavedBytes {
 public:
  SavedBytes() = default;
  // Making and ending these needs a Guard.
  explicit SavedBytes(const Range& range);

  explicit operator bool() const { return bytes_ != nullptr; }
  uint8_t* at(uintptr_t address) const { return bytes_.get() + (address - start_); }

  void save(const Range& range, const uint8_t* from) const;
  void restore(const Range& range, uint8_t* to) const { ipc::copy_words(to, at(range.start), range.bytes(), to); }

  // From the first byte of the memory that differs to the last. It is empty if none does.
  Range difference(Range range) const;

 private:
  std::shared_ptr<uint8_t> bytes_;
  uintptr_t start_ = 0;
};

}  // namespace roced::lib::check
