// The flags and defaults of `roce run`.
#include "tests/tools/workspace.h"

namespace roced::test {
namespace {

using Catch::Contains;

// A script that pings this address through RDMA.
std::string rping_to(const std::string& address, const std::string& listen_flags = "") {
  return "listens() { roce cm | grep -i listen >/dev/null; }\nrping -s -C 20 -V " + listen_flags +
         " & await listens; rping -c -C 20 -V -v -a " + address + "; wait $!";
}

TEST_CASE_METHOD(Workspace, "run: --require-traffic fails a run that sent nothing") {
  write_script("ping", rping_to("127.47.91.1"));
  succeed("roce run --private --require-traffic -- ./ping");
  const Output idle = run("roce run --private --require-traffic -- ibv_devinfo");
  CHECK(idle.status == 1);
  CHECK_THAT(idle.text, Contains("no frame crossed a device"));
  CHECK(run("roce run --private --require-traffic -- sh -c 'exit 5'").status == 5);
  // On a shared daemon, only what comes during the run counts.
  write_script("twice",
               "roce run --require-traffic -- ./ping >/dev/null; roce run --require-traffic -- true || echo idle");
  CHECK_THAT(succeed("roce run --private -- ./twice"), Contains("no frame") && Contains("idle"));
}

TEST_CASE_METHOD(Workspace, "run: MPI uses the device with no flags") {
  const std::string mpi = GENERATE("openmpi", "mpich");
  if (!compile("mpicc." + mpi, "mpi_ring")) return;
  write_script("job", "mpirun." + mpi + " -np 2 -host localhost:2 ./mpi_ring; roce status --json");
  const std::string text = succeed("roce run --private -- ./job"), field = "\"frames_received\":";
  CHECK_THAT(text, Contains("rank 1 of 2 is right"));
  // Each rank sends 256 KiB three times, and half of it once more.
  CHECK(std::stoull(text.substr(text.find(field) + field.size())) >= 2 * 3 * 64);
}

TEST_CASE_METHOD(Workspace, "run: the user's own choices stay, and --verbose says what was set") {
  CHECK_THAT(succeed("roce run --private -v -- true"),
             Contains("roce: set UCX_TLS=^sm,tcp\n") && Contains("roce: set OMPI_MCA_pml=ucx\n") && !Contains("HOME"));
  CHECK(succeed("roce run --private -- true").empty());
  CHECK(succeed("UCX_TLS=tcp OMPI_MCA_btl=tcp,self roce run --private -- sh -c 'echo $UCX_TLS $OMPI_MCA_pml'") ==
        "tcp\n");
  const std::string subnet =
      " roce run --private -- sh -c 'echo $UCX_IB_ROCE_LOCAL_SUBNET$UCX_IB_ROCE_SUBNET_PREFIX_LEN'";
  CHECK(succeed(subnet) == "y0\n");
  CHECK(succeed("UCX_IB_ROCE_LOCAL_SUBNET=y" + subnet) == "y\n");
  CHECK(succeed("UCX_RC_VERBS_ROCE_REACHABILITY_MODE=route" + subnet) == "\n");
}

TEST_CASE_METHOD(Workspace, "run: the default daemon serves the host's own name and addresses") {
  if (!has_user_namespaces()) return;
  write_script("ping", rping_to("$(hostname)") + "\n" + rping_to("2001:db8::7", "-a 2001:db8::7") + "\nibv_devinfo -v");
  write_script("host", R"(
    ip link set lo up; ip link add name one up type veth peer name two; ip link set two up
    ip address add 198.51.100.7/24 dev one; ip address add 2001:db8::7/64 dev one nodad
    hostname desk; echo 198.51.100.7 desk >hosts; mount --bind hosts /etc/hosts
    roce run --private -- ./ping)");
  CHECK_THAT(succeed("unshare -Urnum ./host"),
             Contains("rdma-ping-19") && Contains("GID[  1]:\t\tfd47:91::1") && Contains("::ffff:198.51.100.7"));
}

TEST_CASE_METHOD(Workspace, "run: --private takes the daemon's flags, a file, faults and a capture") {
  const std::string status = " -- roce status --json";
  CHECK_THAT(succeed("roce run --private --idle sleep --strict-keys --drop 5% --seed 7" + status),
             Contains("\"strict_keys\": true") && Contains("\"drop\": 0.05") && Contains("\"seed\": 8"));
  CHECK_THAT(succeed("printf 'version = 1\\nstrict-keys = true' >f; roce run --config f --private" + status),
             Contains("\"strict_keys\": true"));
  CHECK_THAT(run("roce run --private --strict-kyes -- true").text, Contains("did you mean --strict-keys?"));
  CHECK_THAT(run("roce run --strict-keys -- true").text, Contains("need --private"));
  CHECK_THAT(run("roce run --drop 1% -- true").text, Contains("need --private"));
  CHECK_THAT(run("roce run --private --capture /no/such/file -- true").text, Contains("cannot write to /no/such/file"));

  write_script("ping", rping_to("127.47.91.1 -I 127.47.91.2"));
  succeed("roce run --private --capture out.pcapng -- ./ping");
  if (shell("command -v tshark").status != 0) return skip("tshark is not installed");
  for (const char* file : {"out.pcapng", "out-roced1.pcapng"}) {
    const std::string writes = " -Y 'infiniband.bth.opcode == 10 && infiniband.reth.dmalen > 0' -T fields";
    CHECK(shell("tshark -r " + path(file) + writes + " -e infiniband.bth.psn 2>/dev/null | sort -u | wc -l").text ==
          "20\n");
  }
}

const std::string kAsNobody = "setpriv --reuid=65534 --regid=65534 --clear-groups ";

TEST_CASE_METHOD(Workspace, "run: root's command reaches its private daemon, whatever its processes become") {
  if (geteuid() != 0) return skip("changing user needs root");
  write_script("server", R"(
    adopted() { [[ $(awk '/^PPid/ { print $2 }' /proc/$$/status) != "$1" ]]; }; await adopted $1
    ibv_devices >listed 2>&1 || true; echo $$ >pid; mv pid ended)");
  write_script("job", "as() { " + kAsNobody + R"sh("$@"; }
    as ibv_devices | grep -c roced
    unshare -pf )sh" + kAsNobody +
                          R"sh(ibv_devices | grep -c roced
    as setsid sh -c 'env -i PATH=$PATH ROCED_SOCKET=$ROCED_SOCKET roce run -- ./server $$ &'
    await test -e ended; grep -c roced listed
    await test ! -e /proc/$(<ended); rm ended listed)sh");
  CHECK(succeed("roce run --private -- ./job", true) == "2\n2\n2\n");
  CHECK(succeed("echo version = 1 >f; roce run --private --config f --log-level warn -- ./job", true) == "2\n2\n2\n");
  if (!has_user_namespaces()) return;
  CHECK_THAT(succeed("roce cluster -n 1 -- " + kAsNobody + "ibv_devices", true), Contains("roced0"));
}

TEST_CASE_METHOD(Workspace, "run: root's private daemon turns away other users' processes, unless told not to") {
  if (geteuid() != 0) return skip("changing user needs root");
  write_script("job", "echo $ROCED_SOCKET >draft; mv draft socket; await test -e over");
  const auto from_outside = [&](const std::string& flags, const std::string& as) {
    return succeed("rm -f socket over; roce run --private " + flags + " -- ./job & await test -e socket\n" + as +
                       "roce --socket $(<socket) run -- ibv_devices || true; touch over; wait $!",
                   true);
  };
  const std::string refusal = "serves only descendants of process";
  CHECK_THAT(from_outside("", kAsNobody), Contains(refusal) && !Contains("roced1"));
  // In a user namespace, that user is root only to itself.
  if (has_user_namespaces()) CHECK_THAT(from_outside("", kAsNobody + "unshare -Urpf "), Contains(refusal));
  CHECK_THAT(from_outside("", ""), Contains("roced1"));
  for (const char* flags : {"--socket-mode 666", "--socket-group 65534", "--socket-owner 65534"}) {
    CHECK_THAT(from_outside(flags, kAsNobody), Contains("roced1"));
  }
}

TEST_CASE_METHOD(Workspace, "run: root's private daemon serves only root if /proc is another PID namespace's") {
  if (geteuid() != 0) return skip("changing user needs root");
  CHECK_THAT(succeed("unshare -pf roce run --private -- ibv_devices", true), Contains("roced1"));
  CHECK_THAT(succeed("unshare -pf roce run --private -- " + kAsNobody + "roce run -- ibv_devices || true", true),
             Contains("Mount a /proc") && !Contains("roced1"));
}

TEST_CASE_METHOD(Workspace, "run: --only-descendants-of needs a process, and admits nobody for one that has ended") {
  if (geteuid() != 0) return skip("changing user needs root");
  CHECK_THAT(run("roced --socket s --only-descendants-of 4194304").text, Contains("there is no process 4194304"));
  write_script("ancestor", R"(
    roced --socket s --only-descendants-of $$ 2>log & echo $! >pid; await grep -qs ready: log
    )" + kAsNobody + "roce --socket s run -- ibv_devices | grep -c roced");
  CHECK_THAT(succeed("./ancestor; " + kAsNobody + "roce --socket s run -- true || true; kill $(<pid)", true),
             Catch::StartsWith("2\n") && Contains("serves only descendants"));
}

TEST_CASE_METHOD(Workspace, "run: a failed run ends with its QP failures") {
  if (!compile("cc", "relay", "-lrdmacm -libverbs -pthread")) return;
  write_script("job", R"sh(
    ./relay >received & server=$!
    listens() { roce cm | grep -i listen >/dev/null; }; await listens
    mkfifo lines; ./relay 127.47.91.1 <lines & client=$!
    exec 3>lines; rm lines; echo 1 >&3
    await grep -q 1 received
    roce fault qp roced0 $(roce qp --json | grep -o '"qpn":[0-9]*' | awk -F: 'NR == 1 { print $2 }')
    kill $server $client; exit $1)sh");
  const Output failed = run("roce run --private -- ./job 3");
  CHECK(failed.status == 3);
  CHECK_THAT(failed.text, Contains("roce: 1 QP failure was logged during this run:\n  process "));
  CHECK_THAT(succeed("rm received; roce run --private -- ./job 0"),
             Contains("a QP failed") && !Contains("during this run"));
}

}  // namespace
}  // namespace roced::test
