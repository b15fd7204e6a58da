#include <iostream>

#include "bench/perf/peer.h"
#include "bench/perf/report.h"

namespace roced::perf {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Address, qpns, psn, lid, gid, mtu, reads, rkey, source, target)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Bandwidth, messages, rate, peak_rate)

namespace {

// The measurement of one size, by the ends that this process has.
class Round {
 public:
  Round(const Options& options, uint32_t size) : options_(options), size_(size) {}

  void cast(Endpoint& end, bool client) {
    if (options_.latency) {
      if (client) roles_.push_back(make_pinger(options_, end, size_, samples_));
      if (!client && options_.verb != Verb::kRead) roles_.push_back(make_echo(options_, end, size_));
      return;
    }
    if (client || options_.bidirectional) roles_.push_back(make_sender(options_, end, size_, bandwidth_));
    if ((!client || options_.bidirectional) && options_.verb == Verb::kSend)
      roles_.push_back(make_receiver(options_, end));
  }

  void play(const Peer* peer) {
    for (uint64_t steps = 1; !roles_.empty(); steps++) {
      std::erase_if(roles_, [](const std::unique_ptr<Role>& role) { return !role->step(); });
      if (peer != nullptr && steps % (1U << 20) == 0) peer->check_alive();
    }
  }

  nlohmann::json row() const {
    return options_.latency ? latency_row(size_, samples_) : bandwidth_row(size_, bandwidth_);
  }

  // Both sides end with the same row.
  nlohmann::json shared_row(Peer& peer) {
    if (options_.latency) {
      const nlohmann::json own = samples_.empty() ? nlohmann::json::object() : row();
      const nlohmann::json other = peer.exchange(own);
      return samples_.empty() ? other : own;
    }
    const Bandwidth other = peer.exchange(bandwidth_);
    return bandwidth_row(size_, {bandwidth_.messages + other.messages, bandwidth_.rate + other.rate,
                                 bandwidth_.peak_rate + other.peak_rate});
  }

 private:
  const Options& options_;
  uint32_t size_;
  Roles roles_;
  Bandwidth bandwidth_;
  std::vector<double> samples_;
};

void run_loopback(const Options& options) {
  Endpoint client(options, options.device);
  Endpoint server(options, options.peer_device.empty() ? Endpoint::device_after(options.device) : options.peer_device);
  client.connect(server.address());
  server.connect(client.address());
  Report report(options, client);
  for (const uint32_t size : options.sizes) {
    Round round(options, size);
    round.cast(client, true);
    round.cast(server, false);
    round.play(nullptr);
    report.add(round.row());
  }
  report.finish();
}

void run_one_end(const Options& options) {
  Endpoint end(options, options.device);
  Peer peer(options);
  const nlohmann::json plan{{"test", options.test},  {"-s or -a", options.sizes},   {"-n", options.iterations},
                            {"-D", options.seconds}, {"-b", options.bidirectional}, {"-q", options.qps}};
  const nlohmann::json other_plan = peer.exchange(plan);
  for (const auto& [flag, value] : plan.items()) {
    if (other_plan.at(flag) != value) throw std::runtime_error("client and server differ in " + flag);
  }
  end.connect(peer.exchange(end.address()));
  Report report(options, end);
  for (const uint32_t size : options.sizes) {
    Round round(options, size);
    round.cast(end, !options.server.empty());
    peer.exchange(nlohmann::json::object());
    round.play(&peer);
    report.add(round.shared_row(peer));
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
