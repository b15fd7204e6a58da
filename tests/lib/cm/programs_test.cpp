// Debian's unmodified programs that use the connection manager, or look for devices by themselves.
#include <sched.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "tests/support/daemon.h"

namespace roced::test {
namespace {

using Catch::Contains;

constexpr uint64_t kMtu = 4096;
const std::string kUnderRoce = kRoce + " run -- ";
const std::string kUcx = "env UCX_TLS=rc_verbs,ud_verbs ";
const std::string kMpirun =
    kUcx +
    "mpirun --allow-run-as-root --oversubscribe -np 2 --mca pml ucx --mca osc ucx --mca btl self "
    "--mca pml_ucx_tls any --mca pml_ucx_devices any ";

// A daemon for programs, which get a network namespace for their TCP ports where that is allowed.
struct ProgramsFixture {
  ProgramsFixture() {
    [[maybe_unused]] static const bool isolated = unshare(CLONE_NEWNET) == 0 && shell("ip link set lo up").status == 0;
  }

  static bool installed(const std::string& program) {
    if (shell("command -v " + program).status == 0) return true;
    skip(program + " is not installed");
    return false;
  }

  uint64_t frames() const { return daemon().count("/workers/0/frames_received"); }
  static const Daemon& daemon() { return Daemon::with_one_worker(); }

  std::string succeed(const std::string& command) const {
    daemon().use();
    const Output output = shell(command);
    INFO(command << "\n" << output.text);
    REQUIRE(output.status == 0);
    return output.text;
  }

  // Gives the output of both. The client starts once something listens or joins a group. If that was not yet its
  // server, and it got no further than a refused request, it is run again.
  std::string run_pair(const std::string& server, const std::string& client, bool server_ends = true) const {
    daemon().use();
    const TemporaryDirectory directory;
    const std::string status = directory / "status";
    std::ofstream(directory / "server") << "exec " << kUnderRoce << server;
    succeed("cd " + directory / "" +
            "; (timeout 100 sh server & echo $! >pid; wait $!; echo $? >ended; mv ended status) "
            ">log 2>&1 &");
    eventually([&] {
      const std::string waiting = "(" + kRoce + " cm; ss -Hlt) | grep -i -e listen -e ' 239[.]'";
      return !shell(waiting).text.empty() || std::filesystem::exists(status);
    });
    Output asked{};
    eventually([&] {
      const uint64_t before = frames();
      asked = shell(kUnderRoce + client);
      return frames() > before + 2 || std::filesystem::exists(status);  // fio exits with 0 even when it is refused
    });
    const auto ended = [&] { return std::filesystem::exists(status); };
    if (asked.status != 0 || !server_ends || !eventually(ended)) shell("kill $(cat " + directory / "pid" + ")");
    eventually(ended);
    std::string text = asked.text + shell("cat " + directory / "log").text;
    INFO(server << "\n" << client << "\n" << text);
    REQUIRE(asked.status == 0);
    if (server_ends) REQUIRE(shell("cat " + status).text == "0\n");
    return text;
  }
};

struct Program {
  std::string server, client, says;
  uint64_t least_frames;
};

TEST_CASE_METHOD(ProgramsFixture, "stock programs that use the connection manager finish") {
  const std::string fio = "fio --name=job --ioengine=rdma --port=8998 --bs=64k --size=1m --iodepth=4 ";
  const Program program = GENERATE_COPY(values<Program>({
      {"rping -s -V -C 20 -S 9000", "rping -c -V -v -C 20 -S 9000 -I 127.47.91.2 -a 127.47.91.1", "rdma-ping-19:", 120},
      {"rping -s -V -C 5 -q -a ::", "rping -c -V -v -C 5 -q -a fd47:91::1", "rdma-ping-4:", 30},
      {"ucmatose -c 4 -m", "ucmatose -c 4 -m -t 104 -s 127.0.0.1", "migrating to new event channel", 80},
      {"udaddy", "udaddy -s 127.47.91.1 -b 127.47.91.2", "data transfers complete", 20},
      {"mckey -m 239.1.2.3 -b 127.47.91.1", "mckey -m 239.1.2.3 -b 127.47.91.2 -s", "data transfers complete", 10},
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
