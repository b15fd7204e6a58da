#pragma once

#include "tests/support/hosts.h"

namespace roced::test {

// A guest with a virtio NIC on each of `host`'s tap0 and tap1.
class Guest : public Machine {
 public:
  explicit Guest(Host& host);
  Job start(const std::string& script) override;

 private:
  Job qemu_;
};

// One switch joins a host, which has a daemon on eth0, to both NICs of a guest, which has Soft-RoCE on its eth0.
// Each has 192.0.2.n and 2001:db8::n, where n is 1 for the host and 2 for the guest.
struct Lab {
  // The guest is booted once, for all tests. Null, after skipping the test, where it cannot be.
  static Lab* get();

  // Until the result goes, the switch drops the RoCEv2 frames that match this nftables expression, in both directions.
  std::shared_ptr<void> drop(const std::string& match);

  Host bridge, host;
  std::optional<Guest> guest;
  int guest_ipv4_gid = 0;

 private:
  Lab();
};

}  // namespace roced::test
