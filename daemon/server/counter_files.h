#pragma once

#include "daemon/observe/qp_failure_counts.h"
#include "daemon/server/server.h"

namespace roced::server {

// Keeps the counters in the device tree at most a second old.
class CounterFiles {
 public:
  CounterFiles(Server& server, const observe::QpFailureCounts& failures) : server_(server), failures_(failures) {
    constexpr itimerspec kEverySecond{{1, 0}, {1, 0}};
    timerfd_settime(timer_.get(), 0, &kEverySecond, nullptr);
    server_.on_readable_as_job(timer_.get(), [this] { refresh(); });
  }
  CounterFiles(const CounterFiles&) = delete;
  CounterFiles& operator=(const CounterFiles&) = delete;
  ~CounterFiles() { server_.forget(timer_.get()); }

 private:
  static void add(control::PortCounters& port, const transport::Counters& worker, size_t device) {
    const transport::ProtocolCounts& own = worker.by_device[device];
    const auto dropped = [&](wire::Drop reason) { return own.drops[static_cast<size_t>(reason)]; };
    port.frames_sent += worker.sent[device].frames;
    port.bytes_sent += worker.sent[device].bytes;
    port.frames_received += worker.received[device].frames;
    port.bytes_received += worker.received[device].bytes;
    port.duplicate_requests += own.duplicate_requests;
    port.sequence_naks_sent += own.sequence_naks_sent;
    port.rnr_naks_sent += own.rnr_naks_sent;
    port.timeouts += own.timeouts;
    port.recoveries += own.recoveries;
    port.resent_early += own.probes + own.repairs;
    port.cnps_sent += own.cnps_sent;
    port.cnps_received += own.cnps_received;
    port.out_of_sequence += dropped(wire::Drop::kOutOfSequence);
    port.no_receive += dropped(wire::Drop::kNoReceive);
    port.bad_icrc += dropped(wire::Drop::kBadIcrc);
  }

  void refresh() {
    uint64_t ticks = 0;
    if (read(timer_.get(), &ticks, sizeof ticks) != sizeof ticks) return;
    control::SharedState& shared = server_.daemon().shared;
    control::DeviceTree::AllCounters all{};
    for (uint32_t worker = 0; worker < shared.workers.size(); worker++) {
      const transport::Counters counted = shared.workers.snapshot(worker).counters;
      for (size_t device = 0; device < all.size(); device++) add(all[device], counted, device);
    }
    for (const net::Device& device : shared.network.devices()) {
      const std::map<std::string, uint64_t> drops = shared.network.drops(device);
      all[device.number].unsent = drops.at("unsent");
      all[device.number].missed = drops.at("missed");
      all[device.number].failures = failures_.of(device.number);
    }
    shared.device_tree.update(all);
  }

  Server& server_;
  const observe::QpFailureCounts& failures_;
  ipc::Fd timer_ = ipc::make_timer();
};

}  // namespace roced::server
