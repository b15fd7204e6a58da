// `--check`, on programs with one mistake each and on their corrected twins.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "tests/support/programs.h"
#include "tests/tools/workspace.h"

namespace roced::test {
namespace {

using Catch::Contains;
using nlohmann::json;

// Each is compiled once.
std::string built(const std::string& name, const std::string& compiler = "cc", const std::string& libraries = "") {
  static const TemporaryDirectory directory;
  static std::map<std::string, std::string> programs;
  std::string& path = programs[name + compiler + libraries];
  if (!path.empty()) return path;
  const std::string target = directory / (name + std::to_string(programs.size()));
  const Output output = shell(fmt::format("{} -g -O1 -Wall -Werror {}/tests/tools/{}.c -o {} -libverbs {}", compiler,
                                          ROCED_SOURCE_DIR, name, target, libraries));
  INFO(output.text);
  REQUIRE(output.status == 0);
  return path = target;
}

struct Checked : Output {
  json report;

  std::vector<std::string> kinds() const {
    std::vector<std::string> all;
    for (const json& finding : report.at("findings")) all.push_back(finding["kind"]);
    return all;
  }
};

// The output has the seed.
Checked check(const std::string& command, const std::string& flags = "") {
  const TemporaryDirectory directory;
  const Output output = Daemon::with_one_worker().roce(
      fmt::format("run --check --check-report {} {} -- {}", directory / "report", flags, command));
  return {output, json::parse(std::ifstream(directory / "report"), nullptr, false)};
}

void require_silence(const Checked& run) {
  INFO(run.text);
  CHECK(run.status == 0);
  CHECK(run.report.at("findings").empty());
  CHECK(run.report.at("processes") > 0);
}

// As FILE:LINE, for the line of that program which has the text.
std::string line_with(const std::string& name, const std::string& text) {
  const std::string line =
      shell(fmt::format("grep -nF '{}' {}/tests/tools/{}.c | cut -d: -f1", text, ROCED_SOURCE_DIR, name)).text;
  REQUIRE(std::ranges::count(line, '\n') == 1);
  return name + ".c:" + line.substr(0, line.size() - 1);
}

struct Mistake {
  const char *name, *kind;
  std::vector<const char*> ways;
};

TEST_CASE("check: each mistake is found, in each way of making it, and its twin is silent") {
  const Mistake mistake = GENERATE(values<Mistake>({
      {"change_source", "source_changed", {"", "ud", "wr", "threads", "mapped"}},
      {"change_unsignaled", "source_changed", {"", "ud", "wr"}},
      {"change_receive", "destination_changed", {"", "srq", "ud", "threads", "mapped"}},
      {"change_read", "destination_changed", {"", "wr", "mapped"}},
      {"forward_read", "missing_fence", {"", "srq", "wr", "threads", "mapped"}},
      {"forward_atomic", "missing_fence", {""}},
      {"forward_inline", "missing_fence", {"", "wr"}},
      {"overwrite_what_is_read", "missing_fence", {"", "wr"}},
      {"change_in_child", "source_changed", {""}},
      {"free_read", "use_after_free", {"", "wr", "threads"}},
      {"free_receive", "use_after_free", {"", "srq", "ud"}},
      {"post_freed", "use_after_free", {""}},
      {"peer_writes_freed", "use_after_free", {""}},
      {"peer_reads_unmapped", "use_after_free", {""}},
      {"fill_send_queue", "queue_overrun", {"", "ud", "wr", "threads", "mapped"}},
      {"fill_receive_queue", "queue_overrun", {"", "srq", "ud"}},
      {"fill_cq", "queue_overrun", {""}},
      {"bind_again", "key_reused", {"", "threads", "mapped"}},
      {"lkey_as_rkey", "wrong_key", {"", "wr", "mapped"}},
      {"rkey_as_lkey", "wrong_key", {"", "ud", "wr", "threads"}},
  }));
  for (const char* way : mistake.ways) {
    INFO(mistake.name << " " << way);
    const Checked faulty = check(fmt::format("{} {} faulty {}", built("mistakes"), mistake.name, way));
    INFO(faulty.text);
    CHECK(faulty.status == 66);
    CHECK(faulty.kinds() == std::vector<std::string>{mistake.kind});
    CHECK_THAT(faulty.text, Contains(std::string("roce: ") + mistake.kind + ": ") && Contains("/two_ends.h:"));
    const Checked fixed = check(fmt::format("{} {} fixed {}", built("mistakes"), mistake.name, way));
    require_silence(fixed);
    CHECK(fixed.report["leaks"].empty());
  }
}

TEST_CASE("check: freed memory is seen under other allocators") {
  const std::string program =
      GENERATE(0, 1) == 0 ? built("mistakes", "cc", "-ljemalloc") : built("mistakes", "cc -fsanitize=address");
  for (const std::string name : {" free_read", " free_receive", " peer_writes_freed"}) {
    CHECK(check(program + name + " faulty").kinds() == std::vector<std::string>{"use_after_free"});
    require_silence(check(program + name + " fixed"));
  }
  CHECK_THAT(check("sh -c 'LD_PRELOAD=libjemalloc.so.2:$LD_PRELOAD " + built("mistakes") + " free_read fixed'").text,
             Contains("its allocator comes before"));
}

TEST_CASE("check: a finding names its place, and repeats are counted") {
  const Checked run = check(built("mistakes", GENERATE("cc", "clang")) + " repeat faulty", "--seed 5");
  INFO(run.text);
  REQUIRE(run.report["findings"].size() == 1);
  const json& finding = run.report["findings"][0];
  CHECK(finding["count"] == 10);
  CHECK(finding["bytes"] == 4);
  CHECK(finding["wr_id"] == 7);
  CHECK(finding["operation"] == "SEND");
  CHECK(finding["qp"] > 0);
  CHECK(run.report["seed"] == 5);
  CHECK_THAT(run.text, Contains("#2 change_source at ") && Contains("/mistakes.c:6\n") &&
                           Contains("noticed in:\n    #0 poll_once") && Contains("source_changed, 10 times") &&
                           Contains("1 finding in 1 process (--seed 5)"));
}

TEST_CASE("check: kinds can be chosen, and a leak or the command's own status is no finding") {
  const std::string command = built("mistakes") + " change_source faulty";
  require_silence(check(command, "--check-skip wrong_key,source_changed"));
  require_silence(check(command, "--check-only missing_fence"));
  CHECK(check(command, "--check-only missing_fence,source_changed --check-calm").status == 66);
  CHECK(check("sh -c '" + command + "; exit 9'").status == 9);
  const Checked leaky = check(built("mistakes") + " leak faulty");
  require_silence(leaky);
  CHECK_THAT(leaky.text, Contains("1 x PD, made by leak at ") && Contains(line_with("mistakes", "ibv_alloc_pd")));
  const Checked bad = check("true", "--check-only source");
  CHECK(bad.status == 2);
  CHECK_THAT(bad.text, Contains("the kinds are source_changed"));
}

TEST_CASE("check: a suppressions file works as people save it, or its fault is named") {
  const TemporaryDirectory directory;
  const auto with = [&](const std::string& text) {
    std::ofstream(directory / "file") << text;
    return check(built("mistakes") + " change_source faulty", "--check-suppressions " + directory / "file");
  };
  for (const char* text : {"source_changed:change_source",
                           "\xEF\xBB\xBF# ours\r\n\r\n  source_changed : change_* # why\r\n", "*/send:mistakes.c\n"}) {
    const Checked run = with(text);
    require_silence(run);
    CHECK(run.report["suppressed"] == 1);
  }
  for (const char* text : {"", "wrong_key:change_source\n", "source_changed:change\n", "*/WRITE:main"})
    CHECK(with(text).status == 66);
  CHECK_THAT(with("\nsource:main\n").text, Contains("file:2: 'source' is no kind"));
  CHECK_THAT(with("source_changed\n").text, Contains("file:1: a line must be"));
  CHECK_THAT(with(std::string("\xFF\xFE*\0:\0m\0", 8)).text, Contains("not UTF-8"));
  CHECK_THAT(check("true", "--check-suppressions /nowhere").text, Contains("cannot read /nowhere: No such file"));
}

TEST_CASE("check: what a NIC does not promise goes wrong") {
  const auto [name, flags] = GENERATE(table<std::string, std::string>({{"read_before_poll", ""},
                                                                       {"poll_on_relaxed", ""},
                                                                       {"poll_on_ordinary", "--check-relaxed"},
                                                                       {"use_two_qps", ""},
                                                                       {"sleep_after_arming", ""},
                                                                       {"poll_after_reset", ""}}));
  for (const std::string twin : {"faulty", "fixed"}) {
    const Checked run = check(fmt::format("{} {} {}", built("hidden_mistakes"), name, twin), flags);
    INFO(name << " " << twin << "\n" << run.text);
    require_silence(run);
    CHECK((run.text.find("went wrong") != std::string::npos) == (twin == "faulty"));
  }
}

TEST_CASE("check: what a NIC does promise still holds") {
  for (const char* arguments : {" poll_on_ordinary faulty briefly", " deregister_before_poll fixed",
                                " forbid_access fixed", " forbid_access fixed mapped"}) {
    const Checked run = check(built("hidden_mistakes") + arguments);
    require_silence(run);
    CHECK_THAT(run.text, !Contains("went wrong"));
  }
}

TEST_CASE("check: other tools report a mistake at its own line") {
  const auto [compiler, tool, name, mark] = GENERATE(table<std::string, std::string, std::string, std::string>({
      {"cc -fsanitize=address", "", "touch_receive", "// too early"},
      {"cc -fsanitize=address", "", "touch_source", "// too soon"},
      {"cc", "valgrind -q --error-exitcode=1", "touch_receive", "// too early"},
      {"cc", "valgrind -q --error-exitcode=1", "use_received", "// past the end"},
      {"cc", "valgrind -q --error-exitcode=1", "use_written", "// past the end"},
      {"clang -fsanitize=memory", "setarch -R", "use_received", "// past the end"},
      {"clang -fsanitize=memory", "setarch -R", "use_written", "// past the end"},
      {"cc -fsanitize=thread", "setarch -R", "hand_over", "return (void*)(intptr_t)"},
  }));
  const std::string command = tool + " " + built("hidden_mistakes", compiler) + " " + name;
  INFO(compiler << ": " << command);
  const Checked faulty = check(command + " faulty");
  CHECK(faulty.status != 0);
  CHECK_THAT(faulty.text, Contains(line_with("hidden_mistakes", mark)));
  require_silence(check(command + " fixed"));
}

TEST_CASE_METHOD(Workspace, "check: the manual's example fails, and passes once it is mended") {
  const std::string text =
      succeed("cat >count.c <<'END'\n" + shell("cat " ROCED_SOURCE_DIR "/examples/count.c").text + R"sh(END
    cc -g count.c -o count -libverbs
    roce run --private --check -- ./count || echo "status $?"
    sed -i -e '/^  for .* await_completion/d' -e 's/^    write_number.*/& await_completion(cq);/' count.c
    cc -g count.c -o count -libverbs
    roce run --private --check -- ./count)sh");
  CHECK_THAT(text,
             Contains("roce: source_changed") && Contains("status 66") && Contains("1 2 3\nroce: check: no findings"));
}

TEST_CASE_METHOD(Workspace, "check: a cluster's hosts report together, and MPI is silent") {
  const std::string mpi = GENERATE("openmpi", "mpich");
  if (!has_user_namespaces() || !compile("mpicc." + mpi, "mpi_ring") || !compile("cc -g", "mistakes", "-libverbs"))
    return;
  write_script("job",
               "mpirun." + mpi + " -np 2 -host $ROCED_HOSTS ./mpi_ring; ssh node1 $PWD/mistakes lkey_as_rkey faulty");
  const Output output = run("roce cluster --check -- ./job");
  CHECK(output.status == 66);
  CHECK_THAT(output.text, Contains("rank 1 of 2 is right") && Contains("(mistakes) on node1") &&
                              Contains("1 finding in 3 processes"));
}

TEST_CASE_METHOD(ProgramsFixture, "check: stock programs are silent") {
  const std::string pingpong = GENERATE("ibv_rc_pingpong", "ibv_rc_pingpong -e -N -c", "ibv_uc_pingpong",
                                        "ibv_ud_pingpong", "ibv_srq_pingpong", "ibv_xsrq_pingpong");
  require_silence(check(kRunPair + " " + pingpong + " -g 0 -n 100"));
}

TEST_CASE_METHOD(ProgramsFixture, "check: Valkey is silent") {
  const Output valkey = shell(ROCED_SOURCE_DIR "/scripts/build-valkey");
  if (valkey.status != 0) return skip("Valkey could not be built: " + valkey.text);
  require_silence(check(R"sh(bash -c 'cd $()sh" ROCED_SOURCE_DIR R"sh(/scripts/build-valkey)
    socket=${ROCED_SOCKET%/*}/valkey
    ./valkey-server --port 0 --unixsocket $socket --rdma-bind 127.47.91.1 --rdma-port 6379 --save "" &
    until ./valkey-cli -s $socket ping; do kill -0 $! || exit; sleep 0.02; done
    ./valkey-benchmark --rdma -h 127.47.91.1 -q -c 4 -n 1000 -d 1000 -t set,get; status=$?
    kill $!; wait; exit $status')sh"));
}

// Its first realloc is inside dlerror.
TEST_CASE("check: the preloaded allocator leaves the loader's errors alone") {
  if (ProgramsFixture::installed("fi_info")) require_silence(check("timeout -s KILL 60 fi_info -p verbs -t FI_EP_RDM"));
}

TEST_CASE_METHOD(ProgramsFixture, "check: stock frameworks are silent") {
  const std::string ucx = kUcx + "ucx_perftest ", fabric = "fi_pingpong -p verbs -c -S 65536 -I 20 -e msg ";
  const auto [server, client] = GENERATE_COPY(table<std::string, std::string>({
      {"rping -s -V -C 20", "rping -c -V -C 20 -I 127.47.91.2 -a 127.47.91.1"},
      {ucx, ucx + "-t tag_bw -s 65536 -n 200 -w 10 127.47.91.1"},
      {fabric, fabric + "127.47.91.1"},
      {"ib_write_bw -R -n 100", "ib_write_bw -R -n 100 127.47.91.1"},
  }));
  if (!installed("ucx_perftest") || !installed("fi_pingpong")) return;
  require_silence(
      check(fmt::format("bash -c '{} & until ({} cm; ss -Hlt) | grep -qi listen; do sleep 0.02; done; {} && wait $!'",
                        server, kRoce, client)));
}

}  // namespace
}  // namespace roced::test
