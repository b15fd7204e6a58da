#pragma once

#include <CLI/CLI.hpp>

#include "ipc/check.h"

namespace roced::tools::check {

struct Options {
  bool enabled = false;
  ipc::check::Settings settings;
  std::string report;  // a file, or empty
  std::vector<std::string> suppressions;
};

// Adds --check and its like.
void add_options(CLI::App& command, Options& options);

// Throws std::invalid_argument, which lists the names.
ipc::check::Kind kind_named(const std::string& name);

}  // namespace roced::tools::check
