#pragma once

#include "tests/tools/workspace.h"

namespace roced::test {

// Runs the cases of error_paths.c as an ordinary user.
struct ErrorPaths : Workspace {
  ErrorPaths() {
    static const Workspace built;
    static const bool compiled = built.compile("cc", "error_paths", "-libverbs");
    REQUIRE(compiled);
    REQUIRE(shell("cp " + built.path("error_paths") + " " + path("")).status == 0);
  }

  // The program's own output, without the log.
  std::string output_of(const std::string& flags, const std::string& arguments) const {
    return succeed("roce run --private " + flags + " -- ./error_paths " + arguments + " 2>log || { cat log; exit 1; }");
  }
  std::string log() const { return shell("cat " + path("log")).text; }
};

}  // namespace roced::test
