#include "tests/sim/sim.h"

namespace roced::test {
namespace {

// Random work from one QP to another. Each request has a lane of memory to itself at both ends until it completes.
class Flow {
 public:
  Flow(Sim& sim, SimQp& from, SimQp& to, Random& random)
      : from_(from),
        to_(to),
        random_(random),
        local_(sim.add_region(kLanes * kLane)),
        remote_(sim.add_region(kLanes * kLane)),
        counter_(sim.add_region(8)) {}

  void post() {
    if (posted_ - completed == kLanes) return;
    constexpr std::array kOps{Op::kSend, Op::kSendImmediate, Op::kWrite, Op::kWriteImmediate, Op::kRead, Op::kFetchAdd};
    const size_t at = posted_ % kLanes * kLane;
    Work& work = work_[posted_++ % kLanes];
    work.op = random_.pick(kOps);
    work.length = work.op == Op::kFetchAdd ? 8 : random_.below(random_.one_in(2) ? kLane : 300);
    random_.fill(local_.part(at, kLane));
    random_.fill(remote_.part(at, kLane));
    const auto source = (work.op == Op::kRead ? remote_ : local_).part(at, work.length);
    work.data.assign(source.begin(), source.end());
    work.after = (work.op == Op::kRead || work.op == Op::kFetchAdd ? local_ : remote_).bytes[at + work.length];
    if (work.op == Op::kSend || work.op == Op::kSendImmediate || work.op == Op::kWriteImmediate) {
      receives_owed_.push_back(split(remote_, at, kLane));
      lengths_.push_back(work.length);
    }
    REQUIRE(from_.post(work.op, split(local_, at, work.length),
                       work.op == Op::kFetchAdd ? counter_.sge(0, 8) : remote_.sge(at, 0),
                       IBV_SEND_SIGNALED | (random_.one_in(10) ? IBV_SEND_FENCE : 0)));
  }

  // Receives are often late, which brings RNR NAKs.
  void post_receives() {
    for (; !receives_owed_.empty(); receives_owed_.pop_front()) REQUIRE(to_.post_receive(receives_owed_.front()));
  }

  void sent(const ipc::Completion& completion) {
    REQUIRE(completion.status == IBV_WC_SUCCESS);
    REQUIRE(completion.wr_id == completed);
    const size_t at = completed % kLanes * kLane;
    Work& work = work_[completed++ % kLanes];
    if (work.op == Op::kFetchAdd) {
      std::memcpy(work.data.data(), &adds_, 8);
      adds_++;
    }
    Region& target = work.op == Op::kRead || work.op == Op::kFetchAdd ? local_ : remote_;
    REQUIRE_SAME(target.part(at, work.length), work.data);
    REQUIRE(target.bytes[at + work.length] == work.after);
  }

  void received(const ipc::Completion& completion) {
    REQUIRE(completion.status == IBV_WC_SUCCESS);
    REQUIRE_FALSE(lengths_.empty());
    REQUIRE(completion.byte_length == lengths_.front());
    lengths_.pop_front();
  }

  uint64_t completed = 0;

 private:
  static constexpr size_t kLanes = 24, kLane = 6000;

  struct Work {
    Op op = Op::kSend;
    size_t length = 0;
    Bytes data;
    uint8_t after = 0;
  };

  std::vector<ipc::Sge> split(const Region& region, size_t at, size_t length) {
    const size_t first = random_.below(length + 1), second = random_.below(length - first + 1);
    return {region.sge(at, first), region.sge(at + first, second),
            region.sge(at + first + second, length - first - second)};
  }

  SimQp &from_, &to_;
  Random& random_;
  Region &local_, &remote_, &counter_;
  std::array<Work, kLanes> work_;
  std::deque<std::vector<ipc::Sge>> receives_owed_;
  std::deque<size_t> lengths_;
  uint64_t posted_ = 0, adds_ = 0;
};

TEST_CASE("every byte arrives exactly once over a network that loses, repeats and reorders, across the PSN wrap") {
  Random random;
  uint64_t probes = 0, naks = 0, rnr_naks = 0, duplicates = 0;
  for (int run = 0; run < 40; run++) {
    Sim sim(1 + random.below(2));
    sim.keep_sent = false;
    sim.link_room = 1 + random.below(32);
    // A run of bad luck would rightly end in RETRY_EXC_ERR, so faults are kept apart.
    int calm = 0;
    sim.network = [&](const Sent&) -> std::vector<Time> {
      if (calm-- > 0 || !random.one_in(20)) return {20us};
      calm = 6;
      const std::array<std::vector<Time>, 3> faults{
          {{}, {20us, 20us + random.below(300) * 1us}, {random.below(100) * 1us}}};
      return random.pick(faults);
    };
    const auto [a, b] = sim.add_pair({.mtu = static_cast<ibv_mtu>(1 + random.below(5)),
                                      .psn = static_cast<uint32_t>(0xFFFFFF - random.below(300)),
                                      .timeout = 8,
                                      .rnr_timer = 6,
                                      .reads = static_cast<uint8_t>(1 + random.below(16))});
    Flow forth(sim, a, b, random), back(sim, b, a, random);
    while (std::min(forth.completed, back.completed) < 200) {
      REQUIRE(sim.now() < 10s);
      for (Flow* flow : {&forth, &back}) {
        for (uint64_t count = random.below(6); count != 0; count--) flow->post();
        if (random.one_in(2)) flow->post_receives();
      }
      sim.advance(random.below(200) * 1us);
      for (const auto& done : a.completions())
        (done.opcode & IBV_WC_RECV) != 0 ? back.received(done) : forth.sent(done);
      for (const auto& done : b.completions())
        (done.opcode & IBV_WC_RECV) != 0 ? forth.received(done) : back.sent(done);
    }
    const transport::Counters& counters = sim.runtime().counters;
    probes += counters.probes;
    naks += counters.sequence_naks_sent;
    rnr_naks += counters.rnr_naks_sent;
    duplicates += counters.duplicate_requests;
  }
  CHECK(std::min({probes, naks, rnr_naks, duplicates}) > 0);
}

// The victim's region is in the same table, with no remote rights and a key that the fuzzer is never given.
struct Bystander {
  explicit Bystander(Sim& sim) : region(sim.add_region(4096, IBV_ACCESS_LOCAL_WRITE)), pair(sim.add_pair()) {}

