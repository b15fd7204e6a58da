#include "tests/guest/lab.h"

#include <filesystem>
#include <fstream>
#include <thread>

namespace roced::test {
namespace {

const std::string kRunGuest = ROCED_SOURCE_DIR "/scripts/run-guest";

}  // namespace

Guest::Guest(Host& host)
    : qemu_(host.start(
          "exec " + kRunGuest + " --iommu " + directory_ / "" +
          " tap0 tap1 tap2=e1000 tap3=e1000e tap4=vmxnet3 tap5=virtio-net-pci,iommu_platform=on,disable-legacy=on")) {
  const auto ready = [&] { return std::filesystem::exists(directory_ / "ready"); };
  for (int tries = 0; tries < 6 && !ready() && !qemu_.done(); tries++)
    eventually([&] { return ready() || qemu_.done(); });
  INFO(qemu_.text() << shell("tail -30 " + directory_ / "console").text);
  REQUIRE(ready());
}

Job Guest::start(const std::string& script) {
  const std::string name = write_script(script);
  INFO(qemu_.text() << (qemu_.done() ? shell("tail -30 " + directory_ / "console").text : ""));
  REQUIRE(!qemu_.done());
  std::fstream(directory_ / "jobs.in") << name << '\n';
  return Job(directory_ / name);
}

std::string Guest::start_daemon(const std::string& name, const std::string& launcher, const std::string& flags) {
  const std::string socket = " --socket /run/" + name + ".sock ";
  run("rm -f /run/" + name + ".log\n" + launcher + kRoced + socket + flags + " >/run/" + name +
      ".log 2>&1 & echo $! >/run/" + name + ".pid\n" + "until grep -s ready: /run/" + name +
      ".log; do kill -0 $! || { cat /run/" + name + ".log; exit 1; }; sleep 0.3; done");
  return launcher + kRoce + socket + "run -- ";
}

std::string Guest::stop_daemon(const std::string& name) {
  return run("pid=$(</run/" + name + ".pid); kill $pid; while [[ -e /proc/$pid ]]; do sleep 0.3; done; cat /run/" +
             name + ".log");
}

Lab* Lab::get() {
  if (!can_make_hosts()) return nullptr;
  static const Output prepared = shell("command -v qemu-system-x86_64 busybox cpio && " + kRunGuest + " --prepare");
  if (prepared.status != 0) {
    skip("the guest needs the packages in scripts/packages/test, and its kernel: " + prepared.text);
    return nullptr;
  }
  static bool tried = false;
  static std::unique_ptr<Lab> lab;
  if (!std::exchange(tried, true)) lab.reset(new Lab());
  REQUIRE(lab != nullptr);
  return lab.get();
}

Lab::Lab() {
  host.plug("eth0", bridge, "eth0");
  host.run("ip addr add 192.0.2.1/24 dev eth0; ip addr add 2001:db8::1/64 dev eth0 nodad");
  bridge.run(R"(ip link add br0 up type bridge; ip link set eth0 master br0
    for tap in tap0 tap1; do ip tuntap add $tap mode tap; ip link set $tap up txqueuelen 4096 master br0; done
    ip link add br1 up type bridge mcast_snooping 0
    for tap in tap{2..5}; do ip tuntap add $tap mode tap; ip link set $tap up mtu 9000 txqueuelen 4096 master br1; done
    nft add table bridge test; nft 'add chain bridge test through { type filter hook forward priority 0; }')");
  use_driver("af_xdp");
  guest.emplace(bridge);
  guest_ipv4_gid = std::stoi(guest->run(R"(echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad
    ip link set eth0 up; ip addr add 192.0.2.2/24 dev eth0; ip addr add 2001:db8::2/64 dev eth0 nodad
    rdma link add rxe0 type rxe netdev eth0
    cd /sys/class/infiniband/rxe0/ports/1/gids; until grep -l ffff:c000:0202 ? 2>/dev/null; do sleep 0.1; done)"));
}

void Lab::use_driver(const std::string& driver) {
  if (std::exchange(driver_, driver) == driver) return;
  host.start_daemon("--interface eth0 --driver " + driver, driver == "udp" ? "setpriv --bounding-set=-all" : "");
}

void Lab::plug_into_jumbo_switch(Host& peer) {
  const std::string name = "jumbo" + std::to_string(jumbo_ports_++);
  peer.plug("eth0", bridge, name);
  peer.run("ip link set eth0 mtu 9000");
  bridge.run("ip link set " + name + " mtu 9000 master br1");
}

std::shared_ptr<void> Lab::drop(const std::string& match) {
  bridge.run("nft add rule bridge test through udp dport 4791 " + match + R"( counter drop comment '"lost"')");
  return {nullptr, [this](void* /*nothing*/) { bridge.start("nft flush chain bridge test through").wait(); }};
}

// The switch's kernel may lack netem, so each end does its own. What netem calls reordered skips the delay.
std::shared_ptr<void> Lab::reorder() {
  guest.value().run("modprobe sch_netem; tc qdisc add dev eth0 root netem delay 2ms reorder 98% limit 100000");
  host.run(kRoce + " fault set roced0 --reorder 2%");
  return {nullptr, [this](void* /*nothing*/) {
            host.start(kRoce + " fault clear roced0").wait();
            guest.value().start("tc qdisc del dev eth0 root").wait();
          }};
}

}  // namespace roced::test
