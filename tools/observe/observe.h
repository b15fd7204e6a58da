#pragma once

#include <CLI/CLI.hpp>

namespace roced::tools {

// Adds the commands that look at a daemon, which run as they are parsed. `socket` must outlive the parse.
void add_observe_commands(CLI::App& app, const std::string& socket);

}  // namespace roced::tools
