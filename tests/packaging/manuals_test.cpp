// The man pages, the completion, the sample and the docs say what the programs do.
#include <fmt/format.h>

#include "tests/support/daemon.h"

namespace roced::test {
namespace {

const std::string kPerf = ROCED_BUILD_DIR "/bench/roce-perf";

// Prints each long flag of the program that the text lacks, with the pattern `before` ahead of its name.
std::string flags_missing(const std::string& program, const std::string& print_text, const std::string& before) {
  return shell(
             "text=$(" + print_text + "); flags=$(" + program + R"( --help | awk '/^  -/ { print $1 }' | )" +
             R"(grep -o -e '--[a-zA-Z_-]*' | grep -vx -e --help -e --version | cut -c 3-); [ -n "$flags" ] || echo none; )" +
             R"(for flag in $flags; do grep -qE -e ")" + before +
             R"sh($flag([^a-zA-Z_-]|$)" <<<"$text" || echo $flag; done)sh")
      .text;
}

std::string completions(const std::string& words) {
  return shell("bash -c '. " ROCED_SOURCE_DIR "/packaging/completion.bash; COMP_WORDS=(" + words +
               "); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _roced_complete; echo ${COMPREPLY[@]}'")
      .text;
}

TEST_CASE("the man pages have every flag, and no fault that groff finds") {
  const auto [program, page] = GENERATE(
      table<std::string, std::string>({{kRoced, "roced.8"}, {kRoce + " fault set", "roce.1"}, {kPerf, "roce-perf.1"}}));
  const std::string render = "LC_ALL=C MANWIDTH=200 man --warnings -l " ROCED_BUILD_DIR "/packaging/" + page;
  CHECK(flags_missing(program, render, "--").empty());
  CHECK(shell(render + " >/dev/null").text.empty());
}

TEST_CASE("the page on configuration has every key") {
  CHECK(flags_missing(kRoced, "cat " ROCED_SOURCE_DIR "/docs/configuration.md", R"(\`(roced )?(--)?)").empty());
}

TEST_CASE("the sample is valid, also with all that it suggests") {
  for (const std::string uncomment : {"", "s/^#\\([^ ]\\)/\\1/"}) {
    const Output output =
        shell(fmt::format("sed '{}' {}/packaging/roced.toml | {} --check-config /dev/stdin --user 1 --socket-group 1",
                          uncomment, ROCED_SOURCE_DIR, kRoced));
    INFO(output.text);
    CHECK(output.status == 0);
    CHECK((output.text.find("[[port]]") == std::string::npos) == uncomment.empty());
  }
}

TEST_CASE("bash completes flags, their values and subcommands") {
  CHECK(completions(kRoced + " --socket-") == "--socket-owner --socket-group --socket-mode\n");
  CHECK(completions(kRoced + " --idle \"\"") == "sleep poll\n");
  CHECK(completions(kRoced + " --log-level = w") == "warn\n");
  CHECK(completions(kRoced + " --strict-keys --con") == "--config --congestion\n");
  CHECK(completions(kRoced + " --config \"\"") == "\n");
  CHECK(completions(kRoce + " --socket s doc") == "doctor\n");
  CHECK(completions(kRoce + " fault set roced0 --dr") == "--drop\n");
  CHECK(completions(kRoce + " fault link roced0 d") == "down\n");
  CHECK(completions(kPerf + " write_b") == "write_bw\n");
}

}  // namespace
}  // namespace roced::test
