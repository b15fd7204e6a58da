#include <spdlog/spdlog.h>

#include <csignal>
#include <iostream>

#include "daemon/config/config.h"
#include "daemon/net/driver_deadline.h"
#include "daemon/observe/qp_failure_log.h"
#include "daemon/server/counter_files.h"
#include "daemon/server/metrics_server.h"
#include "daemon/server/server.h"
#include "daemon/service/log.h"
#include "daemon/service/privileges.h"
#include "daemon/service/surroundings.h"
#include "daemon/service/systemd_notifier.h"

namespace roced {
namespace {

// Must run before any thread starts, so that all inherit the mask.
sigset_t block_stop_signals() {
  const sigset_t signals = net::stop_signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // the reader of the log may go
  return signals;
}

std::string describe(const control::SharedState& shared, const Config& config) {
  std::string names;
  for (const net::Device& device : shared.network.devices()) {
    names += (device.number == 0 ? "" : &device == &shared.network.devices().back() ? " and " : ", ") + device.name;
  }
  return fmt::format("{} on {} worker{}, at {}", names, config.workers(), config.workers() == 1 ? "" : "s",
                     config.socket);
}

void serve(const Config& config) {
  const sigset_t stop_signals = block_stop_signals();
  service::prepare_surroundings();
  const service::Log log(config.log_level);
  server::Listener listener(config.socket, config.socket_access, config.user);
  const net::DeadlineCleanup socket_files([&] { listener.abandon(); });
  control::SharedState shared(config);
  if (config.user) service::become(*config.user);
  shared.device_tree.update();  // its files are that user's
  server::Server server(shared, listener, stop_signals);
  observe::QpFailureLog qp_failures(server.daemon());
  server.on_readable(qp_failures.fd(), [&] { qp_failures.write_pending(); });
  const server::CounterFiles counter_files(server, qp_failures.counts());
  std::optional<server::MetricsServer> metrics;
  if (!config.metrics.empty()) metrics.emplace(server, config.metrics, config.metrics_clients);
  service::drop_privileges(config.network);
  const service::SystemdNotifier systemd(server, describe(shared, config));
  spdlog::info("ready: {}", describe(shared, config));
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
  } catch (const roced::ipc::Error& error) {
    const bool unexplained = std::string_view(error.what()).ends_with(std::generic_category().message(EMFILE));
    std::cerr << "roced: " << error.what() << (unexplained ? "; raise `ulimit -n`\n" : "\n");
    return 1;
  } catch (const std::exception& error) {
    std::cerr << "roced: " << error.what() << '\n';
    return 1;
  }
}
