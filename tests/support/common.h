// What every kind of test uses.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "tests/support/catch.h"

namespace roced::test {

using Bytes = std::vector<uint8_t>;

// Prints its seed, which ROCED_TEST_SEED replays.
class Random {
 public:
  Random();
  uint64_t below(uint64_t limit) { return engine_() % limit; }
  bool one_in(uint64_t odds) { return below(odds) == 0; }
  uint64_t bits() { return engine_(); }
  template <class Container>
  auto& pick(Container& choices) {
    return choices[below(choices.size())];
  }
  void fill(std::span<uint8_t> bytes);

 private:
  std::mt19937_64 engine_;
};

// Bytes that differ for each salt and do not repeat with the page size or the MTU.
Bytes pattern(size_t size, uint32_t salt = 1);
// The offset of the first difference, or -1. Unlike ==, it gives Catch2 something short to print.
int64_t first_difference(std::span<const uint8_t> a, std::span<const uint8_t> b);
bool all_equal(std::span<const uint8_t> bytes, uint8_t value);

// Says why a test cannot run here; the caller then returns. In CI that is a failure.
void skip(const std::string& reason);

struct Output {
  int status;
  std::string text;  // standard output and error together
};

// Runs a shell command, for two minutes at most.
Output shell(const std::string& command);

class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_ = "/tmp/roced-test-XXXXXX";
};

}  // namespace roced::test

#define CHECK_SAME(a, b) CHECK(roced::test::first_difference((a), (b)) == -1)
#define REQUIRE_SAME(a, b) REQUIRE(roced::test::first_difference((a), (b)) == -1)
