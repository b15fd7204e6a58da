// Debian's unmodified programs that use the connection manager, or look for devices by themselves.
#include "tests/support/programs.h"

#include <csignal>
#include <filesystem>

namespace roced::test {
namespace {

using Catch::Contains;

const std::string kMpirun =
    kUcx +
    "mpirun --allow-run-as-root --oversubscribe -np 2 --mca pml ucx --mca osc ucx --mca btl self "
    "--mca pml_ucx_tls any --mca pml_ucx_devices any ";

TEST_CASE_METHOD(ProgramsFixture, "stock programs that use the connection manager finish") {
  const std::string fio = "fio --name=job --ioengine=rdma --port=8998 --bs=64k --size=1m --iodepth=4 ";
  const Program program = GENERATE_COPY(values<Program>({
      {"rping -s -V -C 20 -S 9000", "rping -c -V -v -C 20 -S 9000 -I 127.47.91.2 -a 127.47.91.1", "rdma-ping-19:", 120},
      {"rping -s -V -C 5 -q -a ::", "rping -c -V -v -C 5 -q -a fd47:91::1", "rdma-ping-4:", 30},
      {"ucmatose -c 4 -m", "ucmatose -c 4 -m -t 104 -s 127.0.0.1", "migrating to new event channel", 80},
      {"udaddy", "udaddy -s 127.47.91.1 -b 127.47.91.2", "data transfers complete", 20},
      {"mckey -m 239.1.2.3 -b 127.47.91.1", "mckey -m 239.1.2.3 -b 127.47.91.2 -s", "data transfers complete", 10},
      {"rdma_xserver -c x", "rdma_xclient -c x -s 127.47.91.1", "end 0", 5},
      {"rdma_server", "rdma_client -s 127.47.91.1", "rdma_client: end 0", 7},
      {"rstream -T v -S 50000 -C 4 -I 2", "rstream -T v -S 50000 -C 4 -I 2 -s 127.47.91.1", "custom", 190},
      {"rstream -T v -T b -S 64 -C 4 -I 2", "rstream -T v -T b -S 64 -C 4 -I 2 -s 127.0.0.1", "custom", 16},
      // A client that polls gives up, with POLLHUP as its status, if the server closes before it has read the last
      // reply.
      {"rstream -T v -T a -S 64 -C 4 -I 2", "rstream -T v -T a -S 64 -C 4 -I 2 -s 127.47.91.2 || [ $? = 16 ]", "custom",
       16},
      {"riostream -S 50000 -C 4 -I 2", "riostream -S 50000 -C 4 -I 2 -s 127.47.91.1", "custom", 190},
      {"ib_write_bw -R -n 100", "ib_write_bw -R -n 100 127.47.91.1", " 65536      100 ", 1600},
      {"ib_send_lat -R -n 100 -c UD", "ib_send_lat -R -n 100 -c UD 127.47.91.1", " 2       100 ", 200},
      {"qperf", "qperf -cm1 -t 1 127.47.91.1 rc_lat rc_rdma_write_bw quit", "bw  =", 100},
      {fio + "--rw=read", fio + "--rw=write --verb=write --hostname=127.47.91.1", "io=1024KiB", 256},
      {fio + "--rw=read", fio + "--rw=write --verb=read --hostname=127.47.91.1", "io=1024KiB", 256},
  }));
  if (!installed(program.server.substr(0, program.server.find(' ')))) return;
  const uint64_t before = frames();
  CHECK_THAT(run_pair(program.server, program.client), Contains(program.says));
  CHECK(frames() - before >= program.least_frames);
}

TEST_CASE_METHOD(ProgramsFixture, "UCX and libfabric move their data through the device") {
  const std::string perftest = kUcx + "ucx_perftest ", sizes = " -s 65536 -n 200 -w 10 127.47.91.1";
  const std::string pingpong = "fi_pingpong -p verbs -c -S 65536 -I 20 ";
  const Program program = GENERATE_COPY(values<Program>({
      {perftest, perftest + "-x rc_verbs -d roced0:1 -t put_bw -D zcopy" + sizes, "Final:", 200 * 65536 / kMtu},
      {perftest, perftest + "-t tag_bw" + sizes, "Final:", 200 * 65536 / kMtu},
      {pingpong + "-e msg", pingpong + "-e msg 127.47.91.1", "64k     20      =20", 40 * 65536 / kMtu},
      {pingpong + "-e rdm", pingpong + "-e rdm 127.47.91.1", "64k     20      =20", 40 * 65536 / kMtu},
  }));
  if (!installed("ucx_perftest") || !installed("fi_pingpong")) return;
  const uint64_t before = frames();
  // RxM's server can report a flushed request, after its results, if the client is the first to close.
  CHECK_THAT(run_pair(program.server, program.client, !program.server.ends_with("rdm")), Contains(program.says));
  CHECK(frames() - before >= program.least_frames);
}

TEST_CASE_METHOD(ProgramsFixture, "libfabric moves its data over XRC") {
  if (!installed("fi_pingpong")) return;
  const TemporaryDirectory directory;
  const std::string pingpong =
      "env FI_VERBS_PREFER_XRC=1 FI_OFI_RXM_USE_SRX=1 FI_VERBS_XRCD_FILENAME=" + directory / "domain" +
      " fi_pingpong -p verbs -c -S 65536 -I 20 -e rdm";
  const uint64_t before = frames();
  CHECK_THAT(run_pair(pingpong, pingpong + " 127.47.91.1", false), Contains("64k     20      =20"));
  CHECK(frames() - before >= 40 * 65536 / kMtu);
  CHECK(std::filesystem::exists(directory / "domain"));  // only XRC makes it
}

TEST_CASE_METHOD(ProgramsFixture, "UCX connects through librdmacm") {
  if (!installed("io_demo")) return;
  const std::string demo = kUcx + "UCX_SOCKADDR_TLS_PRIORITY=rdmacm io_demo -d 100000 -q ";
  const uint64_t before = frames();
  CHECK_THAT(run_pair(demo + "-p 20001", demo + "-i 20 -o read,write -y 0.1 127.47.91.1:20001", false),
             Contains("exit with status 'OK'"));
  CHECK(frames() - before >= 20 * 100000 / kMtu);
}

TEST_CASE_METHOD(ProgramsFixture, "Open MPI gets right results through the device, for an ordinary user") {
  if (!installed("mpicc")) return;
  const TemporaryDirectory directory;
  succeed("mpicc -O1 -Wall -Werror " ROCED_SOURCE_DIR "/tests/lib/cm/mpi_check.c -o " + directory / "check");
  succeed("cd " ROCED_BUILD_DIR
          " && cp -P --parents tools/roce daemon/roced lib/*.so lib/*.so.1 lib/*/*.so lib/*/*.so.1 " +
          directory / "");
  const std::string as_user =
      geteuid() == 0 ? "HOME=/nonexistent setpriv --reuid=65534 --regid=65534 --clear-groups " : "";
  const std::string text = succeed("cd " + directory / "" + " && " + as_user + "tools/roce run --private -- sh -c '" +
                                   kMpirun + "./check && tools/roce status --json && fi_info -p verbs -t FI_EP_MSG'");
  constexpr uint64_t kBytes = 4473924;
  for (const char* rank : {"0", "1"}) {
    CHECK_THAT(text, Contains(std::string("rank ") + rank + " is right about " + std::to_string(kBytes)));
  }
  // Each rank sends them three times: in an exchange, a sum and a put.
  const std::string field = "\"frames_received\":";
  CHECK(std::stoull(text.substr(text.find(field) + field.size())) >= 6 * kBytes / kMtu);
  CHECK_THAT(text, Contains("domain: roced1"));
}

TEST_CASE_METHOD(ProgramsFixture, "rdma-core's own ten tests of librdmacm pass") {
  const Output found = shell("dpkg -L python3-pyverbs | grep run_tests.py | xargs dirname | tr -d '\\n'");
  if (found.status != 0) return skip("python3-pyverbs is not installed");
  const TemporaryDirectory directory;
  const std::string text =
      succeed("cd " + directory / "" + " && cp -r " + found.text + " tests && gunzip tests/*.gz && " + kUnderRoce +
              "/usr/bin/python3 tests/run_tests.py --dev roced0 --gid 0 test_rdmacm");
  CHECK_THAT(text, Contains("Ran 10 tests") && Contains("\nOK\n"));
}

TEST_CASE_METHOD(ProgramsFixture, "sysfs and /dev show the devices as they are now, until the daemon ends") {
  Daemon own;
  const auto inside = [&](const std::string& script) { return own.roce("run -- sh -c '" + script + "'").text; };
  const std::string port = "/sys/class/infiniband/roced1/ports/1/";
  CHECK_THAT(inside("ls /sys/class/infiniband"), Contains("roced0\nroced1\n"));
  CHECK(inside("test -c /dev/infiniband/roced0 -a -w /dev/infiniband/roced0 && echo yes") == "yes\n");
  CHECK(inside("cd " + port + " && cat gids/0 gid_attrs/types/1 gid_attrs/ndevs/0 state") ==
        "0000:0000:0000:0000:0000:ffff:7f2f:5b02\nRoCE v2\nlo\n4: ACTIVE\n");
  CHECK_THAT(inside("cat " + port + "gid_attrs/types/2"), Contains("No such file"));
  CHECK_THAT(inside("ibv_devinfo -d roced1"), Contains(inside("cat /sys/class/infiniband/roced1/node_guid")));
  // Only libfabric is shown more interfaces.
  CHECK_THAT(inside("ucx_info -d"), Contains("Device: roced1:1") && !Contains("Device: roced1\n"));

  REQUIRE(own.roce("fault link roced1 down").status == 0);
  CHECK(inside("cat " + port + "state") == "1: DOWN\n");
  own.stop(SIGTERM);
  CHECK(!std::filesystem::exists(own.socket() + ".devices"));
}

}  // namespace
}  // namespace roced::test
