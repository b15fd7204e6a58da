#pragma once

#include <CLI/CLI.hpp>

#include "tools/faults/rule_text.h"

namespace roced::tools {

// Adds `add`, `list`, `release` and `clear` to `roce fault`. They run as they are parsed, and in a cluster they act on
// every host. `socket` must outlive the parse.
void add_rule_commands(CLI::App& fault, const std::string& socket);

// The host that a rule names must be one of so many, which is 0 outside a cluster. Throws std::invalid_argument.
void check_host(const ParsedRule& rule, uint32_t hosts);

}  // namespace roced::tools
