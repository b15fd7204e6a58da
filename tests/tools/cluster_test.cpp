// `roce cluster`, as an ordinary user.
#include <fmt/format.h>

#include <csignal>

#include "tests/tools/workspace.h"

namespace roced::test {
namespace {

using Catch::Contains;

const std::string kListens = "listens() { roce cluster exec $1 roce cm | grep -i listen >/dev/null; }\n";
const std::string kRelayLibraries = "-lrdmacm -libverbs -pthread";

TEST_CASE_METHOD(Workspace, "cluster: each host has its name, its address and one device") {
  if (!has_user_namespaces()) return;
  const std::string text = in_cluster("-n 3", kListens + R"sh(
    for host in ${ROCED_HOSTS//,/ }; do
      roce cluster exec $host 'echo $(hostname) $(hostname -i) $(ibv_devinfo | grep -e hca_id -e ACTIVE -e active_mtu)'
    done
    ssh node2 rping -s -C 3 -V &
    await listens node2
    roce cluster exec node1 rping -c -C 3 -V -a node2
    wait $!
    ssh node1 cat /proc/sys/kernel/random/boot_id | cmp -s - /proc/sys/kernel/random/boot_id || echo boots differ
    touch /dev/shm/mine; ssh node1 test ! -e /dev/shm/mine
    grep CapEff /proc/self/status; id -u)sh");
  for (int host = 0; host < 3; host++) {
    CHECK_THAT(text,
               Contains(fmt::format("node{} 10.47.91.{} hca_id: roced0 state: PORT_ACTIVE (4) active_mtu: 4096 (5)\n",
                                    host, host + 1)));
  }
  CHECK_THAT(text, Contains("boots differ") &&
                       Contains(fmt::format("0000000000000000\n{}\n", geteuid() == 0 ? kNobody : geteuid())));
}

TEST_CASE_METHOD(Workspace, "cluster: the status is the command's, and bad requests are named") {
  if (!has_user_namespaces()) return;
  CHECK(run("roce cluster -- sh -c 'exit 42'").status == 42);
  CHECK(run("roce cluster -- no-such-program").status == 127);
  CHECK(run("roce cluster -- sh -c 'touch up; exec sleep 60' & await test -e up; kill $!; wait $!").status ==
        128 + SIGTERM);
  const Output refused = run("roce cluster -n 16 --idle never -- true");
  CHECK(refused.status != 0);
  CHECK_THAT(refused.text, Contains("'never' is not one of") && !Contains("node1:"));
  CHECK_THAT(run("roce cluster -n 65 -- true").text, Contains("1 to 64"));
  CHECK_THAT(run("roce cluster exec node0 true").text, Contains("only inside a cluster"));
  CHECK_THAT(run("roce fault heal").text, Contains("only inside a cluster"));
  const std::string text = in_cluster("", R"(
    ! roce cluster exec node2 true; ! roce cluster exec node1; ! roce fault crash node0
    ! roce fault partition node0,node1; ! roce fault partition node0 node0; true)");
  for (const char* expected : {"no host 'node2'; this cluster has node0 to node1", "name a host and a command",
                               "node0 runs the command", "a host on each side", "node0 is named twice"}) {
    CHECK_THAT(text, Contains(expected));
  }
}

TEST_CASE_METHOD(Workspace, "cluster: exec passes words, streams, the folder, the environment and signals") {
  if (!has_user_namespaces()) return;
  CHECK(in_cluster("", R"sh(
    roce cluster exec node1 printf '[%s]' 'a b' '' '$x'; echo
    roce cluster exec node1 'echo $((1 + 2))' '|' tr 3 4
    ssh -x -o BatchMode=yes me@node1 echo '"a  b"' '$(hostname)'
    echo in | roce cluster exec 10.47.91.2 cat
    ssh -n node1 cat <<<unread
    mkdir folder; (cd folder; umask 027; BIG=$(printf %090000d 1) ssh node1 'echo ${PWD##*/} $(umask) ${#BIG}')
    [[ $(ssh node1 ssh node0 printenv LD_PRELOAD) == "$LD_PRELOAD" ]]
    env -i $(command -v roce) cluster exec node1 ibv_devices | grep -c roced0
    roce cluster exec node1 sh -c 'exit 7' || echo $?
    roce cluster exec node1 sh -c 'trap "exit 9" TERM; touch up; sleep 60 & wait' &
    await test -e up; kill $!; wait $! || echo $?
    roce cluster exec node1 sleep 61 & disown
    await ssh node1 pgrep -x sleep >/dev/null; kill -9 $!; await ssh node1 '! pgrep -x sleep' >/dev/null)sh") ==
        "[a b][][$x]\n4\na  b node1\nin\nfolder 0027 90000\n1\n7\n9\n");
}

TEST_CASE_METHOD(Workspace, "cluster: sixteen hosts leave nothing behind, also after SIGKILL") {
  if (!has_user_namespaces()) return;
  // Every process of the cluster has the mark in its environment.
  write_script("inner", "ssh node15 'setsid sleep 600 >/dev/null 2>&1 &'; touch up; await test -e end");
  const std::string end = GENERATE("touch end; wait", "disown; kill -9 $!");
  const std::string text = succeed(R"sh(
    count() { grep -lzs "^MARK=$PWD$" /proc/[0-9]*/environ | wc -l; }
    none() { [[ $(count) == 0 ]]; }
    MARK=$PWD roce cluster -n 16 -- ./inner &
    await test -e up
    [[ $(count) -ge 19 ]]
    )sh" + end + "; await none; ls -A tmp; test ! -e /run/roce-cluster");
  CHECK(text.empty());
}

TEST_CASE_METHOD(Workspace, "cluster: where namespaces are forbidden, the error names the setting") {
  if (!has_user_namespaces()) return;
  const std::string kind = GENERATE("user", "net", "pid");
  const Output output = run("unshare -Ur sh -c 'echo 0 >/proc/sys/user/max_" + kind +
                            "_namespaces; setpriv --bounding-set -sys_admin roce cluster -- true'");
  CHECK(output.status == 1);
  CHECK_THAT(output.text, Contains("sysctl user.max_" + kind + "_namespaces=10000"));
}

TEST_CASE_METHOD(Workspace, "cluster: a four-host MPI job gets right results under 1% loss, with no flags") {
  const std::string mpi = GENERATE("openmpi", "mpich");
  if (!has_user_namespaces() || !compile("mpicc." + mpi, "mpi_ring")) return;
  const std::string seed = std::to_string(Random().bits() >> 1);
  const std::string text = in_cluster("-n 4 --drop 1% --require-traffic --seed " + seed, "mpirun." + mpi + R"sh( \
      -np 4 -host $ROCED_HOSTS ./mpi_ring
    total() { grep -o "\"$1\": [0-9]*" | awk '{ print $2; exit }'; }
    drops=0
    for host in ${ROCED_HOSTS//,/ }; do
      status=$(ssh $host roce status --json)
      (($(total frames_received <<<"$status") > 200))
      drops=$((drops + $(total injected_drops <<<"$status")))
    done
    ((drops > 0)))sh");
  for (int rank = 0; rank < 4; rank++)
    CHECK_THAT(text, Contains(fmt::format("rank {0} of 4 is right on node{0}", rank)));
}

TEST_CASE_METHOD(Workspace, "cluster: exec can be named as MPI's launcher") {
  if (!has_user_namespaces() || !compile("mpicc.openmpi", "mpi_ring")) return;
  CHECK_THAT(in_cluster("--require-traffic",
                        "mpirun.openmpi --mca plm_rsh_agent 'roce cluster exec' -host node0,node1 ./mpi_ring"),
             Contains("rank 1 of 2 is right on node1"));
}

TEST_CASE_METHOD(Workspace, "cluster: a job sees a partition and recovers from it") {
  if (!has_user_namespaces() || !compile("cc", "relay", kRelayLibraries)) return;
  const std::string text = in_cluster("-n 3", kListens + R"sh(
    ssh node1 ./relay >received &
    await listens node1
    {
      seq 1 100
      await grep -qx 100 received
      roce fault partition node0 node1
      seq 101 200
      await grep -q failed errors
      [[ $(tail -1 received) == 100 ]]
      roce fault heal
    } | ./relay node1 2>errors
    wait $!
    seq 200 | cmp - received
    cat errors)sh");
  CHECK_THAT(text, Contains("failed: transport retry counter exceeded") &&
                       Catch::Matches("(.|\n)*node0: .*a QP failed: .*relay.* at 10.47.91.2: (.|\n)*"));
}

TEST_CASE_METHOD(Workspace, "cluster: a partition cuts TCP too, between the chosen hosts only") {
  if (!has_user_namespaces()) return;
  // Nothing listens on the port, so a host that can be reached refuses, and one that cannot leaves it to the timeout.
  in_cluster("-n 4", R"sh(
    knock() { ssh $1 "timeout $3 bash -c '</dev/tcp/$2/9' 2>&1; echo status \$?"; }
    joined() { [[ $(knock $1 $2 30) == *refused* ]]; }
    parted() { [[ $(knock $1 $2 0.5) == "status 124" ]]; }
    set -x
    roce fault partition node0 node1,node2
    roce fault restart node2
    parted node0 node1; parted node2 node0; joined node1 node2; joined node3 node0; joined node3 node1
    roce fault partition node3
    joined node0 node1; parted node3 node1
    roce fault heal
    joined node3 node1)sh");
}

TEST_CASE_METHOD(Workspace, "cluster: a host crashes in silence, and works after a restart") {
  if (!has_user_namespaces() || !compile("cc", "relay", kRelayLibraries)) return;
  const std::string text = in_cluster("", kListens + R"sh(
    ssh node1 ./relay >received || echo "status $?" &
    await listens node1
    {
      echo 1
      await grep -q 1 received
      roce fault crash node1
      ssh node1 true || echo "then $?" >&2
      echo 2
      await grep -q failed errors
      roce fault restart node1
      ssh node1 './relay >/dev/null 2>&1 &'
    } | ./relay node1 2>errors
    wait; cat errors)sh");
  CHECK_THAT(text, Contains("node1 went down\nstatus 255") && Contains("node1 is down") && Contains("then 255") &&
                       Contains("failed: transport retry counter exceeded"));
}

}  // namespace
}  // namespace roced::test
