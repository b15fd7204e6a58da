// The production objects of one run: two devices served by the same workers, with the client's side of every ring.
#pragma once

#include <deque>

#include "daemon/worker/scheduler.h"
#include "lib/objects/ring_writer.h"
#include "tests/sim/engine.h"
#include "tests/sim/seeded/network.h"

namespace roced::seeded {

constexpr keys::PdId kPd{1}, kOtherPd{2};
constexpr uint32_t kDevices = 2, kMostWorkers = 3;

wire::Gid address_of(uint32_t device, bool ipv6);
transport::Path path_between(uint32_t from, uint32_t to, bool ipv6);
transport::Path path_to_group(uint32_t from, bool ipv6);

// Zeroed, and aligned as rings are.
class Block {
 public:
  explicit Block(size_t bytes) : lines_(bytes / sizeof(Line) + 1) {}
  uint8_t* data() { return lines_.front().bytes.data(); }

 private:
  struct alignas(ipc::kIsolated) Line {
    std::array<uint8_t, ipc::kIsolated> bytes;
  };
  std::vector<Line> lines_;
};

struct Events : transport::EventSink {
  void raise(ipc::Event event) override { raised.push_back(event); }
  std::vector<ipc::Event> raised;
};

// One CQ for all the device's QPs, and one SRQ for some of them. Its XRC domain has that SRQ, and one of another PD.
struct Device {
  static constexpr uint32_t kSges = 4;

  Device(uint32_t number, uint32_t workers, Events& events, const transport::CopyEngine& engine);
  const ipc::Completion* poll(uint32_t worker);
  // Returns whether the receives fitted.
  bool resize_srq(uint32_t depth);

  ipc::CqShape cq_shape;
  ipc::CqHeader cq_header{};
  Block cq_memory{cq_shape.bytes()};
  transport::CompletionQueue cq;
  std::array<uint32_t, kMostWorkers> polled{};

  ipc::ReceiveShape srq_shape{64, kSges};
  Block srq_header{sizeof(ipc::QueueHeader)}, srq_slots{srq_shape.bytes()};
  transport::SharedReceiveQueue srq;
  lib::RingWriter<ipc::ReceiveWqe> srq_ring;

  static constexpr ipc::ReceiveShape kOtherSrqShape{16, kSges};
  Block other_srq_header{sizeof(ipc::QueueHeader)}, other_srq_slots{kOtherSrqShape.bytes()};
  transport::SharedReceiveQueue other_srq;
  lib::RingWriter<ipc::ReceiveWqe> other_srq_ring;
  transport::XrcSrq xrc_srq, other_xrc_srq;
};

struct Worker {
  Worker(keys::Table& table, uint32_t number);
  // Forgets all but its settings, its counters and the time.
  void start_afresh();

  std::array<transport::FrameSink, 2 * kDevices> sinks;
  ipc::Doorbell doorbell{};
  transport::Runtime runtime;
  worker::Scheduler scheduler;
  Time stalled_until{};
};

class Cluster;

struct Qp {
  static constexpr ipc::QpShape kShape{32, 16, Device::kSges, Device::kSges, 64};
  static constexpr uint32_t kFirstNumber = 100;

  // QPs are numbered in order, and `index` is their handle. On XRC it is the receive QP that uses SRQs.
  Qp(Cluster& cluster, uint32_t index, uint32_t device, wire::Service service, bool uses_srq);

  ibv_qp_state state() const { return core.state(); }
  // The change must be accepted.
  void modify(ibv_qp_state state, uint32_t mask = 0, ibv_qp_attr attributes = {},
              const std::optional<transport::Path>& path = {});

  uint32_t number, device;
  Worker& worker;
  Block rings{kShape.bytes()}, scratch{transport::Scratch::bytes(kShape)};
  const transport::QpSetup setup;
  worker::ScheduledQp core{rings.data(), setup};
  lib::RingWriter<ipc::SendWqe> sends;
  lib::RingWriter<ipc::ReceiveWqe> receives;
  uint32_t segments_posted = 0;
};

class Cluster {
 public:
  Cluster(Scene& scene, uint32_t worker_count);

  // One pass of a worker's loop. Returns whether anything happened.
  bool step(Worker& worker);
  bool has_active() const;
  Time next_deadline() const;
  // Returns its handle.
  uint32_t add_address(const transport::Path& path, uint32_t mtu);

  keys::Table table;
  test::SimEngine engine, other_engine;  // the second is for the other PD
  Network network;
  Events events;
  const transport::CongestionSettings* congestion;  // or null
  transport::AddressBook address_book;
  transport::XrcSrqs xrc_srqs;
  std::deque<Worker> workers;
  std::deque<Device> devices;
  uint32_t qp_count = 0;

 private:
  void audit_pending_work(Worker& worker) const;

  Scene& scene_;
  uint32_t least_room_;  // of a link, in each pass
  bool audits_;          // only some runs do, since an extra turn could hide a missing one
  std::deque<transport::Address> addresses_;
};

}  // namespace roced::seeded
