// Recovery by early probes, and the bound on data in flight.
#include "tests/sim/lone_qp.h"

namespace roced::test {
namespace {

constexpr Time kOneWay = 10us, kLongTimeout(4096 << 14);

// Connections that have measured their round trip, over a network that loses what `loses` says.
struct LossyNetwork {
  LossyNetwork() {
    sim.keep_sent = false;
    sim.network = [this](const Sent& sent) {
      return loses && loses(sent) ? std::vector<Time>{} : std::vector{kOneWay};
    };
  }

  // The next message begins at PSN 101.
  void connect(uint8_t retries = 7) {
    loses = {};
    const auto pair = sim.add_pair({.timeout = 14, .retries = retries});
    from = &pair.first;
    pair.second.post_receive({target.sge(0, 1024)});
    from->post(Op::kWrite, {});
    REQUIRE(finish().first == IBV_WC_SUCCESS);
    std::ranges::fill(target.bytes, 0);
    source.bytes.assign(data.begin(), data.end());
  }
  // Four packets, unless it is an atomic.
  void post(Op op) {
    const bool fetches = op == Op::kRead || op == Op::kFetchAdd;
    from->post(op, {(fetches ? target : source).sge(0, op == Op::kFetchAdd ? 8 : 1024)},
               (fetches ? source : target).sge(0, 0));
  }
  // The status of the next completion, and how long it took to come.
  std::pair<int, Time> finish() {
    for (const Time start = sim.now(); sim.now() - start < 1s; sim.advance(kOneWay + (sim.now() - start) / 256)) {
      if (const Statuses statuses = from->statuses(); !statuses.empty()) return {statuses[0], sim.now() - start};
    }
    return {-1, 1s};
  }

