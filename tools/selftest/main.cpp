// roce-selftest: does a port that has just been set up carry full-size frames both ways, on every queue? It uses only
// public verbs, so the other end may be any RoCE device.
#include <fmt/format.h>
#include <netdb.h>

#include <CLI/CLI.hpp>
#include <deque>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>

#include "ipc/connection.h"
#include "ipc/version.h"
#include "tools/selftest/measure.h"

namespace roced::selftest {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds kTimeout = 20s;
// RSS chooses a queue by a hash, so it takes many connections to meet them all.
constexpr uint32_t kConnectionsPerWorker = 8, kMostConnections = 1024;

struct Frames {
  uint64_t sent, received;
};

// Empty unless this runs under `roce run`.
nlohmann::json daemon_status() {
  const char* socket = std::getenv("ROCED_SOCKET");
  return socket != nullptr ? nlohmann::json::parse(ipc::Connection(socket).call(ipc::Status{}))
                           : nlohmann::json::object();
}

// Of each worker.
std::vector<Frames> count_frames() {
  std::vector<Frames> counts;
  for (const auto& worker : daemon_status().value("workers", nlohmann::json::array())) {
    counts.push_back({worker.value("frames_sent", uint64_t{0}), worker.value("frames_received", uint64_t{0})});
  }
  return counts;
}

// Prints what each worker has done since `before`, and gives how many sent nothing.
size_t report_workers(const std::vector<Frames>& before) {
  const std::vector<Frames> after = count_frames();
  size_t idle = 0;
  for (size_t worker = 0; worker < std::min(before.size(), after.size()); worker++) {
    const uint64_t sent = after[worker].sent - before[worker].sent;
    fmt::print("worker {} sent {} frames and received {}\n", worker, sent,
               after[worker].received - before[worker].received);
    idle += sent == 0 ? 1 : 0;
  }
  return idle;
}

using Address = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Address look_up(const std::string& host, uint16_t port) {
  addrinfo* found = nullptr;
  const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), nullptr, &found);
  if (error != 0) throw ipc::Error(EINVAL, host + ": " + gai_strerror(error));
  return {found, freeaddrinfo};
}

void serve(uint16_t port) {
  const Channel channel;
  const std::unique_ptr<rdma_cm_id, int (*)(rdma_cm_id*)> listener(channel.make_id(), rdma_destroy_id);
  if (rdma_bind_addr(listener.get(), look_up("::", port)->ai_addr) != 0 || rdma_listen(listener.get(), 16) != 0) {
    if (errno == EADDRNOTAVAIL) errno = EADDRINUSE;  // which is what it means of a wildcard
    ipc::throw_errno(fmt::format("listening on port {}", port));
  }
  fmt::print("waiting; on the other host, run roce-selftest with this one's address\n");
  std::fflush(stdout);
  const std::vector<Frames> before = count_frames();
  std::deque<Connection> connections;
  // The client keeps every connection until it has finished.
  for (Event event{}; event.type != RDMA_CM_EVENT_DISCONNECTED;) {
    event = channel.next(connections.empty() ? -1ms : 3 * kTimeout);
    if (event.type != RDMA_CM_EVENT_CONNECT_REQUEST) continue;
    Connection& connection = connections.emplace_back(event.id);
    Greeting::in(event);
    ipc::require(connections.size() <= kMostConnections, E2BIG, "the peer makes too many connections");
    rdma_conn_param parameters = connection.parameters(kConnectionsPerWorker * before.size());
    if (rdma_accept(event.id, &parameters) != 0) ipc::throw_errno("rdma_accept");
  }
  report_workers(before);
  fmt::print("served {} connections; the other host has the verdict\n", connections.size());
}

// Gives the server's greeting.
Greeting connect(const Channel& channel, sockaddr* address, std::deque<Connection>& connections) {
  const auto await = [&](int result, rdma_cm_event_type wanted, const char* meaning) {
    if (result != 0) ipc::throw_errno(meaning);
    Event event = channel.next(kTimeout);
    ipc::require(event.type != RDMA_CM_EVENT_REJECTED, ECONNREFUSED,
                 "small frames pass, but nobody listens; start roce-selftest on the other host first");
    if (event.type != wanted) throw ipc::Error(EIO, fmt::format("{} ({})", meaning, rdma_event_str(event.type)));
    return event;
  };
  std::unique_ptr<rdma_cm_id, int (*)(rdma_cm_id*)> id(channel.make_id(), rdma_destroy_id);
  constexpr const char* kUnreachable = "the peer cannot be reached; check the link, the addresses and the VLAN";
  await(rdma_resolve_addr(id.get(), nullptr, address, 5000), RDMA_CM_EVENT_ADDR_RESOLVED, kUnreachable);
  await(rdma_resolve_route(id.get(), 5000), RDMA_CM_EVENT_ROUTE_RESOLVED, kUnreachable);
  Connection& connection = connections.emplace_back(id.release());
  rdma_conn_param parameters = connection.parameters(0);
  return Greeting::in(await(rdma_connect(connection.id(), &parameters), RDMA_CM_EVENT_ESTABLISHED,
                            "the peer does not answer RoCE frames; check that UDP port 4791 is open, and run "
                            "`roce doctor` on both hosts"));
}

uint32_t path_mtu(const Connection& connection) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr shape{};
  if (ibv_query_qp(connection.id()->qp, &attributes, IBV_QP_PATH_MTU, &shape) != 0) ipc::throw_errno("ibv_query_qp");
  return 128U << attributes.path_mtu;
}

