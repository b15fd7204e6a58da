#include <CLI/CLI.hpp>
#include <charconv>
#include <iostream>

#include "tools/inspect.h"
#include "tools/run.h"

namespace roced::tools {
namespace {

// Hexadecimal with 0x, as programs usually print keys, or decimal.
uint32_t parse_key(const std::string& text) {
  const bool hex = text.starts_with("0x") || text.starts_with("0X");
  const char* end = text.data() + text.size();
  uint32_t key = 0;
  const std::from_chars_result result = std::from_chars(text.data() + (hex ? 2 : 0), end, key, hex ? 16 : 10);
  if (result.ec != std::errc() || result.ptr != end) {
    throw CLI::ValidationError("'" + text + "' is not a key; write a 32-bit number such as 0x1a2b3c4d");
  }
  return key;
}

int dispatch(int argc, char** argv) {
  std::string socket = ipc::find_socket_path(), key;
  std::vector<std::string> command;
  bool own_daemon = false, json = false;

  CLI::App app("Runs programs on a Roced daemon, and looks at one.", "roce");
  app.set_version_flag("--version", "roce " ROCED_VERSION);
  app.fallthrough()->require_subcommand(0, 1);
  const CLI::Option* socket_option =
      app.add_option("--socket", socket, "The daemon's control socket; also ROCED_SOCKET")->capture_default_str();
  CLI::App* run_command =
      app.add_subcommand("run", "Run a command with the devices visible: roce run [--private] -- CMD");
  run_command->add_flag("--private", own_daemon, "Start a daemon for the command's lifetime");
  CLI::App* status = app.add_subcommand("status", "Show devices, workers and counters");
  CLI::App* keys = app.add_subcommand("keys", "List live memory regions and windows");
  CLI::App* explain = keys->add_subcommand("explain", "Tell a key's state, owner, range, rights and recent history");
  explain->add_option("KEY", key, "As in 0x1a2b3c4d")->required();
  for (CLI::App* report : {status, keys, explain}) report->add_flag("--json", json, "Print JSON");

  // Everything after -- is the command's, whatever it looks like.
  char** dashes = std::find(argv, argv + argc, std::string_view("--"));
  if (dashes != argv + argc) command.assign(dashes + 1, argv + argc);
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  }

  // Naming a socket, either way, is what makes another user's daemon trusted.
  if (socket_option->count() != 0) setenv("ROCED_SOCKET", socket.c_str(), 1);
  if (run_command->parsed()) {
    if (command.empty())
      throw CLI::ValidationError("name a command after --, as in: roce run --private -- ibv_devinfo");
    if (own_daemon && socket_option->count() != 0) throw CLI::ValidationError("--private cannot be used with --socket");
    return own_daemon ? run_private(command) : run(socket, command);
  }
  if (!status->parsed() && !keys->parsed()) throw CLI::ValidationError("name a command: run, status or keys");
  const uint32_t key_value = explain->parsed() ? parse_key(key) : 0;
  ipc::Connection daemon(socket);
  if (status->parsed()) {
    show_status(daemon, json);
  } else if (explain->parsed()) {
    explain_key(daemon, key_value, json);
  } else {
    list_keys(daemon, json);
  }
  return 0;
}

}  // namespace
}  // namespace roced::tools

int main(int argc, char** argv) {
  try {
    return roced::tools::dispatch(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::cerr << "roce: " << error.what() << " (see roce --help)\n";
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "roce: " << error.what() << '\n';
    return 1;
  }
}
