// Clusters whose hosts have several devices, or IPv6.
#include "tests/tools/workspace.h"

namespace roced::test {
namespace {

using Catch::Contains;

// It defines `ping ADDRESS [SECONDS]`.
const std::string kPing = R"(
  ssh node1 rping -s -P -a :: >/dev/null 2>&1 &
  await sh -c 'ssh node1 roce cm | grep -qi listen'
  ping() { timeout "${2:-60}" rping -c -C 2 -V -a "$1"; }
)";

TEST_CASE_METHOD(Workspace, "rails: a UCX job uses both") {
  if (!has_user_namespaces()) return;
  const std::string text = in_cluster("-n 2 --rails 2 --like connectx", R"(
    ssh node1 ucx_perftest >/dev/null &
    await sh -c 'ssh node1 ss -Hlt | grep -q 13337'
    ucx_perftest node1 -t tag_bw -s 1048576 -n 20 -w 0 >/dev/null
    wait $!
    for device in mlx5_0 mlx5_1; do
      await sh -c "test \$(cat /sys/class/infiniband/$device/ports/1/counters/port_xmit_data) -gt 2000000"
      echo "$device carried its half"
    done)");
  CHECK_THAT(text, Contains("mlx5_1 carried its half"));
}

TEST_CASE_METHOD(Workspace, "rails: each can be cut, or taken down, without the other") {
  if (!has_user_namespaces()) return;
  in_cluster("-n 2 --rails 2 --ipv6", kPing + R"(
    state() { grep -q "$2" "/sys/class/infiniband/$1/ports/1/state"; }
    for name in node1 node1-rail1 node1-ipv6 node1-rail1-ipv6; do ping $name; done
    roce fault rail 1 cut
    ping node1
    if ping node1-rail1 0.5; then exit 1; fi
    state roced1 ACTIVE
    roce fault rail 1 down
    await state roced1 DOWN
    ping node1-ipv6
    roce fault rail 1 up
    await state roced1 ACTIVE
    await ssh node1 grep -q ACTIVE /sys/class/infiniband/roced1/ports/1/state
    ping node1-rail1
    ping node1-rail1-ipv6
    roce fault partition node1
    if ping node1-rail1 0.5; then exit 1; fi
    if roce fault rail 2 cut; then exit 1; fi)");
}

}  // namespace
}  // namespace roced::test
