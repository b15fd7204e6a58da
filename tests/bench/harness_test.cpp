// bench/run. These tests look at what it does with its figures, never at how good they are.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "tests/support/daemon.h"

namespace roced::test {
namespace {

using Catch::Contains;

const std::string kHarness = ROCED_SOURCE_DIR "/bench/run";

struct Benchmark {
  explicit Benchmark(const std::string& flags, const std::string& build = ROCED_BUILD_DIR)
      : output(shell(kHarness + " --build " + build + " --output " + directory / " " + flags)) {
    INFO(output.text);
    REQUIRE(std::filesystem::exists(directory / "results.json"));
    const nlohmann::json document = nlohmann::json::parse(std::ifstream(directory / "results.json"));
    for (const nlohmann::json& part : document.at("parts")) {
      for (const nlohmann::json& result : part.at("results")) results[result.at("name")] = result;
    }
  }

  TemporaryDirectory directory;
  Output output;
  std::map<std::string, nlohmann::json> results;
};

// A build whose key-lookup is this shell script.
struct StagedBuild : TemporaryDirectory {
  explicit StagedBuild(const std::string& script) {
    for (const char* folder : {"bench", "daemon"}) std::filesystem::create_directory(*this / folder);
    std::filesystem::copy_file(kRoced, *this / "daemon/roced");
    std::ofstream(*this / "bench/key-lookup") << "#!/bin/sh\ncd " << *this / ""
                                              << "\n"
                                              << script << "\n";
    REQUIRE(shell("chmod -R a+rx " + *this / "").status == 0);
  }
};

TEST_CASE("a target is judged on the ratio of medians") {
  if (!need_two_cores()) return;
  const auto [baseline, status] = GENERATE(table<int, std::string>({{13, "met"}, {11, "missed"}}));
  const StagedBuild build("echo >>runs; echo lookup_1000_ns $(echo 90 4 3 | cut -d' ' -f$(wc -l <runs));" +
                          ("echo locked_map_1000_ns " + std::to_string(baseline)));
  const Benchmark run("--only lookup-1000 --runs 3", build / "");
  const nlohmann::json& row = run.results.at("lookup-1000");
  CHECK(run.results.size() == 1);
  CHECK(row.at("samples") == nlohmann::json{90, 4, 3});
  CHECK(row.at("ratio").get<double>() == Approx(4.0 / baseline));
  CHECK(row.at("status") == status);
  CHECK(run.output.status == (status == "met" ? 0 : 1));
  CHECK_THAT(run.output.text, Contains("run 3 of 3") && Contains(status == "met" ? "0.333: met" : "0.333: MISSED"));
}

TEST_CASE("a program that fails, or prints no figure, fails its row and the run") {
  if (!need_two_cores()) return;
  const auto [script, reason] = GENERATE(table<std::string, std::string>(
      {{"echo out of keys; exit 3", "status 3: out of keys"}, {"echo lookup_1000_ns 1", "locked_map_1000_ns"}}));
  const StagedBuild build(script);
  const Benchmark run("lookup-1000", build / "");
  CHECK(run.output.status == 1);
  CHECK(run.results.at("lookup-1000").at("status") == "failed");
  CHECK_THAT(run.results.at("lookup-1000").at("reason"), Contains(reason));
}

TEST_CASE("rows of each kind take their figures from a real daemon") {
  if (!need_two_cores()) return;
  const Benchmark run("--runs 1 --only sleep-64k,idle-processor,goodput-by-loss");
  INFO(run.output.text);
  CHECK(run.results.at("sleep-64k").at("ratio") > 0);
  CHECK(run.results.at("idle-processor").at("value") >= 0);
  CHECK(run.results.at("goodput-by-loss").at("series").at("READ").size() == 6);
  CHECK_THAT(shell("cat " + run.directory / "goodput-by-loss.svg").text,
             Contains("</svg>") && Contains("READ") && Contains("0.1%"));
}

TEST_CASE("the veth rows measure Roced, the bare link and the rivals") {
  if (!need_two_cores()) return;
  if (shell("unshare --net true").status != 0) return skip("network namespaces need root");
  const Benchmark run("--runs 1 veth af_packet-lat");
  INFO(run.output.text);
  for (const char* driver : {"af_xdp", "af_packet"}) CHECK(run.results.at(driver).at("ratio") > 0);
  CHECK(run.results.at("af_packet-lat").at("baseline") > 0);
}

TEST_CASE("an ordinary user is told why the veth rows are skipped") {
  if (!need_two_cores()) return;
  const std::string as_user = geteuid() == 0 ? "setpriv --reuid=65534 --regid=65534 --clear-groups " : "";
  const StagedBuild build("");
  std::filesystem::copy(ROCED_SOURCE_DIR "/bench", build / "source", std::filesystem::copy_options::recursive);
  const Output output =
      shell("chmod 777 " + build / "" + " && " + as_user + build / "source/run veth --build " + build / "");
  CHECK(output.status == 0);
  CHECK_THAT(output.text, Contains("skipped: needs root") && Contains("0 failed, 2 skipped"));
}

TEST_CASE("a baseline has one value, in whichever part it is used") {
  if (!need_two_cores()) return;
  const Benchmark run("--runs 1 sleep-64k write-64k-1024 window-chain");
  INFO(run.output.text);
  CHECK(run.results.at("sleep-64k").at("baseline_samples") == run.results.at("write-64k-1024").at("baseline_samples"));
  CHECK(run.results.at("window-chain").at("ratio") > 0);
}

TEST_CASE("bench/publish refuses results that lack a row, or that the manual does not show") {
  const TemporaryDirectory directory;
  const auto check = [&](const auto& change) {
    nlohmann::json document = nlohmann::json::parse(std::ifstream(ROCED_SOURCE_DIR "/docs/performance.json"));
    change(document["parts"][0]["results"][0]);
    std::ofstream(directory / "results.json") << document;
    return shell(ROCED_SOURCE_DIR "/bench/publish --check " + directory / "");
  };
  CHECK(check([](nlohmann::json& /*row*/) {}).status == 0);
  CHECK_THAT(check([](nlohmann::json& row) { row["value"] = 1234; }).text, Contains("README.md are not those of"));
  CHECK_THAT(check([](nlohmann::json& row) { row["status"] = "skipped"; }).text, Contains("no figure for write-64k"));
}

TEST_CASE("bench/run lists names that are all different, and refuses others") {
  const Output names = shell(kHarness + " --list | awk '{ print $1 }' | sort | uniq -c");
  CHECK_THAT(names.text, Contains(" 1 write-64k\n") && Contains(" 1 guest\n") && !Contains(" 2 "));
  const Output unknown = shell(kHarness + " --only write-64k,nothing");
  CHECK(unknown.status == 2);
  CHECK_THAT(unknown.text, Contains("nothing is called 'nothing'"));
  CHECK(shell(kHarness + " --runs 0").status == 2);
  CHECK_THAT(shell(kHarness + " --build /nonexistent").text, Contains("there is no build in /nonexistent"));
}

}  // namespace
}  // namespace roced::test
