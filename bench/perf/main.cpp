#include <iostream>

#include "bench/perf/peer.h"
#include "bench/perf/report.h"
#include "bench/perf/round.h"

namespace roced::perf {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Address, qpns, psn, lid, gid, mtu, reads, rkey, source, target)

namespace {

// A datagram is one packet, so as in perftest its size stops at the MTU.
std::vector<uint32_t> sizes_for(const Options& options, const Endpoint& end) {
  std::vector<uint32_t> sizes = options.sizes;
  if (options.transport != Transport::kUd) return sizes;
  std::erase_if(sizes, [&](uint32_t size) { return size > end.path_mtu(); });
  if (sizes.empty()) sizes = {end.path_mtu()};
  return sizes;
}

void run_loopback(const Options& options) {
  Endpoint client(options, options.device);
  Endpoint server(options, options.peer_device.empty() ? Endpoint::device_after(options.device) : options.peer_device);
  client.connect(server.address());
  server.connect(client.address());
  Report report(options, client);
  for (const uint32_t size : sizes_for(options, client)) {
    Round round(options, size);
    round.cast(client, true);
    round.cast(server, false);
    report.add(round.play_both_ends());
  }
  report.finish();
}

void run_one_end(const Options& options) {
  Endpoint end(options, options.device);
  Peer peer(options);
  const nlohmann::json plan{{"test", options.test},        {"-s or -a", options.sizes},
                            {"-n", options.iterations},    {"-D", options.seconds},
                            {"-b", options.bidirectional}, {"-q", options.qps},
                            {"-c", options.connection},    {"-A", options.verb == Verb::kCompareSwap}};
  const nlohmann::json other_plan = peer.exchange(plan);
  for (const auto& [flag, value] : plan.items()) {
    if (other_plan.value(flag, nlohmann::json()) != value)
      throw std::runtime_error("client and server differ in " + flag);
  }
  end.connect(peer.exchange(end.address()));
  Report report(options, end);
  for (const uint32_t size : sizes_for(options, end)) {
    Round round(options, size);
    round.cast(end, !options.server.empty());
    report.add(round.play_with(peer));
  }
  report.finish();
}

}  // namespace
}  // namespace roced::perf

int main(int argc, char** argv) {
  using namespace roced::perf;
  try {
    if (const std::optional<Options> options = parse_options(argc, argv)) {
      options->loopback ? run_loopback(*options) : run_one_end(*options);
    }
    return 0;
  } catch (const std::invalid_argument& error) {
    std::cerr << "roce-perf: " << error.what() << " (see roce-perf --help)\n";
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "roce-perf: " << error.what() << '\n';
    return 1;
  }
}
