#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace roced::perf {

enum class Verb { kWrite, kRead, kSend, kFetchAdd, kCompareSwap };
enum class Transport { kRc, kUc, kUd };

struct Options {
  std::string test;
  Verb verb = Verb::kWrite;
  bool latency = false;
  std::string connection = "RC";
  Transport transport = Transport::kRc;

  std::string server;  // empty on the server itself
  uint16_t tcp_port = 18515;
  bool loopback = false;
  std::string device, peer_device;
  uint32_t port = 1;
  std::optional<uint32_t> gid_index;

  std::vector<uint32_t> sizes;  // ascending
  uint64_t iterations = 1000;
  double seconds = 0;  // if not 0, used instead of iterations
  bool bidirectional = false;
  uint32_t qps = 1;
  uint32_t tx_depth = 128, rx_depth = 512;
  uint32_t post_list = 1;
  uint32_t cq_moderation = 0;  // 0: chosen by the size
  uint32_t inline_size = 0;
  uint32_t mtu = 0;                // 0: the port's
  uint32_t outstanding_reads = 0;  // 0: the device's limit
  uint32_t timeout = 14;

  bool gigabits = false, json = false;

  bool atomic() const { return verb == Verb::kFetchAdd || verb == Verb::kCompareSwap; }
  // Whether the verb brings data back, so that its completion marks a round trip.
  bool fetches() const { return verb == Verb::kRead || atomic(); }
};

// Nothing if help was asked for and printed. Throws std::invalid_argument.
std::optional<Options> parse_options(int argc, char** argv);

}  // namespace roced::perf
