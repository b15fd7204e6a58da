// Sends findings to roce, which names the stacks' functions, counts repeats and applies suppressions.
#pragma once

#include <array>
#include <map>

#include "ipc/check.h"
#include "ipc/support/fd.h"
#include "lib/check/range_map.h"

namespace roced::lib::check {

using ipc::check::Kind;

// Return addresses, innermost first.
struct Trace {
  // It may take the loader's lock, which a thread can hold while it frees memory. So it is taken outside the checker's
  // lock, except for a finding.
  static Trace here();
  auto operator<=>(const Trace&) const = default;  // NOLINT(modernize-use-nullptr): it sees the 0 of a comparison

  std::array<uintptr_t, 32> frames{};
};

struct Stack {
  const Trace* trace = nullptr;
  mutable ipc::check::StackNumber number = 0;  // once it has been sent
};

struct Finding {
  struct Cause {
    const char* label = "";
    const Stack* stack = nullptr;
  };

  Kind kind;
  std::string sentence;
  uint32_t qpn = 0;
  const char* operation = "";
  std::optional<uint64_t> wr_id = std::nullopt;
  Range bytes = {};
  std::array<Cause, 2> causes = {};
  bool in_later_call = false;  // of the program, whose stack is then added
  uint32_t if_lkey = 0;        // see ipc::check::Finding
};

class Reporter {
 public:
  // Throws ipc::Error if roce cannot be reached.
  explicit Reporter(const ipc::check::Settings& settings);

  // It lives as long as this does.
  const Stack* stack_of(const Trace& trace);

  // Once a finding has come many times, its repeats are sent together.
  void report(const Finding& finding);
  void send_repeats();
  void made(const void* object, const char* kind, const Stack* stack, uint32_t lkey = 0, uint64_t base = 0,
            uint64_t length = 0);
  void gone(const void* object);
  void remark(const std::string& sentence);
  // For a forked child. Nothing more is sent.
  void abandon() { socket_ = {}; }

 private:
  struct Repeats {
    uint32_t sent = 0, unsent = 0;
    Finding sample;
  };

  void send(const Finding& finding, uint32_t times);
  ipc::check::StackNumber number_of(const Stack* stack);
  void send(ipc::check::Type type, std::string_view body, std::initializer_list<std::string_view> strings = {},
            const ipc::Fd& file = {});

  const ipc::check::Settings& settings_;
  ipc::Fd socket_;
  std::map<Trace, Stack> stacks_;
  ipc::check::StackNumber stacks_sent_ = 0;
  std::string maps_sent_;
  std::map<std::tuple<Kind, const Stack*, const Stack*>, Repeats> repeats_;
};

}  // namespace roced::lib::check
