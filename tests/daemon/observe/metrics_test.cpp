#include <filesystem>
#include <fstream>
#include <regex>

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

std::string listeners_of(pid_t process) {
  return shell(fmt::format("ss -Hltnp | awk '/pid={},/ {{print $4}}'", process)).text;
}
std::string listeners_of(const Daemon& daemon) { return listeners_of(daemon.pid()); }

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

TEST_CASE("a client's traffic is counted, and stays counted when its QP has gone") {
  const Scraped scraped("--metrics-clients");
  const Link link(scraped.daemon);
  write_over(link, 5);
  // Each WRITE is eight frames.
  const auto has_all = [&] {
    const std::string text = scraped.get();
    return std::regex_search(text, std::regex(R"(client_frames_sent_total.*"roced0"\} 4\d\n)")) &&
           std::regex_search(text, std::regex(R"(client_frames_received_total.*"roced1"\} 4\d\n)"));
  };
  CHECK(has_all());
  REQUIRE(ibv_destroy_qp(link.a.qp) == 0);
  REQUIRE(eventually([&] { return scraped.get().find(R"("roced0",kind="qps"} 0)") != std::string::npos; }));
  CHECK(has_all());
}

TEST_CASE("on a live daemon, every panel of the dashboard has data, and alerts follow a fault") {
  const Output found =
      shell(ROCED_SOURCE_DIR "/tests/daemon/observe/find-promtool " ROCED_BUILD_DIR "/tests/daemon/observe");
  if (found.status != 0) return skip("there is no promtool: " + found.text);
  const std::string promtool = lines_of(found.text).back(), folder = ROCED_SOURCE_DIR "/packaging/monitoring/";
  REQUIRE(shell(promtool + " check rules " + folder + "alerts.yml").status == 0);
  const Scraped scraped("--metrics-clients");
  Link link(scraped.daemon);
  const TemporaryDirectory directory;
  std::ofstream(directory / "config.yml") << fmt::format(
      "global: {{scrape_interval: 200ms, evaluation_interval: 200ms}}\nrule_files: [{}alerts.yml]\n"
      "scrape_configs: [{{job_name: roced, static_configs: [targets: ['{}']]}}]\n",
      folder, scraped.address);
  const Child server = in_background(fmt::format(
      "{0} --config.file={1}config.yml --storage.tsdb.path={1}data --web.listen-address=127.0.0.1:0 2>{1}log",
      std::filesystem::path(promtool).replace_filename("prometheus").string(), directory / ""));
  std::string address;
  REQUIRE(eventually([&] { return !(address = listeners_of(server.pid())).empty(); }));
  const auto answer_to = [&](const std::string& query) {
    std::ofstream(directory / "query") << std::regex_replace(std::regex_replace(query, std::regex("\\$instance"), ".+"),
                                                             std::regex("\\$__rate_interval"), "1m");
    return shell("no_proxy='*' " + promtool + " query instant http://" + lines_of(address).at(0) + " \"$(cat " +
                 directory / "query" + ")\"")
        .text;
  };
  const auto has_data = [&](const std::string& query) { return answer_to(query).find(" => ") != std::string::npos; };

  REQUIRE(eventually([&] { return has_data("rate(roced_connections[1m])"); }));
  const Json dashboard = Json::parse(contents_of(folder + "dashboard.json"));
  for (const Json& panel : dashboard.at("panels")) {
    for (const Json& target : panel.at("targets")) CHECK_THAT(answer_to(target.at("expr")), Contains(" => "));
  }
  // An alert on a metric that does not exist would never fire.
  for (const std::string& measure :
       lines_of(shell("sed -n 's/.*expr: \\(.*\\) [=>]\\+ [0-9.]*$/\\1/p' " + folder + "alerts.yml").text))
    CHECK_THAT(answer_to(measure), Contains(" => "));
  CHECK(!has_data("ALERTS"));
  REQUIRE(link.probe(link.remote.sge(8, 2 * kPage)) == IBV_WC_REM_ACCESS_ERR);
  REQUIRE(scraped.daemon.roce("fault link roced1 down").status == 0);
  CHECK(eventually([&] { return has_data(R"(ALERTS{alertname="RocedKeysRefused",alertstate="firing"})"); }));
  CHECK(eventually([&] { return has_data(R"(ALERTS{alertname="RocedLinkDown",device="roced1"})"); }));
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
