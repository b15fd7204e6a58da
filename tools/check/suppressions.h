#pragma once

#include "tools/check/symbols.h"

namespace roced::tools::check {

// The kind under which objects that were never destroyed are suppressed.
constexpr const char* kLeakKind = "leak";

// Lines of the form KIND:PATTERN or KIND/OPERATION:PATTERN. It starts with those for stock programs.
class Suppressions {
 public:
  // Throws std::invalid_argument, which names the file and the line.
  void read(const std::string& path);
  bool covers(std::string_view kind, std::string_view operation, const Frames& frames) const;

 private:
  struct Rule {
    std::string kind, operation, pattern;
  };

  // docs/checking.md has the evidence for each.
  std::vector<Rule> rules_{{"destination_changed", "receive", "libuct_ib.so*"},
                           {"source_changed", "UD SEND", "libuct_ib.so*"},
                           {"destination_changed", "receive", "ibv_*_pingpong"},
                           {"destination_changed", "receive", "ib_*_bw"},
                           {"destination_changed", "receive", "ib_*_lat"}};
};

}  // namespace roced::tools::check
