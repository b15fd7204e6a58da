#include "tests/sim/seeded/cluster.h"

#include "daemon/transport/dispatch.h"
#include "daemon/transport/modify.h"
#include "daemon/transport/requester/repairs.h"
#include "tests/support/burst.h"

namespace roced::seeded {
namespace {

using transport::FrameSink;

// At a lower rate, one paced READ response could rightly outlast all the retries of the shortest timeout here.
constexpr transport::CongestionSettings kCongestion{.line_rate = 2'000'000'000, .least_rate = 200'000'000};

// A worker's sinks are emptied before the next worker runs, so all can use the same buffers.
std::vector<FrameSink*> with_buffers(std::span<FrameSink> sinks) {
  static std::vector<std::vector<uint8_t>> buffers(2 * kDevices * FrameSink::kCapacity,
                                                   std::vector<uint8_t>(wire::kMaxFrame));
  std::vector<FrameSink*> pointers;
  auto next = buffers.begin();
  for (FrameSink& sink : sinks) {
    for (uint32_t i = 0; i < FrameSink::kCapacity; i++) sink.set_buffer(i, next++->data());
    pointers.push_back(&sink);
  }
  return pointers;
}

}  // namespace

wire::Gid address_of(uint32_t device, bool ipv6) {
  const auto host = static_cast<uint8_t>(1 + device);
  return ipv6 ? wire::Gid{{0x20, 0x01, 0x0D, 0xB8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, host}}
              : wire::Gid::from_ipv4({192, 0, 2, host});
}

transport::Path path_between(uint32_t from, uint32_t to, bool ipv6) {
  return {from == to ? transport::loopback_link(from) : transport::wire_link(from),
          {{2}, {2, 1}, address_of(from, ipv6), address_of(to, ipv6)}};
}

transport::Path path_to_group(uint32_t from, bool ipv6) {
  const wire::Gid group =
      ipv6 ? wire::Gid{{0xFF, 0x0E, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}} : wire::Gid::from_ipv4({239, 0, 0, 1});
  return {transport::wire_link(from), {{2}, {1}, address_of(from, ipv6), group}};
}

Device::Device(uint32_t number, uint32_t workers, Events& events, const transport::CopyEngine& engine)
    : cq_shape{512, workers},
      cq(cq_header, cq_memory.data(), cq_shape, 0, events, nullptr),
      srq(srq_shape.view(srq_header.data(), srq_slots.data()), kPd, 0, events),
      other_srq(kOtherSrqShape.view(other_srq_header.data(), other_srq_slots.data()), kOtherPd, 0, events),
      xrc_srq{0x10 + number, transport::XrcDomainId{1 + number}, srq, cq, engine},
      other_xrc_srq{0x7FABCD20 + number, xrc_srq.domain, other_srq, cq, engine} {
  other_srq_ring.attach(kOtherSrqShape.view(other_srq_header.data(), other_srq_slots.data()));
  srq_ring.attach(srq_shape.view(srq_header.data(), srq_slots.data()));
}

const ipc::Completion* Device::poll(uint32_t worker) {
  const ipc::LaneView lane = cq_shape.lane(cq_memory.data(), worker);
  uint32_t& next = polled[worker];
  lane.header->consumed.store(next, std::memory_order_release);
  return ipc::is_ready(lane.at(next), next) ? &lane.at(next++).completion : nullptr;
}

bool Device::resize_srq(uint32_t depth) {
  const ipc::ReceiveShape shape{depth, kSges};
  Block slots(shape.bytes());
  const auto ring = shape.view(srq_header.data(), slots.data());
  if (!srq.move_to(ring, srq_ring.posted())) return false;
  srq_ring.attach(ring);
  srq_shape = shape;
  srq_slots = std::move(slots);
  return true;
}

Worker::Worker(keys::Table& table, uint32_t number)
    : runtime{table, keys::EventLog(table, [](const keys::Event& /*refusal*/) {}), number},
      scheduler(runtime, with_buffers(sinks)) {
  table.quiescence().go_online(number);
}

void Worker::start_afresh() {
  keys::Table& table = runtime.keys;
  const auto [number, now, counters, xrc_srqs, recovery] =
      std::tuple(runtime.worker, runtime.now, runtime.counters, runtime.xrc_srqs, runtime.recovery);
  std::destroy_at(&scheduler);
  std::destroy_at(&runtime);
  new (&runtime)
      transport::Runtime{table, keys::EventLog(table, [](const keys::Event& /*refusal*/) {}), number, now, counters};
  runtime.xrc_srqs = xrc_srqs;
  runtime.recovery = recovery;
  std::construct_at(&scheduler, runtime, with_buffers(sinks));
}

Qp::Qp(Cluster& cluster, uint32_t index, uint32_t device, wire::Service service, bool uses_srq)
    : number(kFirstNumber + index),
      device(device),
      worker(cluster.workers[ipc::qp_owner(number, cluster.workers.size())]),
      setup{.actor = {kPd, keys::QpId{number}},
            .number = wire::Qpn{number},
            .handle = index,
            .service = service,
            .signal_all = false,
            .link = transport::wire_link(device),
            .scratch = reinterpret_cast<transport::Scratch*>(scratch.data()),
            .shape = kShape,
            .xrc_domain = service == wire::Service::kXrc && uses_srq ? cluster.devices[device].xrc_srq.domain
                                                                     : transport::XrcDomainId::kNone,
            .send_cq = cluster.devices[device].cq,
            .receive_cq = cluster.devices[device].cq,
            .srq = uses_srq && service != wire::Service::kXrc ? &cluster.devices[device].srq : nullptr,
            .addresses = cluster.address_book,
            .events = cluster.events,
            .engine = cluster.engine.core,
            .congestion = service == wire::Service::kUd ? nullptr : cluster.congestion,
            .lane = static_cast<uint16_t>(worker.runtime.worker)} {
  sends.attach(kShape.send_queue(rings.data()), {&worker.doorbell, -1, number});
  receives.attach(kShape.receive_queue(rings.data()), {&worker.doorbell, -1, number});
  worker.scheduler.attach(core);
  cluster.qp_count = std::max(cluster.qp_count, index + 1);
}

void Qp::modify(ibv_qp_state state, uint32_t mask, ibv_qp_attr attributes, const std::optional<transport::Path>& path) {
  attributes.qp_state = state;
  const ipc::ModifyQp request{{}, 0, mask | IBV_QP_STATE, sends.posted(), receives.posted(), attributes};
  expect(transport::modify(worker.runtime, core, request, path).error == 0, "a legal transition is accepted");
  worker.scheduler.activate(core);
}

Cluster::Cluster(Scene& scene, uint32_t worker_count)
    : table(worker_count, keys::Secret{static_cast<uint8_t>(scene.dice.bits())}, false),
      engine(worker_count),
      other_engine(worker_count),
      network(scene, worker_count),
      congestion(scene.dice.one_in(4) ? nullptr : &kCongestion),
      scene_(scene),
      least_room_(scene.dice.pick({0U, 8U, FrameSink::kCapacity})),
      audits_(scene.dice.one_in(4)) {
  for (uint32_t number = 0; number < worker_count; number++) {
    workers.emplace_back(table, number).runtime.now = scene.now;
    workers.back().runtime.xrc_srqs = &xrc_srqs;
  }
  for (uint32_t device = 0; device < kDevices; device++) {
    xrc_srqs.add(devices.emplace_back(device, worker_count, events, engine.core).xrc_srq);
    xrc_srqs.add(devices.back().other_xrc_srq);
  }
}

bool Cluster::step(Worker& worker) {
  const uint32_t number = worker.runtime.worker;
  worker.runtime.now = scene_.now;
  const uint32_t room = scene_.dice.between(least_room_, std::min(least_room_ + 8, FrameSink::kCapacity));
  for (FrameSink& sink : worker.sinks) sink.supplied = room;

  bool worked = worker.doorbell.rung() || room == 0;
  if (worker.doorbell.rung()) test::answer(worker.doorbell, worker.scheduler);
  test::Burst burst;
  for (Network::Frame frame{}; !burst.full() && network.receive(number, frame);) burst.add(frame.link, frame.bytes);
  worked |= burst.deliver(worker.scheduler);
  table.quiescence().announce(number);
  worked |= worker.scheduler.run();
  table.quiescence().announce(number);

  for (uint32_t link = 0; link < worker.sinks.size(); link++) {
    FrameSink& sink = worker.sinks[link];
    sink.seal();
    for (uint32_t i = 0; i < sink.filled; i++) network.send(link, sink.frame(i));
    worked |= sink.clear() != 0;
  }
  if (audits_) audit_pending_work(worker);
  return worked;
}

// Gives a full turn to each QP that the scheduler would pass over.
void Cluster::audit_pending_work(Worker& worker) const {
  for (uint32_t number = Qp::kFirstNumber; number < Qp::kFirstNumber + qp_count; number++) {
    worker::ScheduledQp* qp = worker.scheduler.qps().in_slot_of(number);
    if (qp == nullptr || qp->watch == worker::ScheduledQp::Watch::kParked || qp->pending != 0 ||
        qp->sends().has_more() || scene_.now >= qp->wake_time() || qp->share.waiting) {
      continue;
    }
    // It gets a turn when the copy is done. An earlier one might find that a key has been revoked meanwhile.
    if (qp->copying != 0 && std::ranges::any_of(qp->scratch->copies.streams, &transport::CopyStream::is_active))
      continue;
    // A turn would ask once more for holes that going back has just covered. A timer must be running for those.
    if (transport::has_repairs(*qp) && qp->wake_time() != transport::kNever) continue;
    FrameSink& sink = worker.sinks[qp->link];
    for (FrameSink& any : worker.sinks) any.supplied = FrameSink::kCapacity;  // a datagram may take any link
    qp->pending = transport::kEverything;
    const transport::Progress progress = transport::take_turn(worker.runtime, *qp, sink, FrameSink::kCapacity);
    // A pacer may leave it no quota with which to find that out.
    const bool unknown = progress == transport::Progress::kBlocked && qp->rate.is_paced();
    expect((progress == transport::Progress::kIdle || unknown) && sink.filled == 0,
           "a QP with no pending work has nothing to do");
    qp->next_look = scene_.now;
  }
}

bool Cluster::has_active() const {
  return std::ranges::any_of(workers, [](const Worker& one) {
    return one.scheduler.has_active() || one.doorbell.rung() || !one.runtime.copy_queues.active.empty();
  });
}

Time Cluster::next_deadline() const {
  Time next = network.next_arrival();
  for (const Worker& worker : workers) next = std::min(next, worker.scheduler.next_deadline());
  return next;
}

uint32_t Cluster::add_address(const transport::Path& path, uint32_t mtu) {
  const auto handle = static_cast<uint32_t>(addresses_.size() + 1);
  addresses_.push_back({handle, kPd, mtu, path});
  address_book.set(handle, &addresses_.back());
  return handle;
}

}  // namespace roced::seeded
