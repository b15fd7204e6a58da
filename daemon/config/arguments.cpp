#include <CLI/CLI.hpp>
#include <iostream>

#include "daemon/config/config.h"
#include "daemon/config/config_file.h"
#include "daemon/config/config_text.h"
#include "ipc/socket.h"
#include "ipc/support/suggest.h"
#include "ipc/version.h"

namespace roced {
namespace {

using config::Assignment;
using config::Assignments;
using config::Setting;

constexpr const char* kSystemConfig = "/etc/roced/roced.toml";

void add_flag_for(CLI::App& app, const Setting& setting, Assignments& given) {
  const auto take = [&](const std::string& text) { given.push_back({&setting, text, ""}); };
  const std::string flag = "--" + setting.name;
  CLI::Option* option = nullptr;
  if (setting.type == Setting::Type::kSwitch) {
    option = app.add_flag_function(
        flag, [take](int64_t count) { take(count > 0 ? "true" : "false"); }, setting.help);
  } else {
    option = app.add_option_function<std::string>(flag, take, setting.help)->type_name(setting.value_name);
  }
  // These may come many times, and their order matters.
  if (setting.scope != Setting::Scope::kDaemon || setting.type == Setting::Type::kRepeated) option->trigger_on_parse();
  option->group(setting.group);
}

std::string explain_extra(const std::string& word) {
  if (!word.starts_with("--")) return "'" + word + "' belongs to no flag";
  std::vector<std::string> flags{"--config", "--check-config", "--take-over", "--detach", "--help", "--version"};
  for (const Setting& setting : config::settings()) flags.push_back("--" + setting.name);
  const std::optional<std::string> meant = ipc::nearest(word.substr(0, word.find('=')), flags);
  return "there is no flag " + word + (meant ? "; did you mean " + *meant + "?" : "");
}

// A flag replaces the key of its name, and any port among the flags replaces all the file's ports.
Assignments merge(Assignments file, const Assignments& flags) {
  const auto of_port = [](const Assignment& item) { return item.setting->scope != Setting::Scope::kDaemon; };
  for (const Assignment& flag : flags) {
    std::erase_if(file,
                  [&](const Assignment& key) { return of_port(flag) ? of_port(key) : key.setting == flag.setting; });
  }
  file.insert(file.end(), flags.begin(), flags.end());
  return file;
}

}  // namespace

void require_same(const std::map<std::string, std::string>& running, const std::map<std::string, std::string>& wanted) {
  std::map all = running;
  all.insert(wanted.begin(), wanted.end());
  std::vector<std::string> faults;
  for (const auto& item : all) {
    const auto shown = [&](const auto& in) {
      return in.contains(item.first) ? "'" + in.at(item.first) + "'" : "not set";
    };
    if (shown(running) != shown(wanted))
      faults.push_back(item.first + " is " + shown(running) + " and would be " + shown(wanted) +
                       ", which needs a restart");
  }
  config::refuse_if_any(faults);
}

std::optional<Config> parse_arguments(int argc, const char* const* argv) {
  CLI::App app("Roced: an RDMA NIC made of software. With no port, it serves roced0 and roced1, joined to each other.",
               "roced");
  std::string path, checked_path;
  Assignments given;
  app.set_version_flag("--version", std::string("roced ") + ipc::version_and_commit());
  const CLI::Option* named =
      app.add_option("--config", path, "Read settings from a TOML file; flags win")->type_name("FILE");
  const CLI::Option* check =
      app.add_option("--check-config", checked_path,
                     std::string("Check the settings, print them and exit; alone, it checks ") + kSystemConfig)
          ->type_name("[FILE]")
          ->expected(0, 1);
  bool take_over = false, detach = false;
  app.add_flag("--take-over", take_over, "Take the running daemon's place, with its programs and connections");
  app.add_flag("--detach", detach, "Go on in the background, and return once the daemon is ready");
  for (const Setting& setting : config::settings()) add_flag_for(app, setting, given);
  try {
    app.allow_extras()->parse(argc, argv);
    if (!app.remaining().empty()) throw CLI::ValidationError(explain_extra(app.remaining().front()));
    if (*named && !checked_path.empty()) throw CLI::ValidationError("name one file, not two");
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw std::invalid_argument(std::string(error.what()) + " (see roced --help)");
  }
  if (*check && !*named) path = checked_path.empty() && given.empty() ? kSystemConfig : checked_path;

  Assignments from_file = *named || !path.empty() ? config::read_config_file(ipc::expand_home(path)) : Assignments{};
  // The variable is the default, and outranks the file.
  if (const char* socket = secure_getenv("ROCED_SOCKET"); socket != nullptr && *socket != '\0') {
    std::erase_if(from_file, [](const Assignment& key) { return key.setting->name == "socket"; });
  }
  // So is this one, which reaches the daemon of `roce run --private`.
  if (const char* table = secure_getenv("ROCED_GID_TABLE"); table != nullptr && *table != '\0') {
    const Setting& setting = *std::ranges::find(config::settings(), "gid-table", &Setting::name);
    from_file = merge(std::move(from_file), {{&setting, table, "ROCED_GID_TABLE"}});
  }
  const Assignments all = merge(std::move(from_file), given);
  Config config = config::configure(all);
  config.network.takes_over = take_over;
  config.detach = detach;
  if (!*check) return config;
  std::cout << "# These settings are valid.\n" << config::to_toml(all);
  return std::nullopt;
}

}  // namespace roced
