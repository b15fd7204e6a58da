#pragma once

#include <CLI/CLI.hpp>

namespace roced::tools {

// Adds `roce doctor`, which runs as it is parsed, and throws if a check fails. `socket` must outlive the parse.
void add_doctor_command(CLI::App& app, const std::string& socket);

}  // namespace roced::tools
