#pragma once

#include "daemon/server/server.h"

namespace roced::server {

// Keeps the counters in the device tree at most a second old.
class CounterFiles {
 public:
  explicit CounterFiles(Server& server) : server_(server) {
    constexpr itimerspec kEverySecond{{1, 0}, {1, 0}};
    timerfd_settime(timer_.get(), 0, &kEverySecond, nullptr);
    server_.on_readable_as_job(timer_.get(), [this] { refresh(); });
  }
  CounterFiles(const CounterFiles&) = delete;
  CounterFiles& operator=(const CounterFiles&) = delete;
  ~CounterFiles() { server_.forget(timer_.get()); }

 private:
  void refresh() {
    uint64_t ticks = 0;
    if (read(timer_.get(), &ticks, sizeof ticks) != sizeof ticks) return;
    control::SharedState& shared = server_.daemon().shared;
    control::DeviceTree::AllCounters all{};
    for (uint32_t worker = 0; worker < shared.workers.size(); worker++) {
      const transport::Counters counted = shared.workers.snapshot(worker).counters;
      for (size_t device = 0; device < all.size(); device++) {
        all[device].frames_sent += counted.sent[device].frames;
        all[device].bytes_sent += counted.sent[device].bytes;
        all[device].frames_received += counted.received[device].frames;
        all[device].bytes_received += counted.received[device].bytes;
      }
    }
    for (const net::Device& device : shared.network.devices()) {
      const std::map<std::string, uint64_t> drops = shared.network.drops(device);
      all[device.number].unsent = drops.at("unsent");
      all[device.number].missed = drops.at("missed");
    }
    shared.device_tree.update(all);
  }

  Server& server_;
  ipc::Fd timer_ = ipc::make_timer();
};

}  // namespace roced::server
