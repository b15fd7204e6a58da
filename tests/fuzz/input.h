// What every fuzz target uses.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>

#include "tests/fuzz/targets.h"

namespace roced::fuzz {

// libFuzzer's bytes, read as a series of choices. Past the end, all are zero.
class Input {
 public:
  Input(const uint8_t* data, size_t size) : rest_(data, size) {}

  bool empty() const { return rest_.empty(); }
  std::span<const uint8_t> bytes(size_t most) {
    const std::span taken = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }
  template <class Number>
  Number any() {
    Number number{};
    std::ranges::copy(bytes(sizeof number), reinterpret_cast<uint8_t*>(&number));
    return number;
  }
  uint32_t below(uint32_t limit) { return (limit <= 256 ? any<uint8_t>() : any<uint32_t>()) % limit; }
  bool rarely() { return any<uint8_t>() >= 0xF0; }
  template <class Container>
  auto& pick(Container& choices) {
    return choices[below(choices.size())];
  }
  // Mostly `usual` or a number next to it, and sometimes any.
  template <class Number>
  Number around(Number usual) {
    const auto choice = any<uint8_t>();
    return choice < 0xC0 ? usual : choice < 0xF0 ? static_cast<Number>(usual + choice - 0xD8) : any<Number>();
  }
  // Overwrites a few short runs, or none.
  void scribble(std::span<uint8_t> memory) {
    for (uint32_t runs = memory.empty() ? 0 : below(4); runs > 0; runs--) {
      const std::span place = memory.subspan(below(memory.size()));
      std::ranges::copy(bytes(std::min<size_t>(place.size(), 1 + below(8))), place.begin());
    }
  }
  template <class Struct>
  void scribble_on(Struct& object) {
    scribble({reinterpret_cast<uint8_t*>(&object), sizeof object});
  }

 private:
  std::span<const uint8_t> rest_;
};

// Ends the run, so that libFuzzer keeps the input.
inline void insist(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "it is not true that %s\n", claim);
  std::abort();
}

}  // namespace roced::fuzz
