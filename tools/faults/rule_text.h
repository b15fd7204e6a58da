// Fault rules as users write them. docs/faults.md has the grammar.
#pragma once

#include <optional>
#include <string>

#include "ipc/connection.h"
#include "ipc/rules.h"

namespace roced::tools {

struct ParsedRule {
  bool is_random() const { return rule.probability < 1 && !seed; }

  ipc::Rule rule;
  std::string host, device;  // empty is any
  std::optional<uint64_t> seed;
};

// Throws std::invalid_argument, with the rule and what is wrong with it.
ParsedRule parse_rule(const std::string& text);

// Gives it to a daemon under that number, unless it is for another host. `seed` serves if it has none. Throws
// ipc::Error.
void install_rule(ipc::Connection& daemon, const std::string& host, const ParsedRule& parsed, uint32_t id,
                  uint64_t seed);

// Such as "rem_access_err".
std::string status_name(uint32_t status);

}  // namespace roced::tools
