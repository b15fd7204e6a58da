// DPDK's drivers for the NICs that QEMU emulates, under vfio-pci and an IOMMU. Starting a daemon in the guest is slow,
// so each has several ports.
#include <fmt/format.h>

#include "tests/guest/lab.h"

namespace roced::test {
namespace {

using Catch::Contains;

void give_cards_to_vfio(Guest& guest) {
  guest.run(fmt::format(R"(sysctl -q vm.nr_hugepages=400; modprobe -a vfio_iommu_type1 vfio-pci; cd /sys/bus/pci
    for card in {} {} {} {}; do
      echo vfio-pci >devices/$card/driver_override
      [[ ! -e devices/$card/driver ]] || echo $card >devices/$card/driver/unbind
      echo $card >drivers_probe
    done)",
                        kE1000, kE1000e, kVmxnet3, kVirtio));
}

void check_port(Guest& guest, const std::string& inside, Host& peer, const std::string& peer_address, int roce_mtu) {
  const Job server = peer.start(kOverRoced + kSelfTest);
  REQUIRE(eventually([&] { return server.text().starts_with("waiting"); }));
  CHECK_THAT(guest.start(inside + kSelfTest + " " + peer_address).wait().text,
             Contains(fmt::format("carried frames of {} bytes both ways, on 16 connections", roce_mtu)));
}

TEST_CASE("e1000, e1000e, vmxnet3 and virtio carry full-size frames for two workers") {
  Lab* lab = Lab::get();
  if (lab == nullptr) return;
  Guest& guest = *lab->guest;
  give_cards_to_vfio(guest);
  Host peer;
  lab->plug_into_jumbo_switch(peer);
  const std::vector<std::pair<std::string, int>> cards{
      {kE1000, 4200}, {kE1000e, 7000}, {kVmxnet3, 4200}, {kVirtio, 9000}};
  std::string flags = "--workers 2";
  for (size_t n = 0; n < cards.size(); n++) {
    peer.run(fmt::format("ip addr add 10.1.{0}.1/24 dev eth0; ip addr add 2001:db8:1:{0}::1/64 dev eth0 nodad", n));
    flags += fmt::format(" --dpdk {1} --mtu {2} --address 10.1.{0}.2/24 --address 2001:db8:1:{0}::2/64", n,
                         cards[n].first, cards[n].second);
  }
  peer.start_daemon("--interface eth0 --driver af_packet");
  const std::string inside = guest.start_daemon("vfio", "", flags);
  for (size_t n = 0; n < cards.size(); n++) {
    CAPTURE(cards[n].first);
    const Output pings = peer.start(fmt::format("ping -c 1 -w 15 -i 0.3 -M do -s {1} 10.1.{0}.2\n"
                                                "ping -c 1 -w 15 -i 0.3 -M do -s {2} 2001:db8:1:{0}::2",
                                                n, cards[n].second - 28, cards[n].second - 48))
                             .wait();
    INFO(pings.text);
    CHECK(pings.status == 0);
    if (pings.status == 0) check_port(guest, inside, peer, fmt::format("10.1.{}.1", n), 4096);
  }

  const Job server = peer.start(kOverRoced + "rping -s -V -S 2000");
  REQUIRE(eventually([&] { return peer.run(kRoce + " cm").find("isten") != std::string::npos; }));
  const Job client = guest.start("exec " + inside + "rping -c -V -S 2000 -a 10.1.3.1");
  const auto flows = [&] {
    const uint64_t before = peer.daemon->total("frames_received");
    return eventually([&] { return client.done() || peer.daemon->total("frames_received") > before + 100; }) &&
           !client.done();
  };
  REQUIRE(flows());
  guest.start_daemon("vfio", "", flags + " --take-over");
  fmt::print("four PCI ports: {}", guest.run("grep -o 'a pause of.*' /run/vfio.log"));
  CHECK(flows());
  CHECK_THAT(guest.stop_daemon("vfio"), Contains("net_e1000_em, with 1 receive queue") && Contains("net_vmxnet3"));
}

TEST_CASE("an ordinary user is told of memlock, and then drives a bond and VLANs") {
  Lab* lab = Lab::get();
  if (lab == nullptr) return;
  Guest& guest = *lab->guest;
  give_cards_to_vfio(guest);
  guest.run("chown 65534 /dev/vfio/[0-9]*");
  // The capability is only for a build in a private folder.
  const std::string user =
      "setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps=+dac_read_search --ambient-caps=+dac_read_search ";
  CHECK_THAT(
      guest.run(fmt::format("ulimit -l 8192; ! timeout 60 {}{} --socket /run/no.sock --dpdk {} --address 10.2.0.2/24",
                            user, kRoced, kE1000)),
      Contains("the memlock limit is 8192 KiB; raise it"));

  Host plain, tagged;
  for (Host* peer : {&plain, &tagged}) lab->plug_into_jumbo_switch(*peer);
  plain.run("ip addr add 10.2.0.1/24 dev eth0");
  plain.start_daemon("--interface eth0 --driver udp");
  tagged.start_daemon("--dpdk net_af_packet0,iface=eth0 --vlan 5 --address 10.2.1.1/24 --address 10.2.2.1/24");
  const std::string inside = guest.start_daemon(
      "user", user,
      fmt::format("--workers 2 --dpdk net_bonding0,mode=1,slave={},slave={} --mtu 2200 --address 10.2.0.2/24 "
                  "--dpdk {} --vlan 5 --address 10.2.1.2/24 --dpdk {} --vlan 5 --queues 1 --address 10.2.2.2/24",
                  kE1000, kE1000e, kVirtio, kVmxnet3));
  CHECK(plain.start("ping -c 1 -w 15 -i 0.3 -M do -s 2172 10.2.0.2").wait().status == 0);
  check_port(guest, inside, plain, "10.2.0.1", 2048);
  for (const char* address : {"10.2.1.1", "10.2.2.1"}) check_port(guest, inside, tagged, address, 1024);
  CHECK_THAT(guest.stop_daemon("user"), Contains("through net_bonding"));
}

}  // namespace
}  // namespace roced::test
