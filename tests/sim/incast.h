#pragma once

#include "daemon/wire/parse.h"
#include "tests/sim/sim.h"

namespace roced::test {

// A switch port that drops when its queue is full. Its chance of marking rises from 0 at `mark_from` bytes to
// `top_chance` at `mark_all_from`, and is 1 beyond.
struct SwitchPort {
  double gigabits;
  size_t queue_bytes;
  size_t mark_from = SIZE_MAX, mark_all_from = SIZE_MAX;
  double top_chance = 1;
};

// 64 hosts, each with one QP that writes without pause, behind one switch port. Every link is as fast as that port,
// and none has flow control. The way back is not congested.
class Incast {
 public:
  static constexpr uint32_t kSenders = 64;

  struct Figures {
    double useful;  // the share of the port's time that carried packets which the receiver then took
    double jain;
    uint64_t fewest_packets, dropped, failed;
  };

  Incast(const SwitchPort& port, const transport::CongestionSettings& congestion, ibv_mtu mtu = IBV_MTU_4096)
      : port_(port), mtu_(128U << mtu), scheduler_(runtime_, sinks()) {
    const Settings settings{.mtu = mtu, .timeout = 14, .congestion = &congestion};
    for (uint32_t i = 0; i < 2 * kSenders; i++) {
      SimQp& qp = qps_.emplace_back(kFirstQpn + i, 1, 64, doorbell_, settings, addresses_, engine_);
      scheduler_.attach(*qp.qp);
      const uint32_t peer = (i + kSenders) % (2 * kSenders);
      const transport::Path path{host_of(i), {{2}, {2, 1}, address_of(i), address_of(peer)}};
      ibv_qp_attr attributes = attributes_for(settings, kFirstQpn + peer);
      for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        attributes.qp_state = state;
        const uint32_t mask = IBV_QP_STATE | required_mask(Service::kRc, state);
        REQUIRE(transport::modify(runtime_, *qp.qp, {{}, 0, mask, 0, 0, attributes}, path).error == 0);
      }
    }
  }

  // Goes on for so long, and returns the figures of that time.
  Figures run(Time duration) {
    const std::vector<uint32_t> before = next_psns();
    dropped_ = 0;
    const Time tick = std::max<Time>(4us, 3 * time_for(mtu_));
    for (const Time end = runtime_.now + duration; runtime_.now < end; runtime_.now += tick) step(tick);

    const std::vector<uint32_t> after = next_psns();
    Figures figures{0, 0, UINT64_MAX, dropped_, runtime_.counters.qp_errors};
    double sum = 0, squares = 0;
    for (uint32_t i = 0; i < kSenders; i++) {
      const uint64_t packets = Psn(after[i]).since(Psn(before[i]));
      figures.fewest_packets = std::min(figures.fewest_packets, packets);
      sum += packets;
      squares += packets * packets;
    }
    figures.useful = sum * (mtu_ + kHeaderBytes) * 8 / port_.gigabits / duration.count();
    figures.jain = sum * sum / (kSenders * squares);
    return figures;
  }

 private:
  static constexpr uint32_t kFirstQpn = 0x100, kReceiver = kSenders, kHeaderBytes = 58, kMessageBytes = 1 << 16;
  static constexpr Time kCable = 2us;

  struct Host {
    Bytes buffers = Bytes(transport::FrameSink::kCapacity * wire::kMaxFrame);
    transport::FrameSink sink;
    Time busy_until{};
  };

  static uint32_t host_of(uint32_t qp) { return std::min(qp, kReceiver); }
  static wire::Gid address_of(uint32_t qp) {
    return wire::Gid::from_ipv4({192, 0, 2, static_cast<uint8_t>(host_of(qp))});
  }
  Time time_for(size_t bytes) const { return Time(std::llround(8.0 * bytes / port_.gigabits)); }

  std::vector<transport::FrameSink*> sinks() {
    std::vector<transport::FrameSink*> all;
    for (Host& host : hosts_) {
      for (size_t i = 0; i < transport::FrameSink::kCapacity; i++)
        host.sink.set_buffer(i, &host.buffers[i * wire::kMaxFrame]);
      all.push_back(&host.sink);
    }
    return all;
  }

