#include <nlohmann/json.hpp>

#include "tests/tools/error_paths.h"

namespace roced::test {
namespace {

using Catch::Contains;
using nlohmann::json;

struct Trace {
  explicit Trace(const std::string& path) : file(json::parse(std::ifstream(path))) {}

  std::vector<json> all(const std::string& category, const std::string& name) const {
    std::vector<json> found;
    for (const json& event : file.at("traceEvents")) {
      if (event.value("cat", "") == category && event.at("name") == name) found.push_back(event);
    }
    return found;
  }

  std::string process_of(const json& event) const {
    for (const json& process : all("", "process_name")) {
      if (process.at("pid") == event.at("pid")) return process.at("args").at("name");
    }
    return "";
  }

  json file;
};

double start_of(const json& event) { return event.at("ts"); }
double end_of(const json& event) { return start_of(event) + event.at("dur").get<double>(); }

TEST_CASE_METHOD(ErrorPaths, "trace: it follows each request from post through wire to poll") {
  output_of("--trace out.json --fault request=write,nth=2,hold=20ms --fault request=write,nth=4,status=rem_access_err",
            "writes fixed");
  const Trace trace(path("out.json"));
  const std::vector<json> writes = trace.all("request", "write"), wires = trace.all("step", "on the wire");
  REQUIRE(writes.size() == 4);
  REQUIRE(wires.size() == 4);
  for (size_t i = 0; i < writes.size(); i++) {
    CHECK(writes[i]["args"]["bytes"] == i + 1);
    CHECK(writes[i]["args"]["status"] == (i < 3 ? "success" : "rem_access_err"));
    CHECK(start_of(wires[i]) >= start_of(writes[i]));
    CHECK(end_of(wires[i]) <= end_of(writes[i]) + 0.001);
    // It leaves one device and reaches the other.
    std::vector<json> frames = trace.all("frame", "write");
    std::erase_if(frames, [&](const json& frame) { return frame.value("bind_id", 0) != wires[i]["bind_id"]; });
    REQUIRE(frames.size() == 2);
    CHECK(frames[0]["args"]["psn"] == i);
    CHECK(frames[0]["tid"] != frames[1]["tid"]);
  }
  CHECK(start_of(wires[1]) - start_of(writes[1]) >= 20'000);
  CHECK_THAT(trace.process_of(writes[0]), Catch::StartsWith("error_paths (pid "));
  CHECK(trace.all("qp", "RTS").size() == 2);
  CHECK(trace.all("qp", "ERR").size() == 2);
  CHECK(trace.all("key", "register").size() == 2);
  CHECK(trace.all("key", "remote_write refused").size() == 1);
  CHECK(trace.all("fault", "request=write,nth=2,hold=20ms").size() == 1);
}

TEST_CASE_METHOD(Workspace, "trace: a cluster's hosts share one clock") {
  if (!has_user_namespaces()) return;
  in_cluster("-n 2 --trace out.json --fault frame=read_response,nth=1,drop", R"sh(
    cp "$(command -v rping)" 'a "ping'$'\n'
    ssh node1 rping -s -C 3 -S 9000 &
    await sh -c 'ssh node1 roce cm | grep -qi listen'
    ./a*ping* -c -C 3 -S 9000 -a node1
    wait $!)sh");
  const Trace trace(path("out.json"));
  const std::vector<json> requests = trace.all("frame", "cm_req"), established = trace.all("cm", "ESTABLISHED");
  REQUIRE(requests.size() == 2);
  CHECK(trace.process_of(requests[0]) == "node0: roced");
  CHECK(trace.process_of(requests[1]) == "node1: roced");
  CHECK(start_of(requests[0]) < start_of(requests[1]));
  REQUIRE(established.size() == 1);
  CHECK_THAT(trace.process_of(trace.all("cm", "CONNECT_RESPONSE").at(0)), Contains("node0: a \"ping\\x0a (pid"));
  CHECK(trace.all("fault", "read_response dropped").size() == 1);
  CHECK(trace.all("request", "read").size() == 3);
  // Each of the three rounds has a READ, a WRITE and four SENDs.
  CHECK(trace.all("step", "on the wire").size() == 18);
}

TEST_CASE_METHOD(ErrorPaths, "trace: it says when it is full, or cannot be written") {
  output_of("--trace out.json --trace-events 12", "writes fixed");
  CHECK_THAT(log(), Contains("the trace has the first 12 events"));
  CHECK(Trace(path("out.json")).file["otherData"]["events_left_out"] > 0);
  CHECK_THAT(run("roce run --private --trace none/out.json -- echo ran").text,
             Contains("cannot write to none/out.json") && !Contains("ran\n"));
  const Output full = run("roce run --private --trace /dev/full -- ./error_paths writes fixed");
  CHECK(full.status == 1);
  CHECK_THAT(full.text, Contains("No space left"));
}

}  // namespace
}  // namespace roced::test
