// The production scheduler, transport and key table under a simulated network and clock. One thread steps them all.
#pragma once

#include <deque>
#include <functional>
#include <map>

#include "daemon/transport/modify.h"
#include "daemon/worker/scheduler.h"
#include "ipc/access.h"
#include "lib/objects/ring_writer.h"
#include "tests/sim/engine.h"
#include "tests/support/burst.h"
#include "tests/support/capture.h"

namespace roced::test {

using namespace std::chrono_literals;
using ipc::Op;
using transport::Time;
using wire::Opcode;
using wire::Psn;
using wire::Service;
using wire::Syndrome;

constexpr uint32_t kAllRights = IBV_ACCESS_LOCAL_WRITE | ipc::kAccessRemote | IBV_ACCESS_MW_BIND;
constexpr keys::PdId kSimPd{1};
constexpr uint32_t kSimQkey = 0x11111111;

struct Region {
  Region(Bytes memory, uint64_t first) : bytes(std::move(memory)), iova(first) {}

  Bytes bytes;
  uint64_t iova = 0;
  uint32_t key = 0;
  memory::Backing backing = {};

  ipc::Sge sge(uint64_t offset, uint64_t length) const { return {iova + offset, static_cast<uint32_t>(length), key}; }
  std::span<uint8_t> part(size_t offset, size_t length) { return std::span(bytes).subspan(offset, length); }
};

// A frame that a QP sent.
struct Sent : wire::Headers {
  Bytes payload, frame;
};

struct Settings {
  ibv_mtu mtu = IBV_MTU_256;
  uint32_t psn = 100;  // of both directions
  uint8_t timeout = 10, retries = 7, rnr_retries = 7, rnr_timer = 14, reads = 4;
  uint32_t access = ipc::kAccessRemote;
  wire::Service service = wire::Service::kRc;
  transport::SharedReceiveQueue* srq = nullptr;
  const transport::CongestionSettings* congestion = nullptr;
  uint16_t tenant = 0;
};

// An SRQ with the client's side of its ring.
class SimSrq : transport::EventSink {
 public:
  explicit SimSrq(uint32_t depth = 8, keys::PdId pd = kSimPd);

  // False if the queue is full. wr_id counts from 0.
  bool post(const std::vector<ipc::Sge>& sges = {}, uint32_t claimed_sges = 0);
  // False if the receives do not fit.
  bool resize(uint32_t depth);

  std::vector<int> events;

 private:
  void raise(ipc::Event event) override { events.push_back(static_cast<int>(event.type)); }
  transport::SharedReceiveQueue::Ring new_ring(uint32_t depth);

  ipc::QueueHeader header_{};
  std::vector<ipc::Mapping> slots_;
  lib::RingWriter<ipc::ReceiveWqe> writer_;

 public:
  transport::SharedReceiveQueue queue;
};

// A QP with the client's side of its rings.
class SimQp : transport::EventSink {
 public:
  static constexpr ipc::QpShape kShape{64, 64, 4, 4, 64};

  SimQp(uint32_t number, uint32_t workers, uint32_t cq_depth, ipc::Doorbell& doorbell, const Settings& settings,
        const transport::AddressBook& addresses, transport::CopyEngine& engine);

  ~SimQp() override { qp.reset(); }

  // False if the queue is full.
  bool post(ipc::SendWqe wqe, const std::vector<ipc::Sge>& sges = {});
  bool post(Op op, const std::vector<ipc::Sge>& local, const ipc::Sge& remote = {}, unsigned flags = IBV_SEND_SIGNALED);
  bool post_datagram(Op op, const std::vector<ipc::Sge>& local, const ipc::DatagramOperands& to);
  bool post_receive(const std::vector<ipc::Sge>& sges = {});
  void bind(uint32_t key, const ipc::Sge& range, uint32_t access = ipc::kAccessRemote);
  void fast_register(uint32_t key, uint64_t iova, const ipc::Sge& segment);
  void invalidate(uint32_t key) { post(Op::kInvalidate, {}, {0, 0, key}); }

  // Both take what is in the CQ. wr_id counts the requests of each queue from 0.
  std::vector<ipc::Completion> completions();
  std::vector<int> statuses();

  ibv_qp_state state() const { return qp->state(); }
  uint32_t sends_posted() const { return sends_.posted(); }
  uint32_t receives_posted() const { return receives_.posted(); }
  ipc::Mapping& rings() { return rings_; }

