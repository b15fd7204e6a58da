#pragma once

#include "tests/support/programs.h"

namespace roced::test {

// For programs from conda-forge, whose rdma-core is newer than the one that Roced is built with.
struct CondaFixture : ProgramsFixture {
  // False, and the test skipped, if there is no micromamba.
  bool has_conda() {
    const Output made = shell("cd " ROCED_SOURCE_DIR " && scripts/conda-environment $(<scripts/packages/conda)");
    if (made.status == 3) return skip("conda-forge's programs need micromamba"), false;
    INFO(made.text);
    REQUIRE(made.status == 0);
    const std::string text = made.text.substr(0, made.text.size() - 1);
    conda = text.substr(text.rfind('\n') + 1);
    return true;
  }

  // What calls_verb.c prints.
  std::string call_verb(const std::string& library, const std::string& verb, const std::string& type) const {
    return succeed(kUnderRoce + ROCED_BUILD_DIR "/tests/lib/system/calls-verb " + library + " " + verb + " " + type);
  }

  std::string conda;
};

}  // namespace roced::test