  std::vector<uint32_t> next_psns() const {
    std::vector<uint32_t> psns;
    for (uint32_t i = kSenders; i < qps_.size(); i++) psns.push_back(transport::query(*qps_[i].qp).rq_psn);
    return psns;
  }

  void step(Time tick) {
    const Time now = runtime_.now;
    for (uint32_t i = 0; i < kSenders; i++) {
      // A host's link takes what it can send before the next pass.
      const Time room = now + tick - std::max(hosts_[i].busy_until, now);
      hosts_[i].sink.supplied =
          room < 0ns ? 0 : std::min<int64_t>(room / time_for(mtu_) + 1, transport::FrameSink::kCapacity);
      const auto& completed = qps_[i].qp->sends().header().completed;
      while (qps_[i].sends_posted() - completed < 32 && qps_[i].state() == IBV_QPS_RTS) {
        qps_[i].post(Op::kWrite, {region_.sge(0, kMessageBytes)}, region_.sge(kMessageBytes, 0), 0);
      }
    }
    hosts_[kReceiver].sink.supplied = transport::FrameSink::kCapacity;
    answer(doorbell_, scheduler_);
    while (!to_switch_.empty() && to_switch_.begin()->first <= now) {
      auto node = to_switch_.extract(to_switch_.begin());
      enqueue(node.key(), std::move(node.mapped()));
    }
    Burst burst;
    while (!to_hosts_.empty() && to_hosts_.begin()->first <= now) {
      Bytes frame = std::move(to_hosts_.extract(to_hosts_.begin()).mapped());
      wire::seal(frame.data(), frame.size());
      burst.add(host_of(value(*wire::peek_destination(frame)) - kFirstQpn), frame);
    }
    burst.deliver(scheduler_);
    scheduler_.run();
    for (Host& host : hosts_) {
      for (uint32_t i = 0, count = host.sink.clear(); i < count; i++) {
        Bytes frame(host.sink.buffer(i), host.sink.buffer(i) + host.sink.length(i));
        host.busy_until = std::max(host.busy_until, now) + time_for(frame.size());
        // Hosts are not in step, so none always wins the last place in the queue.
        const Time arrival = host.busy_until + kCable + Time(random_() % 50);
        if (&host == &hosts_[kReceiver]) {
          to_hosts_.emplace(host.busy_until + 2 * kCable, std::move(frame));
        } else {
          to_switch_.emplace(arrival, std::move(frame));
        }
      }
    }
  }

  void enqueue(Time arrival, Bytes frame) {
    port_busy_until_ = std::max(port_busy_until_, arrival);
    const double queued = (port_busy_until_ - arrival).count() * port_.gigabits / 8;
    if (queued + frame.size() > port_.queue_bytes) {
      dropped_++;
      return;
    }
    const bool capable = (wire::header_at<wire::Ipv4>(&frame[sizeof(wire::Ethernet)]).traffic_class & 3) != 0;
    if (capable && queued > port_.mark_from) {
      const double chance = port_.top_chance * (queued - port_.mark_from) / (port_.mark_all_from - port_.mark_from);
      if (queued > port_.mark_all_from || random_() < chance * std::mt19937::max()) wire::mark_congestion(frame.data());
    }
    port_busy_until_ += time_for(frame.size());
    to_hosts_.emplace(port_busy_until_ + kCable, std::move(frame));
  }

  SwitchPort port_;
  uint32_t mtu_;
  Sim keys_;  // for its key table
  Region& region_ = keys_.add_region(2 * kMessageBytes);
  transport::Runtime runtime_{keys_.table, keys::EventLog(keys_.table, [](const keys::Event& /*refusal*/) {}), 0, 1s};
  std::vector<Host> hosts_{kSenders + 1};
  ipc::Doorbell doorbell_{};
  transport::AddressBook addresses_;
  transport::CopyEngine engine_{1};
  worker::Scheduler scheduler_;
  std::deque<SimQp> qps_;  // the senders, then their peers
  std::multimap<Time, Bytes> to_switch_, to_hosts_;
  Time port_busy_until_{};
  uint64_t dropped_ = 0;
  std::mt19937 random_{1};  // fixed, so that the figures are the same in every run
};

}  // namespace roced::test
