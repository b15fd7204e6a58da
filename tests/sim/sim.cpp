#include "tests/sim/sim.h"

#include "daemon/keys/registration.h"
#include "daemon/wire/parse.h"

namespace roced::test {
namespace {

constexpr uint32_t kFirstQpn = 0x20, kTestQpn = 0x800;

// Each QP has an address of its own, by which the network knows who sent a frame.
wire::Gid address_of(uint32_t qpn) {
  return wire::Gid::from_ipv4({192, 0, static_cast<uint8_t>(qpn >> 8), static_cast<uint8_t>(qpn)});
}

template <class Wqe>
bool write(lib::RingWriter<Wqe>& ring, Wqe wqe, const std::vector<ipc::Sge>& sges) {
  Wqe* slot = ring.stage();
  if (slot == nullptr) return false;
  wqe.sequence = slot->sequence;
  wqe.wr_id = ring.posted();
  if (wqe.count == 0) wqe.count = sges.size();
  *slot = wqe;
  std::ranges::copy(sges, reinterpret_cast<ipc::Sge*>(slot + 1));
  ring.commit();
  return true;
}

ipc::SendWqe signaled(Op op, uint32_t key, uint64_t address) {
  ipc::SendWqe wqe{};
  wqe.op = op;
  wqe.flags = IBV_SEND_SIGNALED;
  wqe.key = key;
  wqe.address = address;
  wqe.target = key >> 8;
  return wqe;
}

bool is_probe(const transport::QueuePair& sender, const Sent& sent) {
  return sent.opcode == Opcode::kWriteOnly && sent.dma_length == 0 &&
         sent.psn + 1 == Psn(sender.requester.unacknowledged);
}

}  // namespace

uint32_t required_mask(Service service, ibv_qp_state state) {
  const bool reliable = service == Service::kRc || service == Service::kXrc, datagram = service == Service::kUd;
  if (state == IBV_QPS_INIT) return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
  if (state == IBV_QPS_RTS) {
    return IBV_QP_SQ_PSN |
           (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0);
  }
  return (datagram ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
         (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
}

ibv_qp_attr attributes_for(const Settings& settings, uint32_t peer) {
  ibv_qp_attr attributes{};
  attributes.port_num = 1;
  attributes.qkey = kSimQkey;
  attributes.qp_access_flags = settings.access;
  attributes.path_mtu = settings.mtu;
  attributes.dest_qp_num = peer;
  attributes.rq_psn = attributes.sq_psn = settings.psn;
  attributes.max_rd_atomic = attributes.max_dest_rd_atomic = settings.reads;
  attributes.min_rnr_timer = settings.rnr_timer;
  attributes.timeout = settings.timeout;
  attributes.retry_cnt = settings.retries;
  attributes.rnr_retry = settings.rnr_retries;
  return attributes;
}

SimSrq::SimSrq(uint32_t depth, keys::PdId pd) : queue(new_ring(depth), pd, 0, *this) {
  writer_.attach(ipc::ReceiveShape{depth, SimQp::kShape.receive_sges}.view(reinterpret_cast<uint8_t*>(&header_),
                                                                           slots_.back().data()));
}

transport::SharedReceiveQueue::Ring SimSrq::new_ring(uint32_t depth) {
  const ipc::ReceiveShape shape{depth, SimQp::kShape.receive_sges};
  slots_.push_back(ipc::Mapping::anonymous(shape.bytes()));
  return shape.view(reinterpret_cast<uint8_t*>(&header_), slots_.back().data());
}

bool SimSrq::post(const std::vector<ipc::Sge>& sges, uint32_t claimed_sges) {
  return write(writer_, {0, static_cast<uint16_t>(claimed_sges), 0, 0}, sges);
}

bool SimSrq::resize(uint32_t depth) {
  const transport::SharedReceiveQueue::Ring ring = new_ring(depth);
  if (!queue.move_to(ring, writer_.posted())) return false;
  writer_.attach(ring);
  return true;
}

SimQp::SimQp(uint32_t number, uint32_t workers, uint32_t cq_depth, ipc::Doorbell& doorbell, const Settings& settings,
             const transport::AddressBook& addresses, transport::CopyEngine& engine)
    : worker(number % workers),
      cq_shape_{cq_depth, workers},
      rings_(ipc::Mapping::anonymous(kShape.bytes())),
      scratch_(ipc::Mapping::anonymous(transport::Scratch::bytes(kShape))),
      cq_memory_(ipc::Mapping::anonymous(cq_shape_.bytes())),
      cq_(cq_header_, cq_memory_.data(), cq_shape_, 0, *this, nullptr) {
  qp = std::make_unique<worker::ScheduledQp>(rings_.data(),
                                             transport::QpSetup{{kSimPd, keys::QpId{number}},
                                                                wire::Qpn{number},
                                                                0,
                                                                settings.service,
                                                                false,
                                                                0,
                                                                reinterpret_cast<transport::Scratch*>(scratch_.data()),
                                                                kShape,
                                                                {},
                                                                cq_,
                                                                cq_,
                                                                settings.srq,
                                                                addresses,
                                                                *this,
                                                                engine,
                                                                settings.congestion,
                                                                settings.tenant,
                                                                static_cast<uint16_t>(worker)});
  sends_.attach(kShape.send_queue(rings_.data()), {&doorbell, -1, number});
  receives_.attach(kShape.receive_queue(rings_.data()), {&doorbell, -1, number});
}

bool SimQp::post(ipc::SendWqe wqe, const std::vector<ipc::Sge>& sges) { return write(sends_, wqe, sges); }

bool SimQp::post(Op op, const std::vector<ipc::Sge>& local, const ipc::Sge& remote, unsigned flags) {
  ipc::SendWqe wqe = signaled(op, remote.key, remote.address);
  wqe.flags = flags;
  wqe.immediate = 0x04030201;
  wqe.atomic = {1, 0};
  return post(wqe, local);
}

bool SimQp::post_datagram(Op op, const std::vector<ipc::Sge>& local, const ipc::DatagramOperands& to) {
  ipc::SendWqe wqe = signaled(op, 0, 0);
  wqe.immediate = 0x04030201;
  wqe.datagram = to;
  return post(wqe, local);
}

bool SimQp::post_receive(const std::vector<ipc::Sge>& sges) { return write(receives_, {}, sges); }

void SimQp::bind(uint32_t key, const ipc::Sge& range, uint32_t access) {
  ipc::SendWqe wqe = signaled(Op::kBind, key, range.address);
  wqe.bind = {range.length, range.key, access};
  post(wqe);
}

void SimQp::fast_register(uint32_t key, uint64_t iova, const ipc::Sge& segment) {
  ipc::SendWqe wqe = signaled(Op::kFastRegister, key, iova);
  wqe.fast = {segments_, 1, kAllRights};
  kShape.segment_ring(rings_.data()).at(segments_++) = segment;
  post(wqe);
}

std::vector<ipc::Completion> SimQp::completions() {
  const ipc::LaneView lane = cq_shape_.lane(cq_memory_.data(), worker);
  std::vector<ipc::Completion> found;
  while (ipc::is_ready(lane.at(consumed_), consumed_)) found.push_back(lane.at(consumed_++).completion);
  lane.header->consumed = consumed_;
  return found;
}

std::vector<int> SimQp::statuses() {
  std::vector<int> found;
  for (const ipc::Completion& completion : completions()) found.push_back(completion.status);
  return found;
}

Sim::Worker::Worker(Sim& sim, uint32_t number)
    : buffers(2 * transport::FrameSink::kCapacity * wire::kMaxFrame),
      runtime{sim.table, keys::EventLog(sim.table, [&sim](const keys::Event& event) { sim.refusals.push_back(event); }),
              number, sim.now_},
      scheduler(runtime, {&sink, &loopback}) {
  for (size_t i = 0; i < transport::FrameSink::kCapacity; i++) {
    sink.set_buffer(i, &buffers[2 * i * wire::kMaxFrame]);
    loopback.set_buffer(i, sink.buffer(i) + wire::kMaxFrame);
  }
  // So that a test sees only the QP's own window, and only the frames that the specification asks for.
  runtime.recovery = {
      .selective_repeat = false, .first_window = transport::kSendWindow, .least_window = transport::kSendWindow};
  sim.table.quiescence().go_online(number);
}

Sim::Sim(uint32_t workers) : table(workers, keys::Secret{1}, false), engine(workers) {
  for (uint32_t number = 0; number < workers; number++) workers_.emplace_back(*this, number);
}

SimQp& Sim::add_qp(uint32_t cq_depth, const Settings& settings) {
  const uint32_t number = kFirstQpn + qps_.size();
  Worker& owner = workers_[number % workers_.size()];
  SimQp& qp =
      qps_.try_emplace(number, number, workers_.size(), cq_depth, owner.doorbell, settings, address_book_, engine.core)
          .first->second;
  owner.scheduler.attach(*qp.qp);
  return qp;
}

SimQp& Sim::add_lone_qp(const Settings& settings, uint32_t cq_depth) {
  SimQp& qp = add_qp(cq_depth, settings);
  connect(qp, kTestQpn, settings);
  return qp;
}

std::pair<SimQp&, SimQp&> Sim::add_pair(const Settings& settings) {
  SimQp& a = add_qp(256, settings);
  SimQp& b = add_qp(256, settings);
  connect(a, value(b.qp->number), settings);
  connect(b, value(a.qp->number), settings);
  return {a, b};
}

int Sim::modify(SimQp& qp, ibv_qp_state state, uint32_t mask, ibv_qp_attr attributes) {
  attributes.qp_state = state;
  std::optional<transport::Path> path;
  if ((mask & IBV_QP_AV) != 0) path = {0, {{2}, {2, 1}, qp.inbound.destination, qp.inbound.source}};
  const int error =
      transport::modify(runtime(qp.worker), *qp.qp,
                        {{}, 0, mask | IBV_QP_STATE, qp.sends_posted(), qp.receives_posted(), attributes}, path)
          .error;
  scheduler(qp.worker).activate(*qp.qp);
  return error;
}

void Sim::connect(SimQp& qp, uint32_t peer, const Settings& settings, ibv_qp_state up_to) {
  qp.inbound = {{}, {}, address_of(peer), address_of(value(qp.qp->number))};
  const ibv_qp_attr attributes = attributes_for(settings, peer);
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    if (state <= up_to) REQUIRE(modify(qp, state, required_mask(qp.qp->service, state), attributes) == 0);
  }
}

uint32_t Sim::add_address(const SimQp& from, const wire::Gid& to, keys::PdId pd) {
  wire::Gid source = from.inbound.destination;
  if (!to.is_ipv4()) source.bytes[0] = 0xFD;
  const auto handle = static_cast<uint32_t>(addresses_.size() + 1);
  addresses_.push_back({handle, pd, 256, {0, {{2}, {2, 1}, source, to}}});
  address_book_.set(handle, &addresses_.back());
  return handle;
}

Region& Sim::add_region(size_t bytes, uint32_t access, uint64_t iova) {
  Region& region = regions_.emplace_back(Bytes(bytes), iova);
  region.backing.append_mapped(region.bytes.data(), bytes);
  keys::Entry& entry = *table.add(keys::Kind::kRegion, kSimPd);
  keys::change_region(entry, kSimPd, keys::region_span(access, iova, region.backing));
  region.key = keys::key_of(entry).value();
  return region;
}

uint32_t Sim::add_key(keys::Kind kind) {
  return keys::key_of(*table.add(kind, kSimPd, kind == keys::Kind::kFastRegion ? &storage_.emplace_back(4) : nullptr))
      .value();
}

void Sim::deregister(uint32_t key) { REQUIRE(keys::close(table, *table.find(key >> 8)) == keys::Refusal::kNone); }

void Sim::inject(SimQp& to, wire::Headers headers, std::span<const uint8_t> payload) {
  headers.destination = to.qp->number;
  inject(to.worker, encode(to.inbound, headers, payload));
}

void Sim::inject(uint32_t worker, const Bytes& frame) {
  Burst burst;
  burst.add(0, frame);
  burst.deliver(scheduler(worker));
}

void Sim::transmit(Bytes frame) {
  wire::seal(frame.data(), frame.size());
  Decoded packet;
  if (decode_frame(frame, packet) != wire::Drop::kNone) FAIL("a QP sent a bad frame");
  const Sent sent{packet, Bytes(packet.payload.begin(), packet.payload.end()), frame};
  const wire::Gid source = packet.packet.source_gid();
  SimQp& sender = qps_.at(source.bytes[14] << 8 | source.bytes[15]);
  if (watch) watch(sent);
  if (keep_sent && !is_probe(*sender.qp, sent)) sender.sent.push_back(sent);
  const auto destination = qps_.find(value(packet.destination));
  if (destination == qps_.end()) return;
  for (const Time delay : network(sent)) workers_[destination->second.worker].arriving.emplace(now_ + delay, frame);
}

bool Sim::step(Worker& worker) {
  worker.runtime.now = now_;
  worker.sink.supplied = worker.loopback.supplied = link_room;
  bool worked = worker.doorbell.rung();
  answer(worker.doorbell, worker.scheduler);
  Burst burst;
  while (!burst.full() && !worker.arriving.empty() && worker.arriving.begin()->first <= now_) {
    burst.add(0, worker.arriving.extract(worker.arriving.begin()).mapped());
  }
  worked |= frame_by_frame ? burst.deliver_singly(worker.scheduler) : burst.deliver(worker.scheduler);
  worked |= worker.scheduler.run();
  table.quiescence().announce(worker.runtime.worker);
  // Only multicast uses the loopback, and that visits every worker.
  worker.loopback.seal();
  for (uint32_t i = 0, looped = worker.loopback.clear(); i < looped; i++) {
    const uint8_t* frame = worker.loopback.buffer(i);
    for (Worker& to : workers_) to.arriving.emplace(now_, Bytes(frame, frame + worker.loopback.length(i)));
  }
  const uint32_t count = worker.sink.clear();
  for (uint32_t i = 0; i < count; i++)
    transmit(Bytes(worker.sink.buffer(i), worker.sink.buffer(i) + worker.sink.length(i)));
  return worked || count != 0;
}

bool Sim::step() {
  bool worked = engine_runs && engine.run();
  for (Worker& worker : workers_) {
    if (frozen != worker.runtime.worker) worked |= step(worker);
  }
  return worked;
}

// A worker's announcement can unblock another that has already had its pass, so one quiet step is not enough.
void Sim::settle() {
  for (int quiet = 0; quiet < 2;) quiet = step() ? 0 : quiet + 1;
}

void Sim::advance(Time duration) {
  const Time end = now_ + duration;
  for (settle(); now_ < end; settle()) {
    Time next = end;
    for (const Worker& worker : workers_) {
      next = std::min(next, worker.scheduler.next_deadline());
      if (worker.scheduler.has_active()) next = std::min(next, now_ + 10us);
      if (!worker.arriving.empty()) next = std::min(next, worker.arriving.begin()->first);
    }
    now_ = std::max(next, now_ + 1ns);
  }
}

}  // namespace roced::test
