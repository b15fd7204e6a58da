#include <spdlog/async.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <csignal>
#include <iostream>

#include "daemon/config.h"
#include "daemon/control/server.h"

namespace roced {
namespace {

// Must run before any thread starts, so that all inherit the mask.
sigset_t block_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // a client may close an event pipe
  return signals;
}

// Lines go through a thread of their own, so that a standard error that nobody reads cannot stall clients.
void start_logging(const std::string& level) {
  spdlog::init_thread_pool(1024, 1);
  spdlog::set_default_logger(spdlog::create_async_nb<spdlog::sinks::stderr_color_sink_mt>("roced"));
  spdlog::set_pattern("%H:%M:%S.%e roced %^%l%$: %v");
  spdlog::set_level(spdlog::level::from_str(level));
}

void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void serve(const Config& config) {
  const sigset_t stop_signals = block_stop_signals();
  start_logging(config.log_level);
  raise_descriptor_limit();
  control::Listener listener(config.socket);
  control::Nic nic(config);
  control::Server server(nic, listener, stop_signals);
  spdlog::info("ready: roced0 and roced1 on {} worker{}, at {}", config.workers(), config.workers() == 1 ? "" : "s",
               config.socket);
  server.run();
}

}  // namespace
}  // namespace roced

int main(int argc, char** argv) {
  try {
    if (const std::optional<roced::Config> config = roced::parse_arguments(argc, argv)) roced::serve(*config);
    return 0;
  } catch (const std::invalid_argument& error) {
    std::cerr << "roced: " << error.what() << '\n';
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "roced: " << error.what() << '\n';
    return 1;
  }
}
