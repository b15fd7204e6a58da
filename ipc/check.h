// What `roce --check` and the checker in each process agree on. The checker connects to roce's socket, and sends the
// messages below. Nothing is sent back.
#pragma once

#include <array>
#include <cinttypes>
#include <cstdio>
#include <optional>
#include <string>

namespace roced::ipc::check {

enum class Kind : uint32_t {
  kSourceChanged,
  kDestinationChanged,
  kMissingFence,
  kUseAfterFree,
  kQueueOverrun,
  kKeyReused,
  kWrongKey,
};
constexpr std::array kKindNames{"source_changed", "destination_changed", "missing_fence", "use_after_free",
                                "queue_overrun",  "key_reused",          "wrong_key"};

constexpr const char* kVariable = "ROCED_CHECK";

// As that variable holds them.
struct Settings {
  bool has(Kind kind) const { return (kinds >> static_cast<uint32_t>(kind) & 1) != 0; }

  std::string text() const {
    return std::to_string(seed) + "," + std::to_string(kinds) + (provokes ? ",1" : ",0") +
           (relaxes_all ? ",1," : ",0,") + socket;
  }
  static std::optional<Settings> parse(const char* text) {
    Settings settings;
    int provokes = 0, relaxes_all = 0, length = 0;
    std::sscanf(text, "%" SCNu64 ",%" SCNu32 ",%d,%d,%n", &settings.seed, &settings.kinds, &provokes, &relaxes_all,
                &length);
    if (length == 0) return std::nullopt;
    return Settings{settings.seed, settings.kinds, provokes != 0, relaxes_all != 0, text + length};
  }

  uint64_t seed = 0;
  uint32_t kinds = (1U << kKindNames.size()) - 1;  // a bit for each
  bool provokes = true, relaxes_all = false;
  std::string socket;
};

// A body is the struct of the same name, and then the strings that its comment lists, each with a NUL.
enum class Type : uint32_t {
  kProcess,
  kStack,  // only addresses, innermost first; with a file like /proc/PID/maps if that has changed
  kFinding,
  kMade,
  kGone,
  kRemark,  // only a sentence
};

// Stacks count from 1, in the order in which they were sent.
using StackNumber = uint32_t;

// Its name, and its host's.
struct Process {
  int32_t pid;
};

// The sentence, the operation, and what each stack did.
struct Finding {
  Kind kind;
  uint32_t qpn;  // or 0
  uint64_t wr_id, address, bytes;
  uint32_t has_request;
  // If not 0, it is a finding only if some process has a region at `address` with this lkey.
  uint32_t if_lkey;
  std::array<StackNumber, 2> causes;  // or 0
  StackNumber noticed;                // or 0
  uint32_t times;
};

// The kind of object.
struct Made {
  uint64_t object;
  StackNumber stack;
  uint32_t lkey;  // of a region whose rkey is another, or 0
  uint64_t base, length;
};

struct Gone {
  uint64_t object;
};

}  // namespace roced::ipc::check
