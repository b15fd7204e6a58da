#include <CLI/CLI.hpp>
#include <iostream>

#include "ipc/socket.h"
#include "ipc/version.h"
#include "tools/check/checked_run.h"
#include "tools/cluster/commands.h"
#include "tools/cluster/supervisor.h"
#include "tools/doctor/doctor.h"
#include "tools/fault.h"
#include "tools/faults/rule_commands.h"
#include "tools/faults/sweep.h"
#include "tools/launch/launch.h"
#include "tools/observe/observe.h"

namespace roced::tools {
namespace {

void settle(LaunchOptions& options, const CLI::App& subcommand, const char* example) {
  options.daemon_flags = subcommand.remaining();
  if (options.command.empty()) throw CLI::ValidationError(std::string("name a command after --, as in: ") + example);
  if (!options.daemon_flags.empty() && !options.daemon_flags.front().starts_with('-'))
    throw CLI::ValidationError("'" + options.daemon_flags.front() + "' belongs to no flag");
  if (options.capture == "-" || options.trace == "-") throw CLI::ValidationError("--capture and --trace need a file");
  options.capture = ipc::expand_home(options.capture);
  options.trace = ipc::expand_home(options.trace);
}

// One seed serves the faults and the checker, which prints it itself.
int launch(LaunchOptions& options, const std::function<int()>& body) {
  const bool random = options.faults.settle_seed();
  options.check.settings.seed = options.faults.faults.seed;
  if (options.check.enabled) return check::run_checked(options.check, body);
  if (random && (options.faults.faults.any() || std::ranges::any_of(options.rules, &ParsedRule::is_random)))
    std::cerr << "roce: the faults have --seed " << options.faults.faults.seed << '\n';
  return body();
}

// With no hosts, it runs on a private daemon.
int run_on_own_daemons(const cluster::Shape& shape, const LaunchOptions& options, RunRecord& record) {
  return shape.hosts == 0 ? run_private(options, record) : cluster::run_cluster(shape, options, record);
}

int launch_own(const cluster::Shape& shape, LaunchOptions& options, const SweepOptions* sweeping = nullptr) {
  for (const ParsedRule& rule : options.rules) check_host(rule, shape.hosts);
  return launch(options, [&] {
    if (sweeping != nullptr) return sweep(*sweeping, options, std::bind_front(run_on_own_daemons, shape));
    RunRecord record(options);
    return run_on_own_daemons(shape, options, record);
  });
}

int dispatch(int argc, char** argv) {
  const Words words(argv + 1, argv + argc);
  if (words.size() >= 2 && words[0] == "cluster" && words[1] == "exec" &&
      (words.size() == 2 || (words[2] != "--help" && words[2] != "-h"))) {
    return cluster::exec_on_host({words.begin() + 2, words.end()});
  }

  if (const char* named = std::getenv("ROCED_SOCKET")) setenv("ROCED_SOCKET", ipc::expand_home(named).c_str(), 1);
  std::string socket = ipc::find_socket_path();
  LaunchOptions options;
  bool own_daemon = false, socket_named = false;
  cluster::Shape shape, swept{.hosts = 0};
  SweepOptions sweep_options;

  CLI::App app("Runs programs on a Roced daemon, and looks at one.", "roce");
  app.set_version_flag("--version", std::string("roce ") + roced::ipc::version_and_commit());
  app.fallthrough()->require_subcommand(0, 1);
  const auto name_socket = [&](const std::string& path) {
    socket = ipc::expand_home(path);
    socket_named = true;
    setenv("ROCED_SOCKET", socket.c_str(), 1);  // naming it, either way, is what makes another user's daemon trusted
  };
  const auto add_socket_option = [&](CLI::App& command) {
    return command.add_option_function<std::string>("--socket", name_socket,
                                                    "The daemon's control socket; also ROCED_SOCKET");
  };
  add_socket_option(app)->default_str(socket);
  CLI::App* run_command =
      app.add_subcommand("run", "Run a command with the devices visible: roce run [--private] -- CMD");
  run_command->add_flag("--private", own_daemon, "Start a daemon for the command's lifetime");
  add_launch_options(*run_command, options);
  CLI::App* cluster_command = cluster::add_cluster_command(app, shape, options);
  CLI::App* sweep_command =
      app.add_subcommand("sweep", "Run a test once for each call that it makes, and fail that call: roce sweep -- CMD");
  add_sweep_options(*sweep_command, sweep_options);
  cluster::add_shape_options(*sweep_command, swept);
  add_launch_options(*sweep_command, options);
  // These keep unknown flags for the daemon, so none falls through to the program's own.
  for (CLI::App* command : {run_command, cluster_command, sweep_command}) add_socket_option(*command)->group("");
  add_observe_commands(app, socket);
  add_doctor_command(app, socket);
  cluster::add_cluster_faults(*add_fault_commands(app, socket));

  // Everything after -- is the command's, whatever it looks like.
  char** dashes = std::find(argv, argv + argc, std::string_view("--"));
  if (dashes != argv + argc) options.command.assign(dashes + 1, argv + argc);
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  }

  if (app.get_subcommands().empty()) throw CLI::ValidationError("name a command, such as run, status or top");
  if (cluster_command->parsed()) {
    if (!cluster_command->get_subcommands().empty()) throw CLI::ValidationError("exec must follow cluster directly");
    settle(options, *cluster_command, "roce cluster -n 3 -- bash");
    if (socket_named) throw CLI::ValidationError("a cluster cannot be used with --socket");
    return launch_own(shape, options);
  }
  if (sweep_command->parsed()) {
    settle(options, *sweep_command, "roce sweep -- ./my-test");
    if (socket_named || options.check.enabled || !options.trace.empty() || !options.capture.empty())
      throw CLI::ValidationError(
          "a sweep takes no --socket, --check, --trace or --capture; add them to a run that it lists");
    if (swept.hosts == 0 && (swept.rails != 1 || swept.ipv6))
      throw CLI::ValidationError("--rails and --ipv6 need --hosts");
    return launch_own(swept, options, &sweep_options);
  }
  if (!run_command->parsed()) return 0;  // the others have run as they were parsed
  settle(options, *run_command, "roce run --private -- ibv_devinfo");
  if (own_daemon) {
    if (socket_named) throw CLI::ValidationError("--private cannot be used with --socket");
    return launch_own({.hosts = 0}, options);
  }
  if (!options.daemon_flags.empty())
    throw CLI::ValidationError(options.daemon_flags.front() + " is no flag of run; a daemon's flags need --private");
  if (options.faults.faults.any() || !options.rules.empty() || !options.capture.empty())
    throw CLI::ValidationError("faults and --capture need --private; or use `roce fault` or `roce capture`");
  if (!options.trace.empty()) throw CLI::ValidationError("--trace needs --private");
  return launch(options, [&] { return run_shared(socket, options); });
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
