#include <CLI/CLI.hpp>
#include <iostream>

#include "ipc/socket.h"
#include "tools/doctor/doctor.h"
#include "tools/fault.h"
#include "tools/observe/observe.h"
#include "tools/run.h"

namespace roced::tools {
namespace {

int dispatch(int argc, char** argv) {
  std::string socket = ipc::find_socket_path();
  std::vector<std::string> command;
  bool own_daemon = false;

  CLI::App app("Runs programs on a Roced daemon, and looks at one.", "roce");
  app.set_version_flag("--version", "roce " ROCED_VERSION);
  app.fallthrough()->require_subcommand(0, 1);
  CLI::Option* socket_option =
      app.add_option("--socket", socket, "The daemon's control socket; also ROCED_SOCKET")->capture_default_str();
  CLI::App* run_command =
      app.add_subcommand("run", "Run a command with the devices visible: roce run [--private] -- CMD");
  run_command->add_flag("--private", own_daemon, "Start a daemon for the command's lifetime");
  add_observe_commands(app, socket);
  add_doctor_command(app, socket);
  add_fault_commands(app, socket);
  // Naming a socket, either way, is what makes another user's daemon trusted.
  socket_option->each([](const std::string& path) { setenv("ROCED_SOCKET", path.c_str(), 1); });

  // Everything after -- is the command's, whatever it looks like.
  char** dashes = std::find(argv, argv + argc, std::string_view("--"));
  if (dashes != argv + argc) command.assign(dashes + 1, argv + argc);
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  }

  if (app.get_subcommands().empty()) throw CLI::ValidationError("name a command, such as run, status or top");
  if (!run_command->parsed()) return 0;  // the others have run as they were parsed
  if (command.empty()) throw CLI::ValidationError("name a command after --, as in: roce run --private -- ibv_devinfo");
  if (own_daemon && socket_option->count() != 0) throw CLI::ValidationError("--private cannot be used with --socket");
  return own_daemon ? run_private(command) : run(socket, command);
}

}  // namespace
}  // namespace roced::tools

int main(int argc, char** argv) {
  try {
    return roced::tools::dispatch(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::cerr << "roce: " << error.what() << " (see roce --help)\n";
    return 2;
  } catch (const std::invalid_argument& error) {
    std::cerr << "roce: " << error.what() << '\n';
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "roce: " << error.what() << '\n';
    return 1;
  }
}
