// Roced against a stack that we did not write, and on what needs a kernel of its own: a PCI NIC and VLAN interfaces.
#include <csignal>

#include "tests/guest/lab.h"

namespace roced::test {
namespace {

using Catch::Contains;

const std::string kWindowPeer = ROCED_BUILD_DIR "/tests/guest/window-peer";

struct Side {
  Machine& machine;
  std::string launcher, ipv4, ipv6;
  int gid;
};

// Soft-RoCE and Roced, each as the server in turn.
class Meeting {
 public:
  Meeting(Lab& lab, bool roced_serves)
      : lab_(lab),
        roced_{lab.host, kOverRoced, "192.0.2.1", "2001:db8::1", 0},
        soft_{*lab.guest, "", "192.0.2.2", "2001:db8::2", lab.guest_ipv4_gid},
        server_(roced_serves ? roced_ : soft_),
        client_(roced_serves ? soft_ : roced_) {}

  // `gid_flag` is how the program takes a GID index, or empty if the connection manager chooses.
  std::string program(const std::string& command, const std::string& gid_flag) {
    const std::string port = " -p " + next_port();
    const auto on = [&](const Side& side) {
      return side.launcher + command + port + (gid_flag.empty() ? "" : " " + gid_flag + " " + std::to_string(side.gid));
    };
    return counted(on(server_), on(client_) + " " + server_.ipv4);
  }

  void rping(bool ipv6, int count) {
    const std::string command = "rping -vV -S 3000 -C " + std::to_string(count) + " -p " + next_port() + " -a " +
                                (ipv6 ? server_.ipv6 : server_.ipv4);
    const std::string brief = " | cut -c -40";
    CHECK_THAT(counted(server_.launcher + command + " -s" + brief, client_.launcher + command + " -c" + brief),
               Contains("\nping data: rdma-ping-" + std::to_string(count - 1)));
  }

 private:
  static std::string next_port() {
    static int port = 20000;
    return std::to_string(++port);
  }

  std::string counted(const std::string& serve, const std::string& call) {
    const Daemon& daemon = *lab_.host.daemon;
    const uint64_t before = daemon.count("/workers/0/frames_received");
    std::string text = run_pair(server_.machine, serve, client_.machine, call);
    CHECK(daemon.count("/workers/0/frames_received") > before);
    CHECK(daemon.count("/drops/bad_icrc") == 0);
    CHECK_THAT(text, !Contains("invalid data"));
    return text;
  }

