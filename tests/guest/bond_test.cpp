// The kernel's bonds, which the guest's kernel has.
#include "tests/guest/lab.h"

namespace roced::test {
namespace {

TEST_CASE("a connection goes on while a bond changes over, again and again") {
  Lab* lab = Lab::get();
  if (lab == nullptr) return;
  Guest& guest = *lab->guest;
  lab->use_driver("af_packet");
  // Soft-RoCE has the port in the first namespace. The bond takes the MAC address of its active member.
  guest.run(R"(modprobe -a bonding macvlan; ip netns add bonded
    for member in m0 m1; do ip link add $member link eth0 netns bonded type macvlan; done
    printf '%s\n' 'link add bond0 type bond mode active-backup miimon 20 fail_over_mac active num_grat_arp 3' \
      'link set m0 master bond0' 'link set m1 master bond0' 'link set bond0 up' 'addr add 192.0.2.40/24 dev bond0' |
      ip -n bonded -b -)");
  const std::string port = GENERATE("--interface bond0", "--routed 192.0.2.40");
  const std::string inside = guest.start_daemon("bond", "nsenter --net=/run/netns/bonded ", port);
  {
    const Job server = lab->host.start(kOverRoced + "rping -s -V -S 20000");
    REQUIRE(eventually([&] { return lab->host.run(kRoce + " cm").find("isten") != std::string::npos; }));
    const Job client = guest.start("exec " + inside + "rping -c -V -S 20000 -a 192.0.2.1");
    const auto flows = [&] {
      const uint64_t before = lab->host.daemon->total("frames_received");
      return eventually([&] { return client.done() || lab->host.daemon->total("frames_received") > before + 300; }) &&
             !client.done();
    };
    REQUIRE(flows());
    for (const std::string member : {"m0", "m1", "m0"}) {
      guest.run("ip -n bonded link set " + member + " down");
      INFO(port << " without " << member << ": " << client.text() << server.text());
      REQUIRE(flows());
      guest.run("ip -n bonded link set " + member + " up");
    }
    guest.stop_daemon("bond");
  }
  guest.run("ip -n bonded link del bond0; ip netns del bonded");
}

}  // namespace
}  // namespace roced::test
