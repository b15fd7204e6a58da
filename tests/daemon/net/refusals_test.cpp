// A port that cannot be had gets one line, with the cause and the fix.
#include <fstream>

#include "tests/daemon/net/traffic.h"

namespace roced::test {
namespace {

void check_refused(const std::string& launcher, const std::string& flags, int status, const std::string& expected) {
  const TemporaryDirectory directory;
  const Output output = shell("timeout 20 " + launcher + " " + kRoced + " --socket " + directory / "s" + " " + flags);
  INFO(flags << "\n" << output.text);
  CHECK(output.status == status);
  CHECK(std::ranges::count(output.text, '\n') == 1);
  CHECK_THAT(output.text, Catch::Contains(expected));
}

TEST_CASE("port flags that make no sense are refused") {
  const std::string link = "--shared-link /nonexistent/link ", addressed = link + "--address 192.0.2.1/24 ";
  std::string nine_ports;
  for (int i = 0; i < 9; i++) nine_ports += " --interface absent" + std::to_string(i);
  for (const auto& [flags, expected] : std::vector<std::pair<std::string, std::string>>{
           {"--address 192.0.2.1/24", "put it after"},
           {"--interface absent --vlan 5", "set it with the ip command"},
           {"--interface absent --driver fast", "choose auto, af_xdp, af_packet or udp"},
           {"--interface absent --interface absent", "given twice"},
           {"--interface ''", "needs a value"},
           {nine_ports, "at most 8 ports"},
           {link, "needs an address"},
           {link + "--address 192.0.2.1", "write it as 192.0.2.1/24"},
           {link + "--address 192.0.2.1/33", "at most 32"},
           {link + "--address ff02::1/64", "unicast"},
           {addressed + "--address 192.0.2.1/25", "given twice"},
           {addressed + "--driver af_xdp", "belongs after an --interface"},
           {addressed + "--gateway 10.0.0.1", "in no subnet"},
           {addressed + "--gateway 192.0.2.1", "own address"},
           {addressed + "--gateway 192.0.2.2 --gateway 192.0.2.3", "one IPv4 gateway"},
           {addressed + "--queues 1", "belongs after a --dpdk"},
           {"--dpdk net_null0 --queues 0", "from 1 to 1024"},
           {addressed + "--vlan 4095", "from 1 to 4094"},
           {addressed + "--mtu 9k", "from 576 to 9000"}}) {
    check_refused("", flags, 2, expected);
  }
}

TEST_CASE("a missing interface, privilege, driver or hugepage is named with its fix") {
  if (!can_make_hosts()) return;
  Cable cable;
  const std::string here = cable.one.enter(), powerless = here + "setpriv --bounding-set=-all";
  const std::string address = " --address 192.0.2.9/24";
  check_refused(here, "--interface eth9", 1, "--interface eth9: there is no such interface; `ip link` lists them");
  check_refused(here, "--interface " + std::string(300, 'e'), 1, "no such interface");
  check_refused(here, "--interface lo", 1, "not Ethernet");
  check_refused(powerless, "--interface eth0 --driver af_packet", 1,
                "run as root, or grant CAP_NET_RAW, or use --driver udp");
  check_refused(powerless, "--interface eth0 --driver af_xdp", 1, "CAP_BPF");
  check_refused(powerless, "--dpdk net_af_packet0,iface=eth0" + address, 1, "run as root");
  check_refused(here, "--dpdk net_nothing0" + address, 1, "install its driver");
  check_refused(here, "--dpdk net_af_packet0,iface=eth9" + address, 1, "check its arguments");
  check_refused(here, "--dpdk net_af_packet0,iface=eth0 --mtu 9000" + address, 1, "try without --mtu");
  check_refused(here, "--dpdk ffff:ff:1f.7" + address, 1, "no such PCI device; `lspci -D` lists them");
  check_refused(here, "--dpdk net_bonding0,mode=1,slave=ffff:ff:1f.7" + address, 1,
                "1f.7: there is no such PCI device");
  check_refused(here, "--eal=--no-such-flag", 1, "check --eal");
  check_refused(here, "--eal='-m 1'", 1, "--eal");
  check_refused(here, "--shared-link " + cable.directory / "absent/link" + address, 1, "choose a path");
  std::ofstream(cable.directory / "file") << "precious";
  check_refused(here, "--shared-link " + cable.directory / "file" + address, 1, "not a socket");

  // The machine's own hugepages are hidden, in a mount namespace.
  check_refused(here + R"(unshare -m sh -c 'mount -t tmpfs none /sys/kernel/mm/hugepages && exec "$@"' -)",
                "--dpdk net_virtio_user0,path=" + cable.directory / "vhost" + address, 1,
                "hugepages, and 0 are free; run `sysctl vm.nr_hugepages=");

  for (const std::string kind : {"af_xdp", "udp"}) {
    cable.start(1, kind);
    for (const std::string driver : {"auto", "udp"}) {
      check_refused(here, "--interface eth0 --driver " + driver, 1, "stop the other roced on this interface");
    }
  }
  cable.two.run("ip link set eth0 mtu 9000");
  check_refused(cable.two.enter(), "--interface eth0 --driver af_xdp", 1, "lower the MTU");
}

}  // namespace
}  // namespace roced::test
