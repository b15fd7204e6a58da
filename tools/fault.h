#pragma once

#include <CLI/CLI.hpp>

namespace roced::tools {

// Adds `roce fault` and its subcommands, which run as they are parsed. `socket` must outlive the parse.
void add_fault_commands(CLI::App& app, const std::string& socket);

}  // namespace roced::tools
