// Running `roce` as an operator would.
#pragma once

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "tests/support/verbs.h"

namespace roced::test {

using Catch::Contains;
using Json = nlohmann::json;

// What `roce ARGUMENTS --json` prints. It must succeed.
Json ask(const Daemon& daemon, const std::string& arguments);
// Runs `roce ARGUMENTS` as another user, which needs root.
Output roce_as(uid_t user, const Daemon& daemon, const std::string& arguments);
// Runs a shell command, which takes the child's place.
Child in_background(const std::string& command);
std::string contents_of(const std::string& path);
std::vector<std::string> lines_of(const std::string& text);

// Sends all of `local` to `remote`, that many times.
void write_over(const Link& link, int times);

// Gives this process a name until it is destroyed.
class ProcessName {
 public:
  explicit ProcessName(const char* name);
  ProcessName(const ProcessName&) = delete;
  ProcessName& operator=(const ProcessName&) = delete;
  ~ProcessName();

 private:
  std::array<char, 16> before_{};
};

// A name that would break a table, JSON or a metric's label, and how it is to be shown.
constexpr const char* kAwkwardName = "a\"}\n\033[2J\\\xff\xc3\xa9";
constexpr const char* kAwkwardNameShown = "a\"}\\x0a\\x1b[2J\\x5c\\xff\xc3\xa9";

}  // namespace roced::test
