#pragma once

#include <CLI/CLI.hpp>

#include "tools/check/options.h"
#include "tools/fault.h"
#include "tools/faults/rule_text.h"
#include "tools/launch/process.h"

namespace roced::tools {

// What `roce run`, `roce cluster` and `roce sweep` all take.
struct LaunchOptions {
  Words command;
  bool require_traffic = false, verbose = false;
  check::Options check;

  // These are for daemons that are started for the command.
  Words daemon_flags;
  FaultChoice faults;
  std::vector<ParsedRule> rules;
  std::string capture, trace;  // a file, or empty
  uint64_t trace_events = 1'000'000;
};

// Adds the flags. The subcommand then keeps those that it does not know, which are the daemon's.
void add_launch_options(CLI::App& subcommand, LaunchOptions& options);

// Whether one of the daemon's flags is this one, as in "--config".
bool has_daemon_flag(const LaunchOptions& options, const std::string& flag);

// Whether the user has given neither that flag nor a file that might set it.
bool leaves_to_us(const LaunchOptions& options, const std::string& flag);

// The words that start a daemon at `socket`, with `flags` of the caller's before the user's.
Words daemon_command(const LaunchOptions& options, const std::string& socket, const Words& flags = {});

}  // namespace roced::tools