// Small frames go first, to tell a dead queue from a narrow link.
void exercise(Connection& connection) {
  for (const uint32_t length : {8U, 32U << 10}) {
    const std::span<uint8_t> bytes = connection.bytes().first(length);
    const auto transfer = [&](ibv_wr_opcode opcode, const char* way) {
      connection.post(opcode, length);
      const ibv_wc_status status = connection.await();
      if (status == IBV_WC_SUCCESS) return;
      const uint32_t mtu = path_mtu(connection);
      const std::string text =
          length < mtu ? "it connects, but carries nothing; a queue may be dead, so try --queues 1"
                       : fmt::format(
                             "small frames pass, but those with {} bytes do not {}; every NIC and switch on the way "
                             "needs an MTU of {}",
                             mtu, way, mtu + 84);
      throw ipc::Error(EIO, fmt::format("{} ({})", text, ibv_wc_status_str(status)));
    };
    std::ranges::generate(bytes, std::minstd_rand(std::random_device()()));
    const std::vector<uint8_t> written(bytes.begin(), bytes.end());
    transfer(IBV_WR_RDMA_WRITE, "reach the peer");
    std::ranges::fill(bytes, 0);
    transfer(IBV_WR_RDMA_READ, "come back");
    ipc::require(std::ranges::equal(bytes, written), EIO, "the bytes that were read back are not those written");
  }
}

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 2);
  }
  return "unknown";
}

uint64_t count_resends() {
  uint64_t count = 0;
  for (const auto& worker : daemon_status().value("workers", nlohmann::json::array()))
    count += worker.value("recoveries", uint64_t{0}) + worker.value("repairs", uint64_t{0});
  return count;
}

struct Options {
  std::string host;
  uint16_t port = 18516;
  bool measures = false, json = false;
  double seconds = 2;
};

// It takes one connection for each worker of the host that has more.
void report_speed(std::deque<Connection>& connections, const Options& options) {
  std::vector<Connection*> used(std::max<size_t>(connections.size() / kConnectionsPerWorker, 1));
  for (size_t i = 0; i < used.size(); i++) used[i] = &connections[i];
  const uint64_t resends = count_resends();
  const nlohmann::ordered_json figures = measure(used, std::chrono::duration<double>(options.seconds));

  const std::string device = ibv_get_device_name(used.front()->id()->verbs->device);
  nlohmann::ordered_json facts{{"Version", ROCED_VERSION},
                               {"Processor", processor_name()},
                               {"Device", device},
                               {"RoCE MTU", path_mtu(*used.front())},
                               {"Connections", used.size()}};
  const nlohmann::json status = daemon_status();
  for (const auto& own : status.value("devices", nlohmann::json::array())) {
    if (own.at("name") != device) continue;
    const char* memory = std::getenv("ROCED_MEMORY");
    facts.update({{"Driver", own.value("driver", nlohmann::json())},
                  {"Workers", status.at("workers").size()},
                  {"ROCED_MEMORY", memory != nullptr ? memory : "not set"},
                  {"Losses mended", count_resends() - resends}});
  }
  options.json ? fmt::print("{}\n", nlohmann::ordered_json{{"setup", facts}, {"figures", figures}}.dump())
               : print_tables(facts, figures);
}

void call(const Options& options) {
  const Address address = look_up(options.host, options.port);
  const Channel channel;
  const std::vector<Frames> before = count_frames();
  std::deque<Connection> connections;
  size_t wanted = kConnectionsPerWorker * std::max<size_t>(before.size(), 1);
  for (size_t number = 1; number <= wanted; number++) {
    try {
      const Greeting peer = connect(channel, address->ai_addr, connections);
      wanted = std::min<size_t>(std::max<size_t>(wanted, peer.connections), kMostConnections);
      connections.back().peer = peer;
      exercise(connections.back());
    } catch (const ipc::Error& error) {
      report_workers(before);
      throw ipc::Error(error.code(), fmt::format("connection {} of {}: {}", number, wanted, error.what()));
    }
  }
  ipc::require(report_workers(before) == 0, EAGAIN,
               "all that was tried works, but a worker got no connection; try again while the daemon is idle");
  if (options.measures) report_speed(connections, options);
  fmt::print("PASS: {} carried frames of {} bytes both ways, on {} connections to {}\n",
             ibv_get_device_name(connections.front().id()->verbs->device), path_mtu(connections.front()), wanted,
             options.host);
}

}  // namespace
}  // namespace roced::selftest

int main(int argc, char** argv) {
  try {
    roced::selftest::Options options;
    CLI::App app("Checks that a port carries full-size frames both ways, on every queue.", "roce-selftest");
    app.set_version_flag("--version", std::string("roce-selftest ") + roced::ipc::version_and_commit());
    CLI::Option* server = app.add_option("SERVER", options.host,
                                         "The address of the host where it is already running. Without one it waits.");
    app.add_option("--port", options.port, "The connection manager's port")->capture_default_str();
    CLI::Option* measures =
        app.add_flag("--measure", options.measures, "Then measure the port's speed, and print it as a table")
            ->needs(server);
    app.add_option("--seconds", options.seconds, "For each kind of traffic")
        ->capture_default_str()
        ->check(CLI::Range(0.01, 10.0))
        ->needs(measures);
    app.add_flag("--json", options.json, "Print a line of JSON in place of the table")->needs(measures);
    try {
      app.parse(argc, argv);
    } catch (const CLI::Success& request) {
      return app.exit(request);
    }
    options.host.empty() ? roced::selftest::serve(options.port) : roced::selftest::call(options);
    return 0;
  } catch (const CLI::ParseError& error) {
    std::fprintf(stderr, "roce-selftest: %s (see roce-selftest --help)\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    std::printf("FAIL: %s\n", error.what());
    return 1;
  }
}
