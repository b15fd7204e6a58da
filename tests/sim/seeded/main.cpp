// Runs the production protocol code through many seeded storms. docs/simulator.md says what is checked.
#include <malloc.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <optional>

#include "tests/sim/seeded/run.h"

namespace roced::seeded {
namespace {

constexpr std::string_view kUsage =
    "usage: simulator [--first S] [--seeds N]   run N seeds (2000) from S (1) on\n"
    "       simulator --seed S                  replay one seed, with a trace\n";

struct Options {
  uint64_t first = 1, seeds = 2000;
  bool replay = false;
};

std::optional<Options> parse_options(std::span<char*> words) {
  Options options;
  if (words.size() % 2 != 0) return std::nullopt;
  for (size_t i = 0; i < words.size(); i += 2) {
    const std::string_view flag = words[i], text = words[i + 1];
    uint64_t number = 0;
    const std::from_chars_result parsed = std::from_chars(text.begin(), text.end(), number);
    if (parsed.ec != std::errc{} || parsed.ptr != text.end()) return std::nullopt;
    if (flag == "--seed" && words.size() == 2) return Options{number, 1, true};
    if (flag != "--first" && (flag != "--seeds" || number == 0)) return std::nullopt;
    (flag == "--first" ? options.first : options.seeds) = number;
  }
  return options;
}

// Returns whether everything occurred.
bool report(const Tally& tally) {
  bool complete = true;
  for (size_t i = 0; i < kOccurrences.size(); i++) {
    const bool ends_line = i % 3 == 2 || i + 1 == kOccurrences.size();
    fmt::print("{:>10} {:<{}}{}", tally.counts[i], kOccurrences[i], ends_line ? 0 : 35, ends_line ? "\n" : "");
  }
  for (size_t i = 0; i < kOccurrences.size(); i++) {
    if (tally.counts[i] != 0) continue;
    fmt::print("FAILED: never occurred: {}\n", kOccurrences[i]);
    complete = false;
  }
  return complete;
}

// A crash, a sanitizer's abort or a timeout must name the seed too.
std::array<char, 64> last_words;

void say_last_words(int signal) {
  std::ignore = write(STDOUT_FILENO, last_words.data(), std::strlen(last_words.data()));
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

int simulate(const Options& options) {
  for (const int signal : {SIGABRT, SIGFPE, SIGINT, SIGSEGV, SIGTERM}) std::signal(signal, say_last_words);
  Arena arena;
  Tally tally;
  for (uint64_t done = 0; done < options.seeds; done++) {
    *fmt::format_to(last_words.data(), "FAILED: ended in seed {}\n", options.first + done) = 0;
    try {
      run_seed(options.first + done, arena, tally, options.replay);
    } catch (const std::exception& broken) {
      fmt::print("FAILED: seed {0} breaks the rule: {1}\nReplay it with --seed {0}\n", options.first + done,
                 broken.what());
      return 1;
    }
  }
  if (!options.replay && !report(tally)) return 1;
  fmt::print("seeds {} to {} passed: {} requests, {} frames\n", options.first, options.first + options.seeds - 1,
             tally.requests, tally.frames);
  return 0;
}

}  // namespace
}  // namespace roced::seeded

extern "C" const char* __asan_default_options() { return "abort_on_error=1"; }
extern "C" const char* __ubsan_default_options() { return "abort_on_error=1"; }

int main(int count, char** words) {  // NOLINT(bugprone-exception-escape)
  using namespace roced::seeded;
  const std::optional<Options> options = parse_options({words + 1, words + count});
  if (!options) {
    fmt::print(stderr, "{}", kUsage);
    return 2;
  }
  // Each seed frees megabytes that the next needs again. Keeping them saves the page faults.
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  return simulate(*options);
}
