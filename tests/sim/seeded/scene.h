// What every part of one seed's run shares: its dice, its clock, its trace, and the count of what has occurred.
#pragma once

#include <fmt/core.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string_view>

namespace roced::seeded {

using namespace std::chrono_literals;
using Time = std::chrono::nanoseconds;

// SplitMix64, which costs nothing to seed.
class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(seed) {}

  uint64_t bits() {
    uint64_t mixed = state_ += 0x9E3779B97F4A7C15;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;
    return mixed ^ mixed >> 31;
  }
  uint32_t below(uint64_t limit) { return (bits() >> 32) * limit >> 32; }
  uint32_t between(uint32_t least, uint32_t most) { return least + below(most - least + 1); }
  Time up_to(Time most) { return Time(below(most.count())); }
  // Odds of 0 mean never.
  bool one_in(uint32_t odds) { return odds != 0 && below(odds) == 0; }
  template <class Value>
  Value pick(std::initializer_list<Value> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  uint64_t state_;
};

// A run of many seeds fails unless each of these has occurred. An operation counts when it succeeds.
// clang-format off
inline constexpr auto kOccurrences = std::to_array<std::string_view>({
    "loss", "duplicate", "reorder", "delay", "corruption", "truncation", "partition", "ECN mark", "worker stall",
    "stale answer to a probe", "take-over", "take-over with copies under way",
    "one worker", "two workers", "three workers", "IPv4", "IPv6", "loopback", "PSN wrap",
    "timeout", "sequence NAK", "RNR NAK", "duplicate request", "bad ICRC", "loss probe", "selective repair", "CNP",
    "copied memory", "mixed memory", "engine stall", "RNR NAK for an engine", "memory that is gone",
    "RC SEND", "RC SEND with immediate", "RC SEND with invalidate", "RC WRITE", "RC WRITE with immediate", "READ",
    "READ with invalidate", "compare-swap", "fetch-add", "ATOMIC WRITE",
    "UC SEND", "UC SEND with immediate", "UC WRITE", "UC WRITE with immediate", "UD SEND", "UD SEND with immediate",
    "XRC SEND", "XRC WRITE", "XRC READ", "XRC atomic", "XRC SRQ of another PD", "XRC SRQ refused",
    "multicast", "inline", "unsignaled", "empty message", "fenced overwrite", "READ after WRITE",
    "READ of a changing source", "compare-swap that swaps", "SRQ receive", "SRQ on several workers", "SRQ resize", "last WQE",
    "bind type 1", "bind type 2", "bind on UC", "fast register", "local invalidate", "deregister",
    "key dies under traffic", "key dies halfway through a message", "dead key used", "flushed mapping",
    "SQD drained", "SQE left", "forced error", "reconnection", "flush",
    "LOC_LEN_ERR", "LOC_QP_OP_ERR", "LOC_PROT_ERR", "MW_BIND_ERR", "LOC_ACCESS_ERR", "REM_INV_REQ_ERR",
    "REM_ACCESS_ERR", "REM_OP_ERR", "RETRY_EXC_ERR", "RNR_RETRY_EXC_ERR", "QP_ACCESS_ERR"});
// clang-format on

// A name that is not in the list does not compile.
struct Occurrence {
  consteval Occurrence(const char* name) {
    while (kOccurrences.at(index) != name) index++;
  }
  size_t index = 0;
};

struct Tally {
  std::array<uint64_t, kOccurrences.size()> counts{};
  uint64_t frames = 0, requests = 0;
};

struct Violation : std::runtime_error {
  using runtime_error::runtime_error;
};

// `rule` says what must hold.
inline void expect(bool holds, const char* rule) {
  if (!holds) [[unlikely]]
    throw Violation(rule);
}

struct Scene {
  Dice dice;
  Tally& tally;
  bool tracing;
  Time now = 1s;

  void note(Occurrence occurrence, uint64_t times = 1) { tally.counts[occurrence.index] += times; }
  template <class... Arguments>
  void trace(fmt::string_view format, const Arguments&... arguments) const {
    if (!tracing) return;
    fmt::print("{:10.3f} {}\n", static_cast<double>((now - 1s).count()) / 1000,
               fmt::vformat(format, fmt::make_format_args(arguments...)));
  }
};

}  // namespace roced::seeded
