#pragma once

#include <CLI/CLI.hpp>
#include <optional>

#include "ipc/faults.h"

namespace roced::tools {

struct FaultChoice {
  // Puts the user's seed, or a random one, into `faults`. Returns whether it was random.
  bool settle_seed();

  ipc::Faults faults;
  std::optional<uint64_t> seed;
};

// Adds --drop and its like.
void add_fault_options(CLI::App& command, FaultChoice& choice);

// Adds `roce fault` and its subcommands, which run as they are parsed. `socket` must outlive the parse.
CLI::App* add_fault_commands(CLI::App& app, const std::string& socket);

}  // namespace roced::tools