  void check(Sim& sim) {
    CHECK(all_equal(region.bytes, 0));
    pair.first.post(Op::kWrite, {});
    sim.settle();
    CHECK(pair.first.statuses() == Statuses{IBV_WC_SUCCESS});
  }

  Region& region;
  std::pair<SimQp&, SimQp&> pair;
};

TEST_CASE("random packets with a good ICRC harm only their own connection") {
  Random random;
  Sim sim;
  Bystander bystander(sim);
  Region& region = sim.add_region(2048);
  for (int connection = 0; connection < 1500; connection++) {
    SimQp& qp = sim.add_lone_qp();
    for (const Op op : {Op::kRead, Op::kSend, Op::kFetchAdd}) {
      qp.post(op, {region.sge(0, op == Op::kFetchAdd ? 8 : 520)});
      qp.post_receive({region.sge(0, random.below(600))});
    }
    for (int packet = 0; packet < 12; packet++) {
      constexpr std::array kSizes{0, 8, 8, 256, 256, 300, 520};
      Bytes frame = encode(qp.inbound,
                           {.opcode = static_cast<Opcode>(random.below(32)),
                            .syndrome = static_cast<Syndrome>(random.below(0x68)),
                            .destination = qp.qp->number,
                            .psn = Psn(99 + random.below(5)),
                            .rkey = region.key,
                            .address = region.iova + 8 * random.below(270),
                            .dma_length = static_cast<uint32_t>(random.pick(kSizes)),
                            .flush = static_cast<uint32_t>(random.below(64))},
                           pattern(random.pick(kSizes)));
      // Sealing trusts the bytes up to the IP version.
      const bool sealed = random.one_in(2);
      const size_t trusted = sealed ? 19 : 0;
      if (random.one_in(4)) frame[trusted + random.below(frame.size() - trusted)] = random.bits();
      if (sealed) wire::seal(frame.data(), frame.size());
      sim.inject(0, frame);
      if (random.one_in(2)) sim.step();
    }
    sim.modify(qp, IBV_QPS_ERR);
    sim.advance(200us);
    REQUIRE(qp.completions().size() == 6);
  }
  bystander.check(sim);
}

TEST_CASE("garbage in a client's rings harms only its own QPs") {
  Random random;
  Sim sim;
  Bystander bystander(sim);
  const std::array keys{sim.add_region(4096).key, sim.add_key(keys::Kind::kWindow1), sim.add_key(keys::Kind::kWindow2),
                        sim.add_key(keys::Kind::kFastRegion)};
  for (int connection = 0; connection < 500; connection++) {
    const auto [a, b] = sim.add_pair({.rnr_retries = 1});
    for (SimQp* qp : {&a, &b}) {
      // Mostly values that get past the first checks.
      for (uint32_t& word : std::span(reinterpret_cast<uint32_t*>(qp->rings().data()), 4096)) {
        const std::array<uint32_t, 7> values{0,
                                             0,
                                             static_cast<uint32_t>(random.below(300)),
                                             random.pick(keys),
                                             random.pick(keys) >> 8,
                                             0x10000,
                                             static_cast<uint32_t>(random.bits())};
        word = random.pick(values);
      }
      for (uint32_t i = 0; i < 64; i++) {
        ipc::SendWqe& wqe = SimQp::kShape.send_queue(qp->rings().data()).at(i);
        wqe.op = static_cast<Op>(random.below(14));
        // A request that says it is held would wait, as it may.
        if (ipc::Mark(wqe.flags & ipc::kMarkBits) == ipc::Mark::kHeld) wqe.flags &= ~ipc::kMarkBits;
        ipc::publish(wqe, i);
        ipc::publish(SimQp::kShape.receive_queue(qp->rings().data()).at(i), i);
      }
    }
    sim.advance(100ms);
    REQUIRE(a.state() == IBV_QPS_ERR);
  }
  bystander.check(sim);
}

}  // namespace
}  // namespace roced::test
