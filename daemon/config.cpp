#include "daemon/config.h"

#include <sched.h>

#include <CLI/CLI.hpp>
#include <charconv>

#include "ipc/bounds.h"
#include "ipc/socket.h"

namespace roced {

std::vector<unsigned> parse_cores(const std::string& list) {
  const auto fail = [&](const std::string& reason) {
    return std::invalid_argument("--cores '" + list + "': " + reason);
  };
  const auto number = [&](std::string_view text) {
    unsigned core = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), core);
    if (error != std::errc() || end != text.end() || core >= CPU_SETSIZE) {
      throw fail("'" + std::string(text) + "' is not a core number; write a list such as 0,2-3");
    }
    return core;
  };
  std::vector<unsigned> cores;
  for (size_t start = 0; start <= list.size();) {
    const std::string_view item = std::string_view(list).substr(start, list.find(',', start) - start);
    const size_t dash = item.find('-');
    const unsigned first = number(item.substr(0, dash));
    const unsigned last = dash == std::string_view::npos ? first : number(item.substr(dash + 1));
    if (last < first) throw fail("the range " + std::string(item) + " runs backwards");
    for (unsigned core = first; core <= last; core++) {
      if (std::ranges::count(cores, core) != 0) throw fail("core " + std::to_string(core) + " is listed twice");
      cores.push_back(core);
    }
    start += item.size() + 1;
  }
  if (cores.size() > ipc::kMaxWorkers) throw fail("at most " + std::to_string(ipc::kMaxWorkers) + " cores can be used");
  return cores;
}

std::optional<Config> parse_arguments(int argc, const char* const* argv) {
  Config config;
  config.socket = ipc::default_socket_path();
  std::string cores, idle = "sleep";
  CLI::App app("Roced: an RDMA NIC made of software. Serves roced0 and roced1, joined to each other.", "roced");
  app.set_version_flag("--version", "roced " ROCED_VERSION);
  app.add_option("--socket", config.socket, "The control socket; also ROCED_SOCKET")->capture_default_str();
  const CLI::Option* cores_option = app.add_option("--cores", cores, "Pin one worker to each core, as in 0,2-3");
  app.add_option("--idle", idle, "What a worker does without work")
      ->check(CLI::IsMember({"sleep", "poll"}))
      ->capture_default_str();
  app.add_flag("--strict-keys", config.strict_keys,
               "Fail binds and fast registrations that repeat the tag or carry foreign upper bits");
  app.add_option("--log-level", config.log_level, "How much to write to standard error")
      ->check(CLI::IsMember({"debug", "info", "warn", "error", "off"}))
      ->capture_default_str();
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw std::invalid_argument(std::string(error.what()) + " (see roced --help)");
  }
  if (cores_option->count() != 0) config.cores = parse_cores(cores);
  if (idle == "poll") config.idle = worker::Idle::kPoll;
  return config;
}

}  // namespace roced
