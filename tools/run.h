#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace roced::tools {

struct ClientLibraries {
  std::filesystem::path verbs, cm, discovery, redirect;
};

// Those that belong with this program, in the build tree or an installation. Throws ipc::Error.
ClientLibraries find_client_libraries();

// Replaces this process by the command, with the devices of the daemon at `socket` visible. Returns only on failure,
// with the shell's status for that. Throws ipc::Error.
int run(const std::string& socket, const std::vector<std::string>& command);

// Runs the command with a daemon of its own, and returns its exit status, or 128 plus the signal that ended it.
int run_private(const std::vector<std::string>& command);

}  // namespace roced::tools
