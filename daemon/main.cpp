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

// Nothing of the running daemon's is touched yet.
server::Introduction meet(server::OtherDaemon& old, const Config& config) {
  old.ask(ipc::Type::kIntroduce);
  auto introduction = old.receive().get<server::Introduction>();
  require_same(introduction.fixed_settings, config.fixed_settings);
  service::SystemdNotifier::adopt(introduction.environment);
  if (introduction.metrics_address != config.metrics) introduction.metrics = {};
  return introduction;
}

void take_over(server::Server& server, server::OtherDaemon& old, pid_t its_pid, const Config& config) try {
  const std::chrono::duration<double, std::milli> pause = server.take_over(old, [&] {
    if (config.user) service::become(*config.user);
    service::drop_privileges(config.network);
  });
  spdlog::info("took over from process {}, after a pause of {:.1f} ms", its_pid, pause.count());
} catch (const std::exception& error) {
  std::cerr << "roced: cannot take over: " << error.what() << '\n';
  std::_Exit(1);
}

// Unwinding would free the stacks of waiting jobs while workers still run their commands.
std::optional<pid_t> run(server::Server& server) try { return server.run(); } catch (const std::exception& error) {
  std::cerr << "roced: " << error.what() << '\n';
  std::_Exit(1);
}

void serve(const Config& config) {
  ipc::Fd starter = config.detach ? service::detach() : ipc::Fd();
  service::prepare_surroundings();
  std::optional<server::OtherDaemon> old;
  if (config.network.takes_over) old = server::OtherDaemon::connect_to(config.socket, config.user);
  server::Introduction inherited = old ? meet(*old, config) : server::Introduction{};

  const sigset_t stop_signals = block_stop_signals();
  std::optional<service::Log> log(config.log_level);
  server::Listener listener = old ? server::Listener(config.socket, config.socket_access, std::move(inherited.socket),
                                                     std::move(inherited.lock))
                                  : server::Listener(config.socket, config.socket_access, config.user);
  const net::DeadlineCleanup socket_files([&] { listener.abandon(); });
  control::SharedState shared(config);
  if (!old) {
    if (config.user) service::become(*config.user);
    shared.device_tree.update();  // its files are that user's
  }
  server::Server server(shared, listener, stop_signals);
  server.introduction = {0,
                         config.fixed_settings,
                         service::SystemdNotifier::environment(),
                         listener.socket_fd().duplicate(),
                         listener.lock_fd().duplicate(),
                         config.metrics,
                         std::move(inherited.metrics)};
  observe::QpFailureLog qp_failures(server.daemon());
  server.on_readable(qp_failures.fd(), [&] { qp_failures.write_pending(); });
  const server::CounterFiles counter_files(server, qp_failures.counts());
  std::optional<server::MetricsServer> metrics;
  if (ipc::Fd& socket = server.introduction.metrics; !config.metrics.empty()) {
    if (!socket) socket = server::MetricsServer::listen_at(config.metrics);
    metrics.emplace(server, socket, config.metrics_clients);
  }
  old ? take_over(server, *old, inherited.pid, config) : service::drop_privileges(config.network);
  old.reset();
  const service::SystemdNotifier systemd(server, describe(shared, config));
  spdlog::info("ready: {}", describe(shared, config));
  if (starter && write(starter.get(), "", 1) == 1) starter = {};

  if (const std::optional<pid_t> next_daemon = run(server)) {
    service::SystemdNotifier::pass_on_to(*next_daemon);
    log.reset();
    service::give_way();
    std::_Exit(0);
  }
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