  uint32_t worker;
  wire::Route inbound;  // as the peer sends
  std::vector<int> events;
  std::deque<Sent> sent;  // but for loss probes, which only the network sees
  std::unique_ptr<worker::ScheduledQp> qp;

 private:
  void raise(ipc::Event event) override { events.push_back(static_cast<int>(event.type)); }

  ipc::CqShape cq_shape_;
  ipc::Mapping rings_, scratch_, cq_memory_;
  ipc::CqHeader cq_header_{};
  transport::CompletionQueue cq_;
  lib::RingWriter<ipc::SendWqe> sends_;
  lib::RingWriter<ipc::ReceiveWqe> receives_;
  uint32_t consumed_ = 0, segments_ = 0;
};

// The attributes that a QP needs on its way from RESET to INIT, RTR or RTS.
uint32_t required_mask(Service service, ibv_qp_state state);
ibv_qp_attr attributes_for(const Settings& settings, uint32_t peer);

class Sim {
 public:
  explicit Sim(uint32_t workers = 1);

  // QPs go to the workers in turn.
  SimQp& add_qp(uint32_t cq_depth = 256, const Settings& settings = {});
  // A QP whose peer is the test, which injects packets and reads `sent`.
  SimQp& add_lone_qp(const Settings& settings = {}, uint32_t cq_depth = 256);
  std::pair<SimQp&, SimQp&> add_pair(const Settings& settings = {});
  void connect(SimQp& qp, uint32_t peer, const Settings& settings, ibv_qp_state up_to = IBV_QPS_RTS);
  int modify(SimQp& qp, ibv_qp_state state, uint32_t mask = 0, ibv_qp_attr attributes = {});
  // Returns the handle of an address that the QP can send datagrams to, with an MTU of 256.
  uint32_t add_address(const SimQp& from, const wire::Gid& to, keys::PdId pd = kSimPd);

  Region& add_region(size_t bytes, uint32_t access = kAllRights, uint64_t iova = 0x10000);
  uint32_t add_key(keys::Kind kind);
  void deregister(uint32_t key);

  void inject(SimQp& to, wire::Headers headers, std::span<const uint8_t> payload = {});
  void inject(uint32_t worker, const Bytes& frame);
  // One pass of every worker's loop that is not frozen. Returns whether anything happened.
  bool step();
  void step_after(Time duration) { now_ += duration, step(); }
  // Steps until nothing more happens at the present time.
  void settle();
  // Lets time pass, stopping at every deadline and arrival.
  void advance(Time duration);

  transport::Runtime& runtime(uint32_t worker = 0) { return workers_[worker].runtime; }
  worker::Scheduler& scheduler(uint32_t worker = 0) { return workers_[worker].scheduler; }
  uint64_t drops(wire::Drop reason) { return runtime().counters.drops[static_cast<size_t>(reason)]; }
  Time now() const { return now_; }

  // The delay of each copy of a frame that arrives; none is a loss.
  std::function<std::vector<Time>(const Sent&)> network = [](const Sent&) { return std::vector<Time>{0ns}; };
  std::function<void(const Sent&)> watch;  // if set, it sees every frame that is sent
  std::optional<uint32_t> frozen;          // a worker that is stuck in the middle of a burst
  uint32_t link_room = transport::FrameSink::kCapacity;
  bool keep_sent = true;
  bool frame_by_frame = false;  // in place of bursts
  std::vector<keys::Event> refusals;
  keys::Table table;
  SimEngine engine;
  bool engine_runs = true;  // in each step

 private:
  struct Worker {
    Worker(Sim& sim, uint32_t number);
    Bytes buffers;
    transport::FrameSink sink, loopback;
    ipc::Doorbell doorbell{};
    transport::Runtime runtime;
    worker::Scheduler scheduler;
    std::multimap<Time, Bytes> arriving;
  };

  bool step(Worker& worker);
  void transmit(Bytes frame);

  Time now_ = 1s;
  transport::AddressBook address_book_;
  std::deque<transport::Address> addresses_;
  std::deque<Worker> workers_;
  std::map<uint32_t, SimQp> qps_;
  std::deque<Region> regions_;
  std::deque<keys::FastStorage> storage_;
};

using Statuses = std::vector<int>;

}  // namespace roced::test
