// The command lines of `roce cluster`, and of the faults that only a cluster has.
#pragma once

#include "tools/cluster/layout.h"
#include "tools/launch/options.h"

namespace roced::tools::cluster {

// Adds `roce cluster`, which fills in the two, and does nothing as it is parsed.
CLI::App* add_cluster_command(CLI::App& app, Shape& shape, LaunchOptions& options);
void add_shape_options(CLI::App& command, Shape& shape);

// `roce cluster exec`, given the words after that. They are read as ssh reads its own, which CLI11 cannot do.
int exec_on_host(const Words& words);

// Adds subcommands to `roce fault`, which run as they are parsed.
void add_cluster_faults(CLI::App& fault);

}  // namespace roced::tools::cluster