  Lab& lab_;
  const Side roced_, soft_;
  const Side &server_, &client_;
};

void run_perftest(Meeting& meeting, bool with_cm) {
  for (const std::string verb : {"write", "read", "send", "atomic"}) {
    const bool atomic = verb == "atomic";
    const std::string command = "ib_" + verb + "_bw -F -u 16 -t 16 -n 100" + (atomic ? "" : " -s 5000");
    CHECK_THAT(with_cm ? meeting.program(command + " -R", "") : meeting.program(command, "-x"),
               Contains(atomic ? " 8          100 " : " 5000       100 "));
  }
}

TEST_CASE("against Soft-RoCE: the pingpongs, rping, perftest and a window") {
  Lab* lab = Lab::get();
  if (lab == nullptr) return;
  const std::string driver = GENERATE("af_xdp", "udp");
  const bool roced_serves = GENERATE(true, false);
  CAPTURE(driver, roced_serves);
  lab->use_driver(driver);
  Meeting meeting(*lab, roced_serves);
  SECTION("pingpongs") {
    for (const std::string program :
         {"rc_pingpong -c", "uc_pingpong -c", "ud_pingpong -c -s 1000", "srq_pingpong -c -q 4"}) {
      CHECK_THAT(meeting.program("ibv_" + program + " -e -n 50", "-g"), Contains("50 iters in"));
    }
  }
  SECTION("rping") {
    for (const bool ipv6 : {false, true}) meeting.rping(ipv6, 10);
  }
  SECTION("perftest") { run_perftest(meeting, false); }
  SECTION("perftest -R") {
    // perftest connects a second time without waiting for its server to listen again, and a refusal ends it. With
    // the CM's REJ messages dropped, the request is repeated instead.
    const auto no_refusals = lab->drop("@th,104,24 1 @th,352,16 0x12");
    run_perftest(meeting, true);
  }
  SECTION("window") {
    CHECK_THAT(meeting.program(kWindowPeer + " send_bw -u 16 -n 5", "-x"),
               Contains("the late WRITE: remote access error"));
  }
}

// The pingpongs are left out: one side exits at its last message, so losing the last ACK fails on any device.
TEST_CASE("against Soft-RoCE, with 1% of frames lost, and with 2% reordered too") {
  Lab* lab = Lab::get();
  if (lab == nullptr) return;
  const std::string driver = GENERATE("af_xdp", "udp");
  const bool roced_serves = GENERATE(true, false);
  CAPTURE(driver, roced_serves);
  lab->use_driver(driver);
  Meeting meeting(*lab, roced_serves);
  const Daemon& daemon = *lab->host.daemon;
  const uint64_t recoveries = daemon.count("/workers/0/recoveries"), probes = daemon.count("/workers/0/probes");
  const auto loss = lab->drop("numgen random mod 100 0");
  // Reordering is slow to recover from, and no business of the driver, so one of them meets it.
  const auto disorder = driver == "af_xdp" ? lab->reorder() : nullptr;
  run_perftest(meeting, false);
  // Soft-RoCE cuts a READ short, and calls it a success, if an old ACK arrives between its responses. What follows
  // mixes the two, so from here on only its own frames are reordered when it is the one that reads.
  if (roced_serves) lab->host.run(kRoce + " fault clear roced0");
  // If the NAK is lost, the late WRITE times out instead. The server checks that it wrote nothing.
  CHECK_THAT(meeting.program(kWindowPeer + " send_bw -u 16 -n 150", "-x"),
             Contains("the late WRITE: ") && !Contains("the late WRITE: success"));
  meeting.rping(roced_serves, 20);
  CHECK(lab->bridge.rule_count("lost") > 0);
  if (roced_serves) return;
  if (disorder.use_count() != 0) CHECK(daemon.count("/workers/0/injected_reorders") > 0);
  CHECK(daemon.count("/workers/0/recoveries") > recoveries);
  CHECK(daemon.count("/workers/0/probes") > probes);
}

TEST_CASE("against Soft-RoCE, a probe finds a loss behind a READ, and completes nothing that was lost after a reset") {
  Lab* lab = Lab::get();
  if (lab == nullptr) return;
  lab->use_driver("af_xdp");  // udp would hand the switch several frames as one datagram
  Meeting meeting(*lab, false);
  const Daemon& daemon = *lab->host.daemon;
  const uint64_t timeouts = daemon.count("/workers/0/timeouts");
  // The UDP, BTH and RETH headers and the ICRC take 40 bytes.
  const auto once = lab->drop("udp length 140 numgen inc mod 1000 0"), always = lab->drop("udp length 240");
  CHECK_THAT(meeting.program(ROCED_BUILD_DIR "/tests/guest/probing-peer write_bw -u 16", "-x"),
             Contains("before: success, success") && Contains("lost once: success") &&
                 Contains("lost for good: transport retry counter exceeded"));
  CHECK(daemon.count("/workers/0/timeouts") == timeouts + 8);  // all for what was lost for good
}

TEST_CASE("VLAN interfaces, and a DPDK port's own VLAN, talk to Soft-RoCE and each other") {
  Lab* lab = Lab::get();
  if (lab == nullptr) return;
  Guest& guest = *lab->guest;
  const auto rping = [](Machine& server, const std::string& serve, Machine& client, const std::string& call,
                        const std::string& address) {
    const std::string command = "rping -vV -C 3 -a " + address;
    CHECK_THAT(run_pair(server, serve + command + " -s", client, call + command + " -c"),
               Contains("\nping data: rdma-ping-2"));
  };
  guest.run(R"(modprobe -a 8021q veth
    ip link add link eth0 name eth0.7 up type vlan id 7
    ip addr add 198.51.100.2/24 dev eth0.7; ip addr add 2001:db8:7::2/64 dev eth0.7 nodad
    ip netns add n1; ip netns add n2; ip -n n1 link add eth0 type veth peer name eth0 netns n2
    for n in 1 2; do
      printf '%s\n' 'link set eth0 up' 'link add link eth0 name eth0.5 up type vlan id 5' \
        "addr add 10.0.5.$n/24 dev eth0.5" "addr add 2001:db8:5::$n/64 dev eth0.5 nodad" | ip -n n$n -b -
    done)");

  Host tagged;
  tagged.plug("eth0", lab->bridge, "eth7");
  lab->bridge.run("ip link set eth7 master br0");
  tagged.start_daemon("--dpdk net_af_packet0,iface=eth0 --vlan 7 --address 198.51.100.1/24 --address 2001:db8:7::1/64");
  rping(guest, "", tagged, kOverRoced, "198.51.100.2");
  rping(tagged, kOverRoced, guest, "", "2001:db8:7::1");

  const std::string one =
      guest.start_daemon("n1", "nsenter --net=/run/netns/n1 ", "--interface eth0.5 --driver af_xdp");
  const std::string two = guest.start_daemon("n2", "nsenter --net=/run/netns/n2 ", "--interface eth0.5");
  rping(guest, one, guest, two, "10.0.5.1");
  rping(guest, two, guest, one, "2001:db8:5::2");
  CHECK_THAT(guest.run("cat /run/n?.log; kill $(cat /run/n?.pid)"),
             Contains("eth0.5 through af_xdp") && Contains("eth0.5 through af_packet"));
}

TEST_CASE("under `roce run`, the address of a real device still leads to that device") {
  Lab* lab = Lab::get();
  if (lab == nullptr) return;
  CHECK_THAT(lab->guest->run(kRoce + " run --private -- " ROCED_SOURCE_DIR "/tests/guest/beside-real-device"),
             Contains("all passed"));
}

TEST_CASE("Roced drives the guest's virtio PCI NIC") {
  Lab* lab = Lab::get();
  if (lab == nullptr) return;
  Guest& guest = *lab->guest;
  const std::string pci = guest.run("basename $(realpath /sys/class/net/eth1/device/..) | tr -d '\\n'");
  const std::string flags = "--dpdk " + pci + " --address 192.0.2.3/24 --address 2001:db8::3/64";
  const auto refusal = [&] { return guest.run("! " + kRoced + " --socket /run/refused.sock " + flags); };
  CHECK_THAT(refusal(), Contains("bound to the kernel's virtio-pci; run `dpdk-devbind.py -b vfio-pci " + pci));
  guest.run("modprobe uio_pci_generic; cd /sys/bus/pci; echo uio_pci_generic >devices/" + pci +
            "/driver_override\necho " + pci + " >drivers/virtio-pci/unbind; echo " + pci + " >drivers_probe");
  // The fix that the daemon names is the one that is applied.
  const std::string advice = refusal();
  REQUIRE_THAT(advice, Contains("`sysctl vm.nr_hugepages="));
  guest.run(advice.substr(advice.find('`') + 1, advice.rfind('`') - advice.find('`') - 1));

  const std::string inside = guest.start_daemon("pci", "", flags);
  lab->host.run("ping -c 1 -w 20 192.0.2.3; ping -c 1 -w 20 2001:db8::3");
  const std::string rping = "rping -vV -C 3 -a 2001:db8::3";
  CHECK_THAT(run_pair(guest, inside + rping + " -s", lab->host, kOverRoced + rping + " -c"),
             Contains("\nping data: rdma-ping-2"));
  const std::string writes = "ib_write_bw -F -x 0 -u 16 -t 16 ";
  CHECK_THAT(run_pair(lab->host, kOverRoced + writes + "-n 100", guest, inside + writes + "-n 100 192.0.2.1"),
             Contains(" 65536      100 "));

  // The daemon outside dies under traffic.
  const Job server = lab->host.start(kOverRoced + writes + "-p 20999 -n 1000000");
  REQUIRE(eventually([&] { return !lab->host.run("ss -Hlt sport 20999").empty(); }));
  const uint64_t before = lab->host.daemon->count("/workers/0/frames_received");
  const Job client = guest.start(inside + writes + "-p 20999 -n 1000000 192.0.2.1");
  REQUIRE(eventually([&] { return lab->host.daemon->count("/workers/0/frames_received") > before + 1000; }));
  lab->host.daemon->stop(SIGKILL);
  CHECK_THAT(client.wait().text, Contains("Failed status 12"));
  CHECK_THAT(guest.run(inside + "ibv_devinfo; cat /run/pci.log; kill $(cat /run/pci.pid)"),
             Contains("PORT_ACTIVE") && Contains("through net_virtio"));
  lab->host.start_daemon("--interface eth0 --driver af_xdp");
}

}  // namespace
}  // namespace roced::test
