// What a worker does for speed must not show in its frames, its completions or the client's memory.
#include "tests/sim/sim.h"

namespace roced::test {
namespace {

struct Observed {
  std::vector<std::pair<Time, Bytes>> frames;
  std::vector<std::array<uint64_t, 6>> completions;
  Bytes memory;
  size_t successes = 0;
};

// Any operation and size on any of eight QPs, over a network that loses, repeats and reorders. Now and then a bad key
// ends a connection.
Observed observe_traffic(uint64_t seed, bool frame_by_frame) {
  constexpr size_t kBytes = 8192;
  constexpr std::array kOps{Op::kSend, Op::kSendImmediate, Op::kWrite,      Op::kWriteImmediate,
                            Op::kRead, Op::kFetchAdd,      Op::kCompareSwap};
  std::mt19937_64 random(seed);
  Observed observed;
  Sim sim;
  sim.frame_by_frame = frame_by_frame;
  sim.keep_sent = false;
  sim.link_room = 4 + random() % 29;
  sim.network = [&](const Sent& sent) -> std::vector<Time> {
    observed.frames.emplace_back(sim.now(), sent.frame);
    const std::array<std::vector<Time>, 3> faults{{{}, {5us, 40us}, {15us}}};
    return random() % 50 == 0 ? faults[random() % faults.size()] : std::vector<Time>{5us};
  };
  Region& region = sim.add_region(2 * kBytes);
  for (uint8_t& byte : region.bytes) byte = random();
  std::vector<SimQp*> qps;
  for (const Service service : {Service::kRc, Service::kRc, Service::kRc, Service::kUc}) {
    const auto [a, b] = sim.add_pair({.mtu = IBV_MTU_1024, .timeout = 4, .rnr_timer = 2, .service = service});
    qps.insert(qps.end(), {&a, &b});
  }
  for (int round = 0; round < 200; round++) {
    for (uint64_t count = random() % 16; count != 0; count--) {
      SimQp& qp = *qps[random() % qps.size()];
      const Op op = kOps[random() % (qp.qp->is_reliable() ? kOps.size() : 4)];
      const uint64_t length = op >= Op::kCompareSwap ? 8 : random() % (random() % 8 == 0 ? 4000 : 130);
      ipc::Sge remote = region.sge(random() % kBytes / 8 * 8, 0);
      if (random() % 1500 == 0) remote.key++;
      ipc::SendWqe wqe{};
      wqe.op = op;
      wqe.flags = random() % 8 & (random() % 8 == 0 ? 7 : IBV_SEND_SIGNALED | IBV_SEND_SOLICITED);
      wqe.key = remote.key;
      wqe.address = remote.address;
      wqe.immediate = random();
      wqe.atomic = {random(), random()};
      std::vector sges{region.sge(random() % kBytes, length)};
      if (random() % 3000 == 0) sges.front().key++;
      if (op < Op::kRead && random() % 4 == 0) {  // the bytes of four SGEs serve as inline data
        wqe.flags |= IBV_SEND_INLINE;
        wqe.count = 1 + random() % SimQp::kShape.max_inline;
        sges.assign(4, {random(), static_cast<uint32_t>(random()), 0});
      }
      qp.post(wqe, sges);
      qps[random() % qps.size()]->post_receive({region.sge(random() % kBytes, 4000)});
    }
    sim.advance(random() % 40 * 1us);
    for (SimQp* qp : qps) {
      for (const ipc::Completion& done : qp->completions()) {
        observed.completions.push_back({done.qpn, done.wr_id, done.status, done.opcode, done.byte_length, done.time});
        observed.successes += done.status == IBV_WC_SUCCESS ? 1 : 0;
      }
    }
  }
  observed.memory = region.bytes;
  return observed;
}

TEST_CASE("bursts change no frame, completion or byte") {
  Random random;
  size_t successes = 0;
  for (int run = 0; run < 6; run++) {
    const uint64_t seed = random.below(UINT32_MAX);
    const Observed fast = observe_traffic(seed, false), plain = observe_traffic(seed, true);
    CHECK((fast.frames == plain.frames));
    CHECK((fast.completions == plain.completions));
    CHECK_SAME(fast.memory, plain.memory);
    successes += fast.successes;
  }
  CHECK(successes > 1000);
}

TEST_CASE("a READ or an atomic of one packet is answered as it arrives, unless a QP is waiting for the link") {
  Sim sim;
  SimQp& qp = sim.add_lone_qp();
  Region& region = sim.add_region(8192);
  sim.settle();
  transport::FrameSink& sink = *sim.runtime().sinks[0];
  const auto arrive = [&](Opcode opcode, uint32_t psn) {
    sim.inject(qp, {.opcode = opcode, .psn = Psn(psn), .rkey = region.key, .address = region.iova, .dma_length = 8});
    return sink.filled;
  };
  CHECK(arrive(Opcode::kReadRequest, 100) == 1);
  CHECK(arrive(Opcode::kFetchAdd, 101) == 2);
  sim.link_room = 4;
  qp.post(Op::kWrite, {region.sge(0, 8192)});
  sim.step();
  CHECK(arrive(Opcode::kReadRequest, 102) == 0);
  sim.settle();
  CHECK(std::ranges::count(qp.sent, Opcode::kReadResponseOnly, &Sent::opcode) == 2);
}

struct BatchedCq : transport::EventSink {
  void raise(ipc::Event /*event*/) override { visible_at_event.push_back(visible()); }
  uint32_t visible() const {
    uint32_t count = 0;
    while (ipc::is_ready(shape.lane(memory.data(), 0).at(count), count)) count++;
    return count;
  }
  bool push(bool solicited = false) { return batch.push(cq, 0, {}, solicited, false); }

  ipc::CqShape shape{4, 1};
  ipc::Mapping memory = ipc::Mapping::anonymous(shape.bytes());
  ipc::CqHeader header{};
  transport::CompletionQueue cq{header, memory.data(), shape, 0, *this, this};
  transport::CompletionBatch batch;
  std::vector<uint32_t> visible_at_event;
};

TEST_CASE_METHOD(BatchedCq, "the completions of a burst are published together, and before any event") {
  batch.begin();
  push();
  SECTION("a solicited one among them wakes the client") {
    header.armed = ipc::kArmSolicited;
    push(true);
    push();
    CHECK(visible() == 0);
    batch.end({});
    CHECK(visible_at_event == std::vector<uint32_t>{3});
  }
  SECTION("without one it sleeps on") {
    header.armed = ipc::kArmSolicited;
    batch.end({});
    push();
    CHECK(visible() == 2);
    CHECK(visible_at_event.empty());
  }
  SECTION("an overflow") {
    for (int i = 0; i < 3; i++) CHECK(push());
    CHECK_FALSE(push());
    CHECK(visible_at_event == std::vector<uint32_t>{4});
  }
}

}  // namespace
}  // namespace roced::test
