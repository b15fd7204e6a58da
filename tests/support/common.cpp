#include "tests/support/common.h"

#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <iostream>

namespace roced::test {

Random::Random() {
  const char* chosen = std::getenv("ROCED_TEST_SEED");
  const uint64_t seed = chosen != nullptr ? std::stoull(chosen) : std::random_device()();
  std::cout << "ROCED_TEST_SEED=" << seed << " for: " << Catch::getResultCapture().getCurrentTestName() << std::endl;
  engine_.seed(seed);
}

void Random::fill(std::span<uint8_t> bytes) {
  uint64_t word = 0;
  for (size_t i = 0; i < bytes.size(); i++, word >>= 8) {
    if (i % 8 == 0) word = engine_();
    bytes[i] = word;
  }
}

Bytes pattern(size_t size, uint32_t salt) {
  Bytes bytes(size);
  for (size_t i = 0; i < size; i++) bytes[i] = ((i + 1) * 0x9E3779B97F4A7C15 + salt * 0xD1B54A32D192ED03) >> 56 | 1;
  return bytes;
}

int64_t first_difference(std::span<const uint8_t> a, std::span<const uint8_t> b) {
  return std::ranges::equal(a, b) ? -1 : std::ranges::mismatch(a, b).in1 - a.begin();
}

bool all_equal(std::span<const uint8_t> bytes, uint8_t value) {
  return std::ranges::all_of(bytes, [&](uint8_t byte) { return byte == value; });
}

void skip(const std::string& reason) {
  if (const char* ci = std::getenv("CI"); ci != nullptr && *ci != '\0') FAIL("cannot run in CI: " << reason);
  WARN("skipped: " << reason);
}

Output shell(const std::string& command) {
  setenv("ROCED_TEST_COMMAND", command.c_str(), 1);
  FILE* pipe = popen(R"(exec timeout -k 5 120 bash -o pipefail -c "$ROCED_TEST_COMMAND" 2>&1 </dev/null)", "r");
  REQUIRE(pipe != nullptr);
  std::string text;
  std::array<char, 4096> chunk{};
  while (const size_t size = fread(chunk.data(), 1, chunk.size(), pipe)) text.append(chunk.data(), size);
  const int status = pclose(pipe);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), text};
}

TemporaryDirectory::TemporaryDirectory() {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("mkdtemp failed");
  std::filesystem::permissions(path_, std::filesystem::perms(0755));  // some tests become an ordinary user
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace roced::test
