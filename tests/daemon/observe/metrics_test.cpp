#include <fstream>

#include "daemon/server/listen_address.h"
#include "tests/daemon/observe/operator.h"

namespace roced::test {
namespace {

// A daemon with metrics on a free port.
struct Scraped {
  explicit Scraped(const std::string& flags = "") : daemon("--metrics 0 " + flags) {
    const std::string log = daemon.log(), start = "metrics at http://";
    REQUIRE_THAT(log, Contains(start));
    const size_t first = log.find(start) + start.size();
    address = log.substr(first, log.find('/', first) - first);
  }

  std::string get(const std::string& path = "/metrics", const std::string& flags = "") const {
    return shell("curl -sS --noproxy '*' -m 60 " + flags + " http://" + address + path).text;
  }

  ipc::Fd connect_and_send(const std::string& bytes) const {
    const server::ListenAddress to = server::parse_listen_address(address);
    ipc::Fd connection(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int least = 1;
    setsockopt(connection.get(), SOL_SOCKET, SO_RCVBUF, &least, sizeof least);
    REQUIRE(::connect(connection.get(), &to.any, sizeof to) == 0);
    send(connection.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    return connection;
  }

  Daemon daemon;
  std::string address;
};

std::string listeners_of(const Daemon& daemon) {
  return shell(fmt::format("ss -Hltnp | awk '/pid={},/ {{print $4}}'", daemon.pid())).text;
}

TEST_CASE("metrics are off by default, and on loopback unless told otherwise") {
  CHECK(listeners_of(Daemon::with_one_worker()).empty());
  const Scraped scraped;
  CHECK_THAT(scraped.address, Catch::StartsWith("127.0.0.1:"));
  CHECK(listeners_of(scraped.daemon) == scraped.address + "\n");
  CHECK_THAT(listeners_of(Daemon("--metrics 127.0.0.9:0")), Catch::StartsWith("127.0.0.9:"));

  const TemporaryDirectory directory;
  const Output taken = shell(kRoced + " --socket " + directory / "socket" + " --metrics " + scraped.address);
  CHECK(taken.status == 1);
  CHECK_THAT(taken.text, Contains("cannot listen at " + scraped.address));
  CHECK(server::parse_listen_address("[::1]:80").any.sa_family == AF_INET6);
  for (const char* bad : {"", "65536", "-1", "80x", "example.org:80", "::1", "[::1]", "127.0.0.1", "[]:80"}) {
    CHECK_THROWS_AS(server::parse_listen_address(bad), std::invalid_argument);
  }
}

TEST_CASE("metrics agree with roce stats, and name no client unless asked") {
  const Scraped scraped;
  Link link(scraped.daemon);
  write_over(link, 5);
  REQUIRE(link.probe(link.remote.sge(8, 2 * kPage)) == IBV_WC_REM_ACCESS_ERR);
  const Json stats = ask(scraped.daemon, "stats");
  const std::string text = scraped.get();
  CHECK_THAT(text, Contains("\nroced_device_bytes_sent_total{device=\"roced0\"} " +
                            stats["devices"][0]["bytes_sent"].dump() + "\n"));
  CHECK_THAT(text, Contains("\nroced_objects{kind=\"contexts\"} 2\n"));
  CHECK_THAT(text, Contains("\nroced_key_refusals_total{reason=\"out_of_range\"} 1\n"));
  for (const auto& drop : stats["drops"].items()) {
    CHECK_THAT(text, Contains(fmt::format("\nroced_worker_drops_total{{worker=\"0\",reason=\"{}\"}} {}\n", drop.key(),
                                          drop.value().dump())));
  }
  CHECK_THAT(text, !Contains("observe-tests") && !Contains("pid="));
  const Device another(0);
  CHECK(eventually([&] { return scraped.get().find("{kind=\"contexts\"} 3\n") != std::string::npos; }));
  CHECK_THAT(scraped.get("/metrics", "-I"), Contains("200 OK") && Contains("text/plain; version=0.0.4"));
  CHECK_THAT(scraped.get("/", "-i"), Contains("404"));
  CHECK_THAT(scraped.get("/metrics", "-i -d x"), Contains("405"));
}

TEST_CASE("promtool accepts the metrics, whatever a process is called") {
  const Output found =
      shell(ROCED_SOURCE_DIR "/tests/daemon/observe/find-promtool " ROCED_BUILD_DIR "/tests/daemon/observe");
  if (found.status != 0) return skip("there is no promtool: " + found.text);
  const Scraped scraped("--metrics-clients " + need_two_cores().value_or(""));
  const ProcessName name(kAwkwardName);
  const Link link(scraped.daemon);
  write_over(link, 1);
  const TemporaryDirectory directory;
  const std::string text = scraped.get();
  std::ofstream(directory / "metrics") << text;
  CHECK_THAT(text, Contains(R"(process="a\"}\\x0a\\x1b[2J\\x5c\\xff)"
                            "\xc3\xa9"
                            R"(",device="roced1",kind="qps"} 1)"));
  const Output verdict = shell(lines_of(found.text).back() + " check metrics <" + directory / "metrics");
  CHECK(verdict.text.empty());
  CHECK(verdict.status == 0);
}

TEST_CASE("scrapers that stall or talk nonsense hold up nothing") {
  const Scraped scraped;
  std::string many;  // their answers are more than the sockets hold
  for (int i = 0; i < 1000; i++) many += "GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n";
  Bytes noise(100'000);
  Random().fill(noise);
  std::vector<ipc::Fd> stalled;
  for (const std::string& bytes :
       {many, many, std::string("GET /met"), std::string(), std::string(noise.begin(), noise.end())}) {
    stalled.push_back(scraped.connect_and_send(bytes));
  }
  CHECK_THAT(scraped.get(), Contains("roced_build_info"));
  while (stalled.size() < 100) stalled.push_back(scraped.connect_and_send(""));  // more than it takes at once
  const Link link(scraped.daemon);
  write_over(link, 10);
  CHECK(ask(scraped.daemon, "qp").size() == 2);
  stalled.clear();
  CHECK_THAT(scraped.get(), Contains("roced_build_info"));
}

}  // namespace
}  // namespace roced::test
