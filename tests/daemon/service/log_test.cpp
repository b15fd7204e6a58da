#include "daemon/service/log.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "tests/support/daemon.h"

namespace roced::test {
namespace {

using Catch::Contains;
using service::Log;

// What a process that runs `body` writes to standard error.
std::string logged_by(const std::function<void()>& body, bool as_journal = false) {
  const TemporaryDirectory directory;
  Child child([&] {
    dup2(open((directory / "log").c_str(), O_WRONLY | O_CREAT, 0600), STDERR_FILENO);
    struct stat file {};
    fstat(STDERR_FILENO, &file);
    if (as_journal) setenv("JOURNAL_STREAM", fmt::format("{}:{}", file.st_dev, file.st_ino).c_str(), 1);
    const Log log("info");
    body();
    return true;
  });
  REQUIRE(child.succeeded());
  std::ostringstream text;
  text << std::ifstream(directory / "log").rdbuf();
  return text.str();
}

TEST_CASE("a client's text stays one line of text in the log") {
  const auto write = [] {
    spdlog::debug("hidden");
    spdlog::warn("process {}", "a\n<0>b\x1B[2J\xFF{}%v é");
    spdlog::info(std::string(2 * Log::kLongestLine, 'x'));
  };
  const std::string first = R"(process a\x0a<0>b\x1b[2J\xff{}%v é)",
                    second = std::string(Log::kLongestLine, 'x') + "...";
  CHECK(logged_by(write, true) == "<4>" + first + "\n<6>" + second + "\n");
  CHECK_THAT(logged_by(write), Contains(" roced warning: " + first + "\n") && !Contains("hidden"));
}

TEST_CASE("a flood is limited and counted, and hides no line of another level") {
  constexpr uint64_t kFlood = 20'000;
  std::istringstream lines(logged_by(
      [] {
        for (uint64_t i = 0; i < kFlood; i++) spdlog::info("flood");
        spdlog::error("fire");
      },
      true));
  uint64_t written = 0, left_out = 0, fires = 0;
  for (std::string line; std::getline(lines, line);) {
    written += line == "<6>flood";
    fires += line == "<3>fire";
    if (line.ends_with("too fast")) left_out += std::stoul(line.substr(3));
  }
  CHECK(written >= Log::kLinesPerSecond);
  CHECK(written < kFlood / 4);
  CHECK(written + left_out == kFlood);
  CHECK(fires == 1);
}

TEST_CASE("a log that nobody reads holds up neither its writers nor the exit") {
  Child child([] {
    std::array<int, 2> ends{};
    if (pipe(ends.data()) != 0 || fcntl(ends[1], F_SETPIPE_SZ, 4096) < 0) return false;
    dup2(ends[1], STDERR_FILENO);
    const Log log("debug");
    for (int i = 0; i < 10'000; i++) spdlog::warn(std::string(Log::kLongestLine, 'x'));
    return true;
  });
  CHECK(child.succeeded());
}

}  // namespace
}  // namespace roced::test