  Sim sim;
  const Bytes data = pattern(1024);
  Region &source = sim.add_region(1024), &target = sim.add_region(1024);
  SimQp* from = nullptr;
  std::function<bool(const Sent&)> loses;
};

TEST_CASE_METHOD(LossyNetwork, "loss: a lost tail, ACK, NAK or retransmission costs a few round trips") {
  const auto [what, psn, copies, answers] = GENERATE(table<const char*, uint32_t, int, int>(
      {{"tail", 104, 1, 0}, {"ACK", 0, 0, 1}, {"NAK", 102, 1, 1}, {"retransmission", 102, 2, 0}}));
  CAPTURE(what);
  connect();
  int copies_left = copies, answers_left = answers;
  loses = [&, lost = Psn(psn)](const Sent& sent) {
    return sent.opcode == Opcode::kAcknowledge ? answers_left-- > 0 : sent.psn == lost && copies_left-- > 0;
  };
  post(Op::kWrite);
  const auto [status, took] = finish();
  CHECK(status == IBV_WC_SUCCESS);
  CHECK(took <= 10 * 2 * kOneWay);
  CHECK((copies_left <= 0 && answers_left < 0 && sim.runtime().counters.probes > 0));
  CHECK_SAME(target.bytes, data);
}

TEST_CASE_METHOD(LossyNetwork, "loss: whichever three of its first frames are lost, no operation waits for a timeout") {
  const Op op = GENERATE(Op::kWrite, Op::kSend, Op::kRead, Op::kFetchAdd);
  for (uint32_t lost = 1; lost < 1U << 11; lost++) {
    if (std::popcount(lost) > 3) continue;
    CAPTURE(op, lost);
    connect();
    loses = [rest = lost](const Sent& /*sent*/) mutable { return (std::exchange(rest, rest / 2) & 1) != 0; };
    post(op);
    const auto [status, took] = finish();
    REQUIRE(status == IBV_WC_SUCCESS);
    REQUIRE(took < kLongTimeout / 50);
    REQUIRE_SAME(target.part(0, op == Op::kFetchAdd ? 8 : 1024), std::span(data).first(op == Op::kFetchAdd ? 8 : 1024));
    REQUIRE(source.bytes[0] == static_cast<uint8_t>(data[0] + (op == Op::kFetchAdd ? 1 : 0)));
  }
}

TEST_CASE_METHOD(LossyNetwork, "loss: a first message does not wait for a timeout, though no round trip is known") {
  from = &sim.add_pair({.timeout = 14, .retries = 0}).first;
  loses = [frames = 0](const Sent& /*sent*/) mutable { return frames++ < 5; };  // all of it, and the first probe
  post(Op::kWrite);
  const auto [status, took] = finish();
  CHECK(status == IBV_WC_SUCCESS);
  CHECK(took < kLongTimeout / 4);
}

TEST_CASE_METHOD(LossyNetwork, "loss: probes use up no retry") {
  connect(0);
  int copies_left = 5;
  loses = [&](const Sent& sent) { return sent.opcode == Opcode::kWriteLast && copies_left-- > 0; };
  post(Op::kWrite);
  CHECK(finish().first == IBV_WC_SUCCESS);
  CHECK(copies_left < 0);
}

TEST_CASE_METHOD(LossyNetwork,
                 "loss: probes bring RETRY_EXC_ERR neither sooner nor later, answered or not, and are few") {
  const uint8_t retries = GENERATE(0, 2, 7);
  const bool answered = GENERATE(false, true);
  connect(retries);
  loses = [&](const Sent& sent) { return !answered || !sent.payload.empty(); };
  post(Op::kWrite);
  const auto [status, took] = finish();
  CHECK(status == IBV_WC_RETRY_EXC_ERR);
  CHECK(took >= (retries + 1) * kLongTimeout);
  CHECK(took < (retries + 1) * kLongTimeout * 101 / 100);
  CHECK(sim.runtime().counters.probes > 0);
  CHECK(sim.runtime().counters.probes < 16U * (retries + 2));
}

TEST_CASE_METHOD(LossyNetwork, "loss: a needless probe makes nothing go twice") {
  connect();
  post(Op::kWrite);
  REQUIRE(finish().first == IBV_WC_SUCCESS);
  int packets = 0;
  sim.network = [&](const Sent& sent) {
    packets += sent.payload.empty() ? 0 : 1;
    return std::vector<Time>{500us};
  };
  post(GENERATE(Op::kWrite, Op::kRead));
  CHECK(finish().first == IBV_WC_SUCCESS);
  sim.advance(10ms);
  CHECK(sim.runtime().counters.probes > 0);
  CHECK(packets == 4);
}

TEST_CASE("loss: a probe is an empty WRITE only once an ACK has come, and then an old answer shows a loss") {
  LoneQp lone;
  std::vector<std::pair<Opcode, uint32_t>> frames;
  lone.sim.runtime().recovery.probes = true;
  lone.sim.watch = [&](const Sent& sent) { frames.emplace_back(sent.opcode, sent.psn.value()); };
  const auto next_frame = [&] {
    for (frames.clear(); frames.empty();) lone.sim.advance(5us);
    return frames.front();
  };
  const auto read = [&](uint32_t psn) {
    lone.qp.post(Op::kRead, {lone.region.sge(0, 8)}, kRemote);
    lone.sim.settle();
    lone.sim.inject(lone.qp, {.opcode = Opcode::kReadResponseOnly, .psn = Psn(psn)}, lone.small);
  };
  const auto send = [&] { lone.qp.post(Op::kSend, {}), lone.sim.settle(); };
  read(100);
  send();
  CHECK(next_frame() == std::pair{Opcode::kSendOnly, 101U});
  lone.respond(Syndrome::kAck, 101);

  read(102);
  send();
  CHECK(next_frame() == std::pair{Opcode::kWriteOnly, 102U});
  lone.respond(Syndrome::kAck, 101);  // as Soft-RoCE answers
  CHECK(next_frame() == std::pair{Opcode::kSendOnly, 103U});
  CHECK(lone.sim.runtime().counters.timeouts == 0);
}

TEST_CASE("loss: the bound on packets in flight falls with each loss, never to nothing, and comes back") {
  LoneQp lone({.timeout = 0});
  for (int i = 0; i < 32; i++) lone.qp.post(Op::kWrite, {lone.region.sge(0, 1 << 17)});
  lone.output();
  CHECK(lone.last.size() == transport::kSendWindow);
  for (int losses = 0; losses < 12; losses++) {
    const size_t before = lone.last.size();
    lone.respond(Syndrome::kSequenceError, lone.last.front().psn.value() + 1);
    lone.output();
    REQUIRE(lone.last.size() >= 2);
    REQUIRE(lone.last.size() <= std::max<size_t>(before / 2 + 1, 2));
    REQUIRE(lone.last.back().ack_request);
  }
  for (int round_trips = 0; round_trips < 30; round_trips++) {
    lone.respond(Syndrome::kAck, lone.last.back().psn.value());
    lone.output();
    REQUIRE_FALSE(lone.last.empty());
  }
  CHECK(lone.last.size() == transport::kSendWindow);
}

}  // namespace
}  // namespace roced::test
