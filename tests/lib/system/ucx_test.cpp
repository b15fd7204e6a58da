// conda-forge's UCX and Open MPI with no flags, and Debian's beside them.
#include "tests/lib/system/conda.h"
#include "tests/support/hosts.h"
#include "tests/support/verbs.h"

namespace roced::test {
namespace {

using Catch::Contains;

TEST_CASE_METHOD(CondaFixture, "one-sided MPI is right with no flags, and prints nothing of its own") {
  if (!has_conda()) return;
  const TemporaryDirectory directory;
  const std::string source = " -O1 -Wall -Werror " ROCED_SOURCE_DIR "/tests/lib/system/mpi_one_sided.c -o ";
  const std::string program = directory / "one-sided", ranks = " --allow-run-as-root -np 2 -host localhost:2 ";
  const auto check_job = [&](const std::string& launcher, const std::string& mpirun) {
    CAPTURE(launcher, mpirun);
    const uint64_t before = frames();
    CHECK(succeed("set -o pipefail; timeout 60 " + launcher + mpirun + ranks + program + " 2>&1 | sort") ==
          "rank 0 of 2 is right\nrank 1 of 2 is right\n");
    // Each rank puts 512 KiB three times, and gets it twice, through the window that is not shared memory.
    CHECK(frames() - before >= 2 * 5 * (512 << 10) / kMtu);
  };
  succeed("cc" + source + program + " -I" + conda + "/include -L" + conda + "/lib -lmpi -Wl,-rpath," + conda + "/lib");
  check_job(kUnderRoce, conda + "/bin/mpirun");
  // A fence must then order two devices, which UCX's weak one would not.
  check_job("env UCX_MAX_RMA_RAILS=2 " + kUnderRoce, conda + "/bin/mpirun");

  if (can_make_hosts()) {
    const std::string job = " -- " + conda + "/bin/mpirun --allow-run-as-root -host node0,node1 ";
    CHECK_THAT(succeed(kRoce + " cluster -n 2 --require-traffic" + job + program),
               Contains("rank 0 of 2 is right") && Contains("rank 1 of 2 is right") && !Contains("UCX"));
    // The hosts share the machine's cores, so no rank is bound to its host's first.
    CHECK(succeed(kRoce + " cluster -n 2" + job + "nproc") == succeed("nproc; nproc"));
  }

  if (!installed("mpicc.openmpi")) return;
  succeed("mpicc.openmpi" + source + program);
  check_job(kUnderRoce, "mpirun.openmpi");
}

TEST_CASE("a device claims no index of the kernel's") {
  const Link link;
  CHECK(ibv_get_device_index(link.target.context->device) == -1);
}

TEST_CASE("UCX's flush with no key follows earlier WRITEs and reads nothing, and READs like it are still refused") {
  Link link;
  const std::vector<uint8_t> before(link.local.bytes.begin(), link.local.bytes.end());
  REQUIRE(link.a.post(IBV_WR_RDMA_WRITE, {link.local.all()}, link.remote.all()) == 0);
  REQUIRE(link.a.post(IBV_WR_RDMA_READ, {link.local.sge(0, 8)}, {0, 8, 0xFF}) == 0);
  CHECK(link.a.sent().status == kOk);
  const ibv_wc flush = link.a.sent();
  CHECK((flush.status == kOk && flush.opcode == IBV_WC_RDMA_READ));
  CHECK_SAME(link.remote.bytes, before);
  CHECK_SAME(link.local.bytes, before);

  for (const ibv_sge& range : {ibv_sge{8, 8, 0xFF}, ibv_sge{0, 16, 0xFF}, ibv_sge{0, 8, 0xFE}}) {
    CHECK(link.probe(range, IBV_WR_RDMA_READ) == kRefused);
  }
  CHECK(link.probe({0, 8, 0xFF}, IBV_WR_RDMA_WRITE) == kRefused);
}

TEST_CASE_METHOD(CondaFixture, "UCX reaches peers to which the kernel has no route, and has nothing to say of it") {
  if (!has_conda() || !installed("ucx_perftest")) return;
  if (!can_make_hosts()) return;
  const TemporaryDirectory directory;
  const std::string shared = "--shared-link " + directory / "link", dpdk = "--dpdk net_af_packet0,iface=eth0";
  const auto [on_shared_link, first, second] = GENERATE(table<bool, std::string, std::string>({
      {true, " --address 203.0.113.1/24", " --address 203.0.113.2/24"},
      {true, " --address 2001:db8:1::1/64", " --address 2001:db8:1::2/64"},
      // Their first addresses differ in the first bit, and each is the other's router.
      {false, " --address 198.51.100.1/24 --address 203.0.113.1/24 --gateway 203.0.113.2",
       " --address 10.0.0.2/24 --address 203.0.113.2/24 --gateway 203.0.113.1"},
  }));
  Host one, two;
  one.plug("eth0", two, "eth0");
  one.run("ip addr add 192.0.2.1/24 dev eth0");
  two.run("ip addr add 192.0.2.2/24 dev eth0");
  one.start_daemon((on_shared_link ? shared : dpdk) + first);
  two.start_daemon((on_shared_link ? shared : dpdk) + second);
  for (const std::string& folder : {conda + "/bin/", std::string()}) {
    CAPTURE(first, folder);
    const std::string perftest = kOverRoced + folder + "ucx_perftest";
    const uint64_t before = one.daemon->total("frames_received");
    CHECK_THAT(test::run_pair(one, perftest, two, perftest + " -t tag_bw -s 65536 -n 20 -w 1 192.0.2.1"),
               Contains("Final:") && !Contains("ERROR") && !Contains("unused"));
    CHECK(one.daemon->total("frames_received") - before >= 20 * 65536 / kMtu);
  }
}

}  // namespace
}  // namespace roced::test
