// Verbs traffic between the daemons of two hosts, driven from the test's own process.
#pragma once

#include "tests/support/hosts.h"
#include "tests/support/verbs.h"

namespace roced::test {

const std::string kPowerless = "setpriv --bounding-set=-all";

// Two hosts on one cable, "eth0" at each end. Host n has the addresses 192.0.2.n and 2001:db8::n.
struct Cable {
  Cable();
  // Starts a daemon on each with that kind of port: "af_xdp", "af_packet", "udp", "dpdk", "tap", "vhost" or
  // "shared_link". The last four have the addresses 198.51.100.n and 2001:db8:1::n instead. With "udp" it has no
  // capabilities.
  void start(const std::string& kind, const std::string& flags = "");
  void start(int host, const std::string& kind, const std::string& flags = "");
  // Of a host's port, as started last.
  std::string address(int host, bool ipv6 = false) const;

  TemporaryDirectory directory;
  Host one, two;
  bool standalone = false;
};

// A device of a host's daemon, with memory.
struct End {
  static constexpr size_t kBytes = 256 << 10;

  explicit End(const Host& host, int number = 0);

  ibv_port_attr port() const;
  // -1 if the device lacks that address.
  int gid_index(const std::string& address) const;
  bool sees(ibv_event_type event) const;
  // The errno of moving a new QP to RTR, towards that address.
  int reach(const std::string& from, const std::string& to);
  // Sends more datagrams than any port's receive ring holds. No window holds those back.
  void flood(const std::string& from, const std::string& to) const;

  const Daemon& daemon;
  Device device;
  const Buffer near = device.buffer(kBytes), far = device.buffer(kBytes);
};

struct Marks {
  uint8_t traffic_class = 0, hop_limit = 64;
  uint8_t timeout = 17, service_level = 0;
};

// A pair of RC QPs. It waits for both ports to be up and have those addresses.
class Flow {
 public:
  Flow(End& from, const std::string& source, End& to, const std::string& destination, const Marks& marks = {});

  // WRITE, READ, SEND and fetch-and-add, each with fresh data that is checked.
  void exercise(int rounds = 1);
  ibv_wc_status write() const { return a.run(IBV_WR_RDMA_WRITE, {from_.near.all()}, to_.far.all()); }

  const Qp &a, &b;

 private:
  End &from_, &to_;
};

}  // namespace roced::test
