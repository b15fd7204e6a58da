#include "tests/fuzz/rig.h"

#include <sanitizer/asan_interface.h>

#include "daemon/keys/registration.h"
#include "daemon/wire/parse.h"
#include "ipc/access.h"

namespace roced::fuzz {
namespace {

using namespace std::chrono_literals;

constexpr keys::PdId kOwnPd{1}, kOtherPd{2};
constexpr uint32_t kRemoteRights = ipc::kAccessRemote | ipc::kAccessFlushGlobal;
constexpr uint32_t kAllRights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | kRemoteRights;
constexpr uint32_t kRegionBytes = 4096, kIova = 0x10000, kFirstQpn = 0x20, kQkey = 7, kAddressHandle = 1;
enum RegionNumber { kPlain, kCopied, kReadOnly, kForeign };

wire::Route route_between(bool ipv4) {
  const wire::Gid gid = ipv4 ? wire::Gid::from_ipv4({192, 0, 2, 1}) : wire::Gid{{0xFD, 1}};
  return {{2}, {2}, gid, gid};
}

// What is too slow to make for every input. The table is new each time, in the same place.
struct Lasting {
  Lasting() {
    addresses.set(kAddressHandle, &address);
    for (uint32_t i = 0; i < transport::FrameSink::kCapacity; i++)
      sink.set_buffer(i, buffers.emplace_back(wire::kMaxFrame).data());
  }

