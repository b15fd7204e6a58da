#include "daemon/server/metrics_server.h"

#include <fcntl.h>
#include <microhttpd.h>
#include <netdb.h>
#include <spdlog/spdlog.h>
#include <sys/timerfd.h>

#include "daemon/observe/metrics.h"
#include "daemon/server/listen_address.h"

namespace roced::server {
namespace {

// Scrapes this close together share an answer, so that a flood of them costs the workers nothing.
constexpr transport::Time kFreshFor = std::chrono::milliseconds(100);

std::string url_of(const ipc::Fd& listener) {
  ListenAddress address{};
  socklen_t size = sizeof address;
  std::array<char, NI_MAXHOST> host{}, port{};
  getsockname(listener.get(), &address.any, &size);
  getnameinfo(&address.any, size, host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  const bool ipv6 = address.any.sa_family == AF_INET6;
  return fmt::format("http://{}{}{}:{}/metrics", ipv6 ? "[" : "", host.data(), ipv6 ? "]" : "", port.data());
}

MHD_Response* make_response(std::string text) {
  MHD_Response* response = MHD_create_response_from_buffer(text.size(), text.data(), MHD_RESPMEM_MUST_COPY);
  if (response == nullptr) throw std::bad_alloc();
  MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8");
  MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
  return response;
}

}  // namespace

struct MetricsServer::Handler {
  // MHD_NO closes the connection. An exception must not pass through the library.
  static MHD_Result answer(void* server, MHD_Connection* connection, const char* path, const char* method,
                           const char* /*version*/, const char* /*body*/, size_t* /*size*/, void** /*state*/) try {
    const bool reads = std::string_view(method) == "GET" || std::string_view(method) == "HEAD";
    if (reads && std::string_view(path) == "/metrics") {
      return MHD_queue_response(connection, MHD_HTTP_OK, static_cast<MetricsServer*>(server)->metrics());
    }
    const Response refusal(make_response("Use GET /metrics\n"), MHD_destroy_response);
    return MHD_queue_response(connection, reads ? MHD_HTTP_NOT_FOUND : MHD_HTTP_METHOD_NOT_ALLOWED, refusal.get());
  } catch (const std::exception&) {
    return MHD_NO;
  }
};

ipc::Fd MetricsServer::listen_at(const std::string& address) {
  const ListenAddress own = parse_listen_address(address);
  ipc::Fd listener(socket(own.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  if (!listener || setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(listener.get(), &own.any, sizeof own) != 0 || listen(listener.get(), SOMAXCONN) != 0) {
    ipc::throw_errno("--metrics: cannot listen at " + address);
  }
  return listener;
}

MetricsServer::MetricsServer(Server& server, const ipc::Fd& listener, bool with_clients)
    : server_(server),
      with_clients_(with_clients),
      timer_(ipc::make_timer()),
      latest_(nullptr, MHD_destroy_response),
      http_(nullptr, MHD_stop_daemon) {
  const int given = fcntl(listener.get(), F_DUPFD_CLOEXEC, 0);  // the library closes it
  if (given < 0) ipc::throw_errno("--metrics");
  http_.reset(MHD_start_daemon(MHD_USE_EPOLL, 0, nullptr, nullptr, Handler::answer, this, MHD_OPTION_LISTEN_SOCKET,
                               given, MHD_OPTION_CONNECTION_LIMIT, kMaxConnections, MHD_OPTION_CONNECTION_TIMEOUT,
                               kIdleSeconds, MHD_OPTION_END));
  ipc::require(http_ != nullptr, EIO, "--metrics: cannot start the HTTP server");
  http_fd_ = MHD_get_daemon_info(http_.get(), MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
  for (const int fd : {http_fd_, timer_.get()}) server_.on_readable_as_job(fd, [this] { run(); });
  spdlog::info("metrics at {}", url_of(listener));
}

MetricsServer::~MetricsServer() {
  for (const int fd : {http_fd_, timer_.get()}) server_.forget(fd);
}

void MetricsServer::run() {
  // At its limit the library stops listening, and it starts again only in the run after the one that made room.
  MHD_run(http_.get());
  MHD_run(http_.get());
  MHD_UNSIGNED_LONG_LONG wait_ms = 0;
  itimerspec when{};  // never. Setting the timer also clears it.
  if (MHD_get_timeout(http_.get(), &wait_ms) == MHD_YES) {
    when.it_value = {static_cast<time_t>(wait_ms / 1000), static_cast<long>(wait_ms % 1000 * 1'000'000 + 1)};
  }
  timerfd_settime(timer_.get(), 0, &when, nullptr);
}

MHD_Response* MetricsServer::metrics() {
  if (worker::clock_now() >= fresh_until_) {
    latest_.reset(make_response(observe::render_metrics(server_.daemon(), with_clients_)));
    fresh_until_ = worker::clock_now() + kFreshFor;
  }
  return latest_.get();
}

}  // namespace roced::server
