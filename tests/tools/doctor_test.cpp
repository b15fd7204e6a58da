#include <sys/stat.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "tests/support/hosts.h"

namespace roced::test {
namespace {

using Catch::Contains;

// A line of "CHECK LEVEL: TEXT; FIX" for each finding. `roce` is a command that may set the scene first.
std::string diagnose(const std::string& roce, const std::string& socket, int status = 0) {
  const Output output = shell(roce + " --socket " + socket + " doctor --json 2>/dev/null");
  INFO(output.text);
  CHECK(output.status == status);
  std::string lines;
  for (const auto& finding : nlohmann::json::parse(output.text)) {
    const auto field = [&](const char* name) {
      return finding.at(name).is_null() ? "" : finding.at(name).get<std::string>();
    };
    CHECK(field("fix").empty() == (field("level") == "ok"));
    lines += field("check") + " " + field("level") + ": " + field("text") + "; " + field("fix") + "\n";
  }
  return lines;
}

// Runs `roce` with an empty /sys of its own, in which the script has been run.
std::string with_sysfs(const std::string& script) {
  return "unshare -m sh -ec 'mount -t tmpfs none /sys; cd /sys; " + script + "; exec \"$@\"' - " + kRoce;
}

TEST_CASE("the doctor checks everything, and finds a sound daemon well") {
  const Daemon daemon("--socket-mode 600");
  const std::string findings = diagnose(kRoce, daemon.socket());
  for (const char* line : {"daemon ok", "socket ok", "libraries ok", "cores ok", "\nhugepages ", "\niommu ", "mtu ok",
                           "\nuserfaultfd ", "\nkernel "}) {
    CHECK_THAT(findings, Contains(line));
  }
  CHECK_THAT(daemon.roce("doctor").text, Contains("ok       mtu          roced1 carries 4096 bytes"));
  CHECK_THAT(shell("setarch --uname-2.6 " + kRoce + " --socket " + daemon.socket() + " doctor").text,
             Contains("warning  kernel       Linux 2.6; before 5.10") && Contains("before 6.6, af_packet is slower"));
}

TEST_CASE("the doctor names the fix for a daemon that is missing, open to all or impaired") {
  CHECK_THAT(diagnose(kRoce, "/no/such/socket", 1), Contains("daemon failure: no daemon") && Contains("start roced"));
  const Daemon daemon("--socket-mode 666");
  REQUIRE(daemon.roce("fault set roced0 --drop 1%").status == 0);
  REQUIRE(daemon.roce("fault link roced1 down").status == 0);
  CHECK_THAT(diagnose(kRoce, daemon.socket()), Contains("socket warning") && Contains("--socket-mode 660") &&
                                                   Contains("roce fault clear roced0") &&
                                                   Contains("roce fault link roced1 up"));
}

TEST_CASE("the doctor tells a user what rights and libraries are missing") {
  if (geteuid() != 0) return skip("acting as another user needs root");
  const Daemon daemon("--socket-group 4002");
  const std::string folder = std::filesystem::path(daemon.socket()).parent_path();
  const TemporaryDirectory alone;
  std::filesystem::copy(kRoce, alone / "roce");
  const std::string roce = "env ROCED_MEMORY=move setpriv --reuid=4009 --regid=4009 --clear-groups " + alone / "roce";
  chmod(folder.c_str(), 0700);
  CHECK_THAT(diagnose(roce, daemon.socket(), 1), Contains("socket failure: this user cannot enter"));
  chmod(folder.c_str(), 0755);
  const std::string findings = diagnose(roce, daemon.socket(), 1);
  CHECK_THAT(findings, Contains("usermod -aG 4002 4009") && Contains("libraries failure: cannot find libibverbs"));
  const bool for_all =
      shell("grep -qx 1 /proc/sys/vm/unprivileged_userfaultfd || find /dev/userfaultfd -perm -o=rw | grep .").status ==
      0;
  CHECK_THAT(findings, Contains(for_all ? "userfaultfd ok" : "userfaultfd warning"));
}

TEST_CASE("the doctor judges cores, hugepages, the IOMMU and the MTU") {
  if (!can_make_hosts()) return;
  Host host, peer;
  host.plug("eth0", peer, "eth0");
  const Daemon& daemon = host.start_daemon("--interface eth0 --cores 0 --idle poll");
  const std::string machine =
      "mkdir -p devices/system/cpu bus/pci/devices/0000:03:00.0; echo 0-3 >devices/system/cpu/online; "
      "echo 0x020000 >bus/pci/devices/0000:03:00.0/class; ln -s ../vfio-pci bus/pci/devices/0000:03:00.0/driver";
  CHECK_THAT(diagnose(with_sysfs(machine), daemon.socket()),
             Contains("isolcpus=0") && Contains("hugepages warning") && Contains("vm.nr_hugepages") &&
                 Contains("iommu warning: 0000:03:00.0") && Contains("intel_iommu=on") &&
                 Contains("mtu warning: roced0 carries 1024") && Contains("ip link set eth0 mtu 4200"));
  const std::string mended = machine +
                             "; echo 0,2-3 >devices/system/cpu/isolated; "
                             "mkdir -p kernel/iommu_groups/7 kernel/mm/hugepages/hugepages-2048kB; "
                             "cd kernel/mm/hugepages/*; echo 64 >nr_hugepages; echo 8 >free_hugepages";
  CHECK_THAT(diagnose(with_sysfs(mended), daemon.socket()),
             Contains("cores ok") && Contains("hugepages ok: 16 of 128 MiB") && Contains("iommu ok"));
  CHECK_THAT(diagnose(with_sysfs(machine + "; echo 0 >devices/system/cpu/online"), daemon.socket()),
             Contains("cores warning: workers poll on every core"));
}

TEST_CASE("the doctor judges a port's NIC, its socket buffers and the memlock limit") {
  if (!can_make_hosts()) return;
  Host host, peer;
  host.plug("eth0", peer, "eth0");
  const Daemon& daemon = host.start_daemon("--interface eth0 --driver udp --cores 0 --socket-mode 666");
  const std::string machine =
      "card=bus/pci/devices/0000:03:00.0; types=$card/infiniband/mlx5_0/ports/1/gid_attrs/types; "
      "mkdir -p $types class/net/eth0 devices/system/node; ln -s /sys/$card class/net/eth0/device; "
      "echo 0-1 >devices/system/node/online; echo 1 >$card/numa_node; mount -t tmpfs none /proc/sys/net/core; ";
  CHECK_THAT(diagnose(with_sysfs(machine + "echo 8-15 >$card/local_cpulist; echo RoCE v2 >$types/1; "
                                           "echo 212992 >/proc/sys/net/core/rmem_max"),
                      daemon.socket()),
             Contains("numa warning: 0000:03:00.0 is on NUMA node 1") && Contains("--cores from 8-15") &&
                 Contains("pci/0000:03:00.0 name enable_roce value false") && Contains("net.core.rmem_max=4194304"));
  CHECK_THAT(diagnose(with_sysfs(machine + "echo 0-7 >$card/local_cpulist; echo 4194304 >/proc/sys/net/core/rmem_max"),
                      daemon.socket()),
             Contains("numa ok") && Contains("udp ok") && !Contains("enable_roce"));

  const std::string as_user =
      "card=bus/pci/devices/0000:03:00.0; mkdir -p $card; echo 0x020000 >$card/class; ln -s ../vfio-pci $card/driver; "
      "ulimit -l 64; set -- unshare --user \"$@\"";
  CHECK_THAT(diagnose(with_sysfs(as_user), "/no/such/socket", 1),
             Contains("memlock warning: this user may lock 64 KiB, and --dpdk 0000:03:00.0"));
}

}  // namespace
}  // namespace roced::test
