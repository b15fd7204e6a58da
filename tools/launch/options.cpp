#include "tools/launch/options.h"

#include "ipc/device_tree.h"
#include "tools/run.h"

namespace roced::tools {

void add_launch_options(CLI::App& subcommand, LaunchOptions& options) {
  subcommand.fallthrough(false)->allow_extras();
  subcommand.footer("Any other flag goes to the daemons that are started, as in --strict-keys or --config FILE.");
  subcommand.add_flag("--require-traffic", options.require_traffic, "Fail if no frame crossed a device");
  subcommand.add_flag("-v,--verbose", options.verbose, "Print the environment variables that are set for the command");
  subcommand.add_flag_callback(
      "--hide-real-devices", [] { setenv(ipc::kHideRealDevices, "1", 1); }, "Show the command only Roced's devices");
  subcommand.add_option("--capture", options.capture, "Write the frames as pcapng, in a file for each device")
      ->type_name("FILE");
  CLI::Option* trace =
      subcommand.add_option("--trace", options.trace, "Write a timeline of the run, for Perfetto")->type_name("FILE");
  subcommand.add_option("--trace-events", options.trace_events, "How many events it holds")
      ->check(CLI::Range(1, 100'000'000).description(""))
      ->type_name("N")
      ->capture_default_str()
      ->needs(trace);
  subcommand
      .add_option_function<std::string>(
          "--fault", [&](const std::string& text) { options.rules.push_back(parse_rule(text)); },
          "Inject an exact fault, as in call=ibv_reg_mr,nth=4,errno=ENOMEM; may be repeated")
      ->trigger_on_parse()
      ->type_name("RULE");
  check::add_options(subcommand, options.check);
  add_fault_options(subcommand, options.faults);
}

bool has_daemon_flag(const LaunchOptions& options, const std::string& flag) {
  return std::ranges::any_of(options.daemon_flags,
                             [&](const std::string& word) { return word.substr(0, word.find('=')) == flag; });
}

// A flag would outrank what the user's file says.
bool leaves_to_us(const LaunchOptions& options, const std::string& flag) {
  return !has_daemon_flag(options, flag) && !has_daemon_flag(options, "--config");
}

Words daemon_command(const LaunchOptions& options, const std::string& socket, const Words& flags) {
  Words words{find_daemon(), "--socket", socket};
  words.insert(words.end(), flags.begin(), flags.end());
  if (leaves_to_us(options, "--log-level")) words.insert(words.end(), {"--log-level", "warn"});
  words.insert(words.end(), options.daemon_flags.begin(), options.daemon_flags.end());
  return words;
}

}  // namespace roced::tools
