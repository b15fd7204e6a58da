#pragma once

#include <span>
#include <vector>

#include "tests/sim/seeded/scene.h"

namespace roced::seeded {

// A stretch of the arena. A message begins `turn` bytes into it and wraps round, so that SGEs are out of address order.
struct Buffer {
  uint32_t offset = 0, length = 0, turn = 0;
};

// The clients' memory, beside a copy of what it must hold. No stretch is given out twice in a run, and a change
// enters the copy only when some request accounts for it.
class Arena {
 public:
  static constexpr uint32_t kBytes = 16 << 20, kLongestData = 1 << 17;
  // Fills memory that may no longer be touched. Data never has this byte, nor zero, which is what fresh memory holds.
  static constexpr uint8_t kPoison = 0xFF;

  Arena();
  void clear();

  uint8_t* memory() { return memory_.data(); }
  uint32_t used() const { return used_; }
  // Aligned to 8 bytes, with a gap after it.
  Buffer take(uint32_t length);
  const uint8_t* some_data(Dice& dice) const { return &data_[dice.below(kLongestData)]; }

  // The client's own writes.
  void store(const Buffer& buffer, const uint8_t* data);
  void fill(const Buffer& buffer, uint8_t byte);
  void fill_words(const Buffer& buffer, uint64_t word);

  // Whether the message in the buffer has `data` at `position`.
  bool holds(const Buffer& buffer, uint32_t position, std::span<const uint8_t> data) const;
  void read(const Buffer& buffer, std::span<uint8_t> out) const;
  // Accounts for whichever bytes of `data` have arrived, and returns how many that is.
  uint32_t accept_data(const Buffer& buffer, const uint8_t* data);
  // Accounts for whatever the first `length` bytes of the message are.
  void accept_any(const Buffer& buffer, uint32_t length);
  bool is_accounted_for(const Buffer& buffer) const;

 private:
  std::vector<uint8_t> memory_, expected_, data_;
  uint32_t used_ = 0;
};

}  // namespace roced::seeded