  std::optional<keys::Table> table{std::in_place, 1, keys::Secret{1}, false};
  transport::Runtime runtime{*table, keys::EventLog(*table, [](const keys::Event& /*event*/) {}), 0};
  std::deque<Rig::Memory> buffers;
  transport::FrameSink sink;
  worker::Scheduler scheduler{runtime, {&sink}};
  transport::Address address{kAddressHandle, kOwnPd, 1024, {0, route_between(true)}};
  transport::AddressBook addresses;
  transport::CongestionSettings congestion;
};

Lasting& lasting() {
  static Lasting one;
  return one;
}

// No two regions start alike, so a stray copy shows.
uint8_t first_byte_of(size_t region) { return 0xA1 + region; }

bool is_all(std::span<const uint8_t> bytes, uint8_t value) {
  return bytes[0] == value && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

}  // namespace

Rig::Memory::Memory(size_t bytes) : data_(nullptr, std::free), size_(bytes) {
  void* block = nullptr;
  insist(posix_memalign(&block, ipc::kIsolated, bytes) == 0, "there is memory");
  data_.reset(static_cast<uint8_t*>(std::memset(block, 0, bytes)));
}

Rig::Rig(Input& input)
    : input_(input),
      mtu_(input.below(2) == 0 ? IBV_MTU_256 : IBV_MTU_1024),
      ipv4_(input.below(4) != 3),
      runtime_(lasting().runtime),
      scheduler_(lasting().scheduler),
      cq_(*reinterpret_cast<ipc::CqHeader*>(cq_header_.data()), lanes_.data(), kCqShape, 1, *this, this),
      srq_(kSharedShape.view(srq_header_.data(), srq_slots_.data()), kOwnPd, 1, *this) {
  keys::Table& table = lasting().table.emplace(1, keys::Secret{1}, input.rarely());
  table.quiescence().go_online(0);
  runtime_.now = 1s;
  add_region(kOwnPd, kAllRights, false);
  add_region(kOwnPd, kAllRights, true);
  add_region(kOwnPd, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND, false);
  add_region(kOtherPd, kAllRights, false);
  ASAN_POISON_MEMORY_REGION(regions_[kForeign].memory.data(), kRegionBytes);
  for (const keys::Kind kind : {keys::Kind::kWindow1, keys::Kind::kWindow2, keys::Kind::kFastRegion}) {
    keys::FastStorage* storage = kind == keys::Kind::kFastRegion ? &fast_storage_ : nullptr;
    keys_.push_back(keys::key_of(*table.add(kind, kOwnPd, storage)).value());
  }
  for (const wire::Service service : {wire::Service::kRc, wire::Service::kUc, wire::Service::kUd}) {
    add_qp(service, false);
    add_qp(service, service == wire::Service::kRc);
  }
  srq_.arm(2);
}

Rig::~Rig() {
  for (Qp& qp : qps_) {
    if (qp.state->service == wire::Service::kUd) scheduler_.qps().leave(*qp.state, kGroup);
    scheduler_.detach(*qp.state);
  }
  scheduler_.close(engine_.core.queue(0));
  lasting().sink.clear();
  insist(is_all(regions_[kReadOnly].memory.bytes(), first_byte_of(kReadOnly)),
         "a region without write rights is unchanged");
}

void Rig::add_region(keys::PdId pd, uint32_t access, bool copied) {
  Region& region = regions_.emplace_back(kRegionBytes);
  std::memset(region.memory.data(), first_byte_of(regions_.size() - 1), kRegionBytes);
  if (copied) {
    engine_.append(region.backing, region.memory.data(), kRegionBytes - 512);
    engine_.append_gone(region.backing, 256);
    region.backing.append_mapped(region.memory.data() + kRegionBytes - 256, 256);
  } else {
    region.backing.append_mapped(region.memory.data(), kRegionBytes);
  }
  keys::Entry& entry = *runtime_.keys.add(keys::Kind::kRegion, pd);
  keys::change_region(entry, pd, keys::region_span(access, kIova, region.backing));
  keys_.push_back(keys::key_of(entry).value());
}

void Rig::add_qp(wire::Service service, bool shared_receives) {
  const auto number = static_cast<uint32_t>(kFirstQpn + qps_.size());
  Qp& qp = qps_.emplace_back();
  qp.inbound = route_between(ipv4_);
  qp.state = std::make_unique<worker::ScheduledQp>(
      qp.rings.data(),
      transport::QpSetup{.actor = {kOwnPd, keys::QpId{number}},
                         .number = wire::Qpn{number},
                         .handle = number,
                         .service = service,
                         .signal_all = false,
                         .link = 0,
                         .scratch = reinterpret_cast<transport::Scratch*>(qp.scratch.data()),
                         .shape = kShape,
                         .send_cq = cq_,
                         .receive_cq = cq_,
                         .srq = shared_receives ? &srq_ : nullptr,
                         .addresses = lasting().addresses,
                         .events = *this,
                         .engine = engine_.core,
                         .congestion = service == wire::Service::kUd ? nullptr : &lasting().congestion});
  scheduler_.attach(*qp.state);
  if (service == wire::Service::kUd) scheduler_.qps().join(*qp.state, kGroup);
  connect(qp);
}

int Rig::modify(Qp& qp, ibv_qp_state state, uint32_t mask, ibv_qp_attr attributes) {
  attributes.qp_state = state;
  const ipc::ModifyQp request{{}, 0, mask | IBV_QP_STATE, qp.sends, qp.receives, attributes};
  std::optional<transport::Path> path;
  if ((mask & IBV_QP_AV) != 0) path = {0, qp.inbound};
  const int error = transport::modify(runtime_, *qp.state, request, path).error;
  scheduler_.activate(*qp.state);
  return error;
}

void Rig::connect(Qp& qp) {
  ibv_qp_attr to{};
  to.port_num = 1;
  to.qkey = kQkey;
  to.qp_access_flags = kRemoteRights;
  to.path_mtu = mtu_;
  to.dest_qp_num = value(qp.state->number) ^ 1;
  to.rq_psn = to.sq_psn = wire::kMask24 - 3;
  to.max_rd_atomic = to.max_dest_rd_atomic = 4;
  to.min_rnr_timer = 1;
  to.timeout = 8;
  to.retry_cnt = to.rnr_retry = 2;
  const bool connected = qp.state->service != wire::Service::kUd, reliable = qp.state->is_reliable();
  const uint32_t init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
  const uint32_t ready = (connected ? IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN : 0) |
                         (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
  const uint32_t sending =
      IBV_QP_SQ_PSN | (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0);
  insist(modify(qp, IBV_QPS_RESET, 0, to) == 0 && modify(qp, IBV_QPS_INIT, init, to) == 0 &&
             modify(qp, IBV_QPS_RTR, ready, to) == 0 && modify(qp, IBV_QPS_RTS, sending, to) == 0,
         "a QP can be connected from any state");
}

ipc::Sge Rig::pick_range() {
  constexpr std::array<uint32_t, 8> kLengths{8, 0, 1, 256, 257, 700, 1024, kRegionBytes};
  return {input_.around<uint64_t>(kIova + 16 * input_.below(256)), input_.around(input_.pick(kLengths)),
          input_.around(input_.pick(keys_))};
}

void Rig::post_send(Qp& qp) {
  using ipc::Op;
  const ipc::QueueView<ipc::SendWqe> ring = kShape.send_queue(qp.rings.data());
  ipc::SendWqe& wqe = ring.at(qp.sends);
  const ipc::Sge remote = pick_range(), local = pick_range();
  wqe.op = static_cast<Op>(input_.around<uint8_t>(input_.below(static_cast<uint32_t>(Op::kCount))));
  wqe.flags = input_.any<uint8_t>();
  wqe.count = input_.around<uint16_t>(1 + input_.below(kShape.send_sges));
  wqe.address = remote.address;
  wqe.key = remote.key;
  wqe.target = input_.around(remote.key >> 8);
  if (wqe.op == Op::kBind) {
    wqe.bind = {input_.around<uint64_t>(remote.length), local.key, input_.around<uint32_t>(ipc::kAccessRemote)};
  } else if (wqe.op == Op::kFastRegister) {
    wqe.fast = {input_.around(0U), input_.around<uint32_t>(wqe.count), input_.around(kAllRights)};
    for (uint32_t i = 0; i < 3; i++) kShape.segment_ring(qp.rings.data()).at(i) = pick_range();
  } else {
    wqe.datagram = {input_.around(kAddressHandle), input_.around(value(qp.state->number) ^ 1), input_.around(kQkey)};
  }
  auto* list = reinterpret_cast<ipc::Sge*>(ring.body(qp.sends));
  for (uint32_t i = 0; i < std::min<uint32_t>(wqe.count, kShape.send_sges); i++)
    list[i] = i == 0 ? local : pick_range();
  ipc::publish(wqe, qp.sends++);
  scheduler_.doorbell(ipc::qp_slot(value(qp.state->number)));
}

void Rig::post_receive(Qp& qp) {
  const bool shared = qp.state->srq != nullptr;
  const ipc::QueueView<ipc::ReceiveWqe> ring =
      shared ? kSharedShape.view(srq_header_.data(), srq_slots_.data()) : kShape.receive_queue(qp.rings.data());
  const uint32_t index = (shared ? shared_receives_ : qp.receives)++;
  const uint32_t count = ring.at(index).count = input_.around(1 + input_.below(kShape.receive_sges));
  auto* list = reinterpret_cast<ipc::Sge*>(ring.body(index));
  for (uint32_t i = 0; i < std::min(count, kShape.receive_sges); i++) list[i] = pick_range();
  ipc::publish(ring.at(index), index);
}

void Rig::change_state(Qp& qp) {
  constexpr std::array kStates{IBV_QPS_SQD, IBV_QPS_RTS, IBV_QPS_ERR, IBV_QPS_RESET};
  if (input_.below(2) == 0) return connect(qp);
  qp.sends = input_.around(qp.sends);
  qp.receives = input_.around(qp.receives);
  modify(qp, input_.pick(kStates), 0, {});
}

// A region that has gone is poisoned too, once the engine has done its jobs.
void Rig::deregister() {
  const uint32_t number = input_.below(keys_.size());
  keys::Entry* entry = runtime_.keys.find(keys_[number] >> 8);
  if (entry == nullptr || keys::close(runtime_.keys, *entry) != keys::Refusal::kNone) return;
  if (number != kPlain && number != kCopied) return;
  const keys::Ticket ticket = runtime_.keys.quiescence().begin();
  for (int round = 0; round < 100 && !engine_.core.passed(ticket); round++) step(false);
  if (engine_.core.passed(ticket)) ASAN_POISON_MEMORY_REGION(regions_[number].memory.data(), kRegionBytes);
}

void Rig::pass_time() { runtime_.now += 1us * (1 << input_.below(24)); }

void Rig::scribble(Qp& qp) {
  const size_t before_segments = kShape.bytes() - kShape.segment_ring_size() * sizeof(ipc::Sge);
  const std::array places{qp.rings.bytes().first(before_segments + 64), lanes_.bytes(), cq_header_.bytes(),
                          srq_header_.bytes(), srq_slots_.bytes()};
  input_.scribble(input_.pick(places));
  scheduler_.doorbell(input_.around(value(qp.state->number)) % ipc::kQpSlots);
}

void Rig::step(bool deliver) {
  transport::FrameSink& sink = lasting().sink;
  sink.supplied = input_.rarely() ? input_.below(3) : transport::FrameSink::kCapacity;
  if (!input_.rarely()) engine_.run();
  scheduler_.run();
  runtime_.keys.quiescence().announce(0);
  sink.seal();
  const uint32_t count = sink.clear();
  test::Burst burst;
  for (uint32_t i = 0; i < count; i++) {
    const std::span frame(sink.buffer(i), sink.length(i));
    wire::Packet packet;
    insist(wire::parse(frame, packet) == wire::Drop::kNone, "every frame that is sent is well formed");
    burst.add(0, frame);
  }
  if (deliver) receive(burst);
  const ipc::LaneView lane = kCqShape.lane(lanes_.data(), 0);
  for (; ipc::is_ready(lane.at(consumed_), consumed_); consumed_++) lane.header->consumed = consumed_ + 1;
}

}  // namespace roced::fuzz
