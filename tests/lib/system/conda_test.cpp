// conda-forge's programs and libraries, which find each other by DT_RPATH.
#include "tests/lib/system/conda.h"

#include <sstream>

namespace roced::test {
namespace {

using Catch::Contains;

TEST_CASE_METHOD(CondaFixture, "conda-forge's pingpongs and ibv_devinfo use the device") {
  if (!has_conda()) return;
  CHECK_THAT(succeed(kUnderRoce + conda + "/bin/ibv_devinfo -v"),
             Contains("hca_id:\troced1") && Contains("::ffff:127.47.91.1, RoCE v2"));
  for (const char* program : {"rc_pingpong", "rc_pingpong -N -e", "uc_pingpong", "ud_pingpong", "srq_pingpong"}) {
    const uint64_t before = frames();
    CHECK_THAT(succeed(kUnderRoce + kRunPair + " " + conda + "/bin/ibv_" + program + " -g 0 -c -n 200"),
               Contains("200 iters in"));
    CHECK(frames() - before >= 400);
  }
}

TEST_CASE_METHOD(CondaFixture, "conda-forge's rping, rsocket and UCX move their data through the device") {
  if (!has_conda()) return;
  const std::string bin = conda + "/bin/", perftest = kUcx + bin + "ucx_perftest ";
  const std::string sizes = " -s 65536 -n 200 -w 10 127.47.91.1", stream = bin + "rstream -T v -S 50000 -C 4 -I 2 ";
  const std::string put = perftest + "-x rc_verbs -d roced0:1 -t put_bw -D zcopy" + sizes;
  const std::string tagged = perftest + "-t tag_bw" + sizes;
  for (const Program& program : std::vector<Program>{
           {bin + "rping -s -V -C 20", bin + "rping -c -V -v -C 20 -a 127.47.91.1", "rdma-ping-19:", 120},
           {bin + "rdma_server", bin + "rdma_client -s 127.47.91.1", "rdma_client: end 0", 7},
           {stream, stream + "-s 127.47.91.1", "custom", 190},
           {stream + "-T b", stream + "-T b -s 127.47.91.1", "custom", 190},
           {perftest + "-d roced0:1", put, "Final:", 200 * 65536 / kMtu},
           {perftest, tagged, "Final:", 200 * 65536 / kMtu},
       }) {
    const uint64_t before = frames();
    CHECK_THAT(run_pair(program.server, program.client), Contains(program.says));
    CHECK(frames() - before >= program.least_frames);
  }
}

TEST_CASE_METHOD(CondaFixture, "ibv_reg_mr_ex, the port's speed and FLUSH work for a program with the newest headers") {
  if (!has_conda()) return;
  const TemporaryDirectory directory;
  succeed("cc -Wall -Werror -x c " ROCED_SOURCE_DIR "/tests/lib/system/newer_verbs.c.txt -I" + conda + "/include -L" +
          conda + "/lib -libverbs -Wl,-rpath," + conda + "/lib -o " + directory / "newer");
  CHECK(succeed(kUnderRoce + directory / "newer") == "all is well\n");
}

TEST_CASE_METHOD(CondaFixture, "a program with the newest headers writes events and resolves names on its channel") {
  if (!has_conda()) return;
  const TemporaryDirectory directory;
  succeed("cc -Wall -Werror -x c " ROCED_SOURCE_DIR "/tests/lib/system/newer_cm.c.txt -I" + conda + "/include -L" +
          conda + "/lib -lrdmacm -Wl,-rpath," + conda + "/lib -o " + directory / "newer");
  CHECK(succeed(kUnderRoce + directory / "newer") == "all is well\n");
}

TEST_CASE_METHOD(CondaFixture, "each export of the newest rdma-core is ours, takes no object of ours, or is refused") {
  if (!has_conda()) return;
  const std::string ours = succeed("nm -D --defined-only " ROCED_BUILD_DIR "/lib/libroced-redirect.so");
  int refused = 0;
  for (const char* name : {"libibverbs.so.1", "librdmacm.so.1"}) {
    const std::string library = conda + "/lib/" + name;
    std::istringstream exports(
        succeed("nm -D --defined-only " + library + " | sed -nE 's/.* T (.*)@@(IBVERBS|RDMACM)_1.*/\\1/p'"));
    for (std::string verb; exports >> verb;) {
      if (ours.find(" " + verb + "\n") != std::string::npos) continue;
      const std::string type =
          shell("cat " + conda + "/include/{infiniband/verbs,rdma/rdma_{cma,verbs}}.h | grep -Pzo '\\b" + verb +
                R"(\(\s*(const )?struct \K\w+' | head -z -n 1 | tr -d '\0')")
              .text;
      if (type.empty()) continue;
      const std::string answer = call_verb(library, verb, type);
      INFO(verb << " with " << type);
      // These two work, in rdma-core's own code: ibv_rc_pingpong uses them.
      const bool works = verb == "ibv_alloc_buf" || verb == "ibv_reg_buf_mr";
      CHECK_THAT(answer, Contains(works ? "answered" : "refused") || Contains("no such object"));
      refused += answer == "refused\n" ? 1 : 0;
    }
  }
  // rdma-core 65 has four, for DMA handles and completion counters.
  CHECK(refused >= 4);
}

}  // namespace
}  // namespace roced::test
