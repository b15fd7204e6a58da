#pragma once

#include "daemon/config/settings.h"

namespace roced::config {

constexpr int kConfigVersion = 1;

// Checks the syntax, the keys and their types; `configure` checks the values. Throws std::invalid_argument with a
// line for each fault, as in "roced.toml:3: there is no key 'cors'; did you mean 'cores'?".
Assignments read_config_file(const std::string& path);

// A file that says the same.
std::string to_toml(const Assignments& assignments);

}  // namespace roced::config
