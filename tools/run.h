#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace roced::tools {

struct ClientLibraries {
  std::filesystem::path verbs, cm, discovery, redirect;
};

// These three find what belongs with this program, in the build tree or an installation. They throw ipc::Error.
std::filesystem::path own_program();
std::filesystem::path find_daemon();
ClientLibraries find_client_libraries();

// Sets the environment so that the command will see the devices of the daemon at `socket`. Throws ipc::Error.
void expose_devices(const std::string& socket, const std::vector<std::string>& command);

// Adds to the front of a variable that colons divide, unless the item is there.
void prepend_to_list(const char* variable, const std::string& item);

}  // namespace roced::tools
