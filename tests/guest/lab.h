#pragma once

#include "tests/support/hosts.h"

namespace roced::test {

// The PCI addresses of the guest's NICs on tap2 to tap5.
const std::string kE1000 = "0000:00:12.0", kE1000e = "0000:00:13.0", kVmxnet3 = "0000:00:14.0",
                  kVirtio = "0000:00:15.0";

// A guest with an IOMMU, a virtio NIC on each of `host`'s tap0 and tap1, and those four.
class Guest : public Machine {
 public:
  explicit Guest(Host& host);
  Job start(const std::string& script) override;
  // Gives what to put before a program to run it on that daemon.
  std::string start_daemon(const std::string& name, const std::string& launcher, const std::string& flags);
  // Waits for it to go, and gives its log.
  std::string stop_daemon(const std::string& name);

 private:
  Job qemu_;
};

// One switch joins a host, which has a daemon on eth0, to the first two NICs of a guest, which has Soft-RoCE on its
// eth0. Each has 192.0.2.n and 2001:db8::n, where n is 1 for the host and 2 for the guest.
struct Lab {
  // The guest is booted once, for all tests. Null, after skipping the test, where it cannot be.
  static Lab* get();

  // Until the result goes, the switch drops the RoCEv2 frames that match this nftables expression, in both directions.
  std::shared_ptr<void> drop(const std::string& match);
  // Until the result goes, 2% of the frames that the host's daemon or the guest's eth0 sends are overtaken.
  std::shared_ptr<void> reorder();
  // Starts the host's daemon again if it has another driver. With "udp" it has no capabilities.
  void use_driver(const std::string& driver);
  // A second switch, with an MTU of 9000, joins the guest's other NICs. The host's end is its eth0.
  void plug_into_jumbo_switch(Host& peer);

  Host bridge, host;
  std::optional<Guest> guest;
  int guest_ipv4_gid = 0;

 private:
  Lab();

  std::string driver_;
  int jumbo_ports_ = 0;
};

}  // namespace roced::test
