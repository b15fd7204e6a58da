// Whole transfers over paths with delay, loss, reordering and a bottleneck, in simulated time.
#include "tests/sim/lone_qp.h"

namespace roced::test {
namespace {

constexpr uint32_t kMtu = 256, kMessagePackets = 16, kMessageBytes = kMessagePackets * kMtu;

// Connections from one host to another. A bottleneck takes one frame of data in each `frame_time`.
struct SharedPath {
  SharedPath() {
    sim.keep_sent = false;
    sim.runtime().recovery = {};
    sim.network = [this](const Sent& sent) { return carry(sent); };
  }

  SimQp& connect(uint8_t reads = 64, uint8_t timeout = 14) {
    SimQp& from = sim.add_pair({.timeout = timeout, .reads = reads}).first;
    sim.runtime().peers.connect(*from.qp, {}, sim.runtime().recovery);
    return *senders.emplace_back(&from);
  }

  // Keeps every queue full until each has moved so many messages, and returns how long that took.
  Time transfer(Op op, uint32_t messages, uint32_t bytes = kMessageBytes) {
    const Time start = sim.now();
    const bool read = reading = op == Op::kRead;
    random.fill(source.bytes);
    std::vector<uint32_t> posted(senders.size()), done(senders.size());
    for (size_t finished = 0; finished != senders.size(); sim.advance(20us)) {
      REQUIRE(sim.now() - start < 20s);
      for (size_t i = 0; i < senders.size(); i++) {
        for (const int status : senders[i]->statuses()) {
          if (status != IBV_WC_SUCCESS) FAIL("status " << status);
          if (++done[i] == messages && finished++ == 0) first_finish = sim.now() - start;
        }
        for (; posted[i] != messages; posted[i]++) {
          const uint64_t at = uint64_t{posted[i]} * bytes % source.bytes.size();
          if (!senders[i]->post(op, {(read ? target : source).sge(at, bytes)}, (read ? source : target).sge(at, 0)))
            break;
        }
      }
    }
    const size_t moved = std::min<size_t>(size_t{messages} * bytes, source.bytes.size());
    CHECK_SAME(target.part(0, moved), source.part(0, moved));
    return sim.now() - start;
  }

  std::vector<Time> carry(const Sent& sent) {
    const bool data = sent.payload.size() == kMtu && sent.syndrome != Syndrome::kSequenceError;
    data_frames += data ? 1 : 0;
    if (sent.opcode == Opcode::kReadRequest) longest_read = std::max(longest_read, sent.dma_length);
    selective_acks += sent.opcode == Opcode::kReadResponseOnly && sent.syndrome == Syndrome::kSequenceError ? 1 : 0;
    if ((loses && loses(sent)) || (loss_odds != 0 && random.one_in(loss_odds))) return {};
    // Small frames take no time there, but keep their place.
    Time wait = info(sent.opcode).is_response() == reading ? std::max(busy_until - sim.now(), Time{}) : Time{};
    if (data) {
      wait = std::max(busy_until - sim.now(), Time{}) + frame_time;
      if (wait > queue_frames * frame_time) return {};
      busy_until = sim.now() + wait;
    }
    return {wait + one_way + (reorder_odds != 0 && random.one_in(reorder_odds) ? 50us : 0us)};
  }

  const transport::Counters& counters() { return sim.runtime().counters; }

  Random random;
  Sim sim;
  Region &source = sim.add_region(1 << 20), &target = sim.add_region(1 << 20);
  std::vector<SimQp*> senders;
  Time one_way = 500us, frame_time = 4us, busy_until{}, first_finish{};
  uint32_t queue_frames = 4096, loss_odds = 0, reorder_odds = 0, longest_read = 0;
  bool reading = false;
  uint64_t data_frames = 0, selective_acks = 0;
  std::function<bool(const Sent&)> loses;
};

TEST_CASE_METHOD(SharedPath, "paths: on a long path only what is lost is sent again") {
  const Op op = GENERATE(Op::kWrite, Op::kRead);
  const auto [loss, reordering, most_frames, most_time] = GENERATE(table<uint32_t, uint32_t, double, double>(
      {{0, 0, 1.0, 1.1}, {100, 0, 1.1, 2.0}, {1000, 0, 1.05, 1.4}, {0, 100, 1.02, 1.2}}));
  CAPTURE(op, loss, reordering);
  connect();
  loss_odds = 50;
  transfer(op, 100);  // in which the two ends find out about each other
  loss_odds = loss;
  reorder_odds = reordering;
  transfer(op, 1000);
  data_frames = 0;
  const uint32_t recoveries = senders[0]->qp->counters.recoveries;
  constexpr uint32_t kMessages = 2000, kNeeded = kMessages * kMessagePackets;
  const Time took = transfer(op, kMessages);
  CHECK(data_frames <= kNeeded * most_frames);
  CHECK(took.count() <= (kNeeded * frame_time).count() * most_time);
  CHECK(counters().timeouts == 0);
  if (loss != 0) CHECK(senders[0]->qp->counters.recoveries - recoveries >= kNeeded / loss / 2);
}

TEST_CASE_METHOD(SharedPath, "paths: a peer that does not answer the offer gets plain go-back-N") {
  const bool probes = GENERATE(true, false);
  sim.runtime().recovery = {.probes = probes, .selective_repeat = !probes};
  connect();
  loss_odds = 200;
  transfer(GENERATE(Op::kWrite, Op::kRead), 200);
  CHECK((selective_acks == 0 && counters().repairs == 0 && counters().recoveries != 0));
  CHECK((probes || counters().probes == 0));
}

TEST_CASE_METHOD(SharedPath, "paths: many QPs share a slow link fairly, without overrunning its queue") {
  one_way = 20us;
  frame_time = 330us;
  queue_frames = 62;
  const Op op = GENERATE(Op::kWrite, Op::kRead);
  const auto [qps, messages, packets] = GENERATE(table<uint32_t, uint32_t, uint32_t>({{32, 16, 16}, {1, 4, 1024}}));
  CAPTURE(op, qps);
  for (uint32_t i = 0; i < qps; i++) connect(16);
  const Time took = transfer(op, messages, packets * kMtu);
  const uint32_t needed = qps * messages * packets;
  CHECK(data_frames <= needed * 1.05);
  CHECK(took.count() <= (needed * frame_time).count() * 1.1);
  CHECK(first_finish.count() >= took.count() * 0.75);
  CHECK(longest_read <= 32 * kMtu);
  CHECK(counters().timeouts == 0);
}

TEST_CASE_METHOD(SharedPath, "paths: a large READ is split within the responder's slots, under loss too") {
  connect(GENERATE(1, 2, 16));
  loss_odds = GENERATE(0, 60);
  transfer(Op::kRead, 2, 1 << 20);
  CHECK(longest_read < 1 << 20);
}

TEST_CASE_METHOD(SharedPath, "paths: QPs whose far ends have gone neither hold the window nor fail late") {
  std::vector<SimQp*> dead(200);
  for (size_t i = 0; i < dead.size(); i++) dead[i] = &connect(16, i == 0 ? 0 : 14);
  senders.clear();
  const SimQp& live = connect();
  loses = [&](const Sent& sent) { return sent.destination != live.qp->peer() && sent.destination != live.qp->number; };
  for (SimQp* qp : dead) qp->post(Op::kWrite, {source.sge(0, 1 << 16)}, target.sge(0, 0));
  CHECK(transfer(Op::kWrite, 10) < 300ms);
  sim.advance(800ms);
  for (SimQp* qp : std::span(dead).subspan(1)) REQUIRE(qp->statuses() == Statuses{IBV_WC_RETRY_EXC_ERR});
}

TEST_CASE_METHOD(SharedPath, "paths: a lost response comes again as it was first read") {
  SimQp& qp = connect();
  loss_odds = 20;
  transfer(Op::kRead, 50);
  REQUIRE(qp.qp->requester.peer_is_selective);
  loss_odds = 0;
  transfer(Op::kRead, 50);
  std::ranges::fill(source.bytes, 1);
  const uint64_t recoveries = sim.runtime().counters.recoveries;
  // The data changes, and then its version, just as the first response is lost.
  loses = [&, lost = false](const Sent& sent) mutable {
    if (sent.opcode == Opcode::kReadResponseOnly && sent.payload.size() == 4) std::ranges::fill(source.bytes, 2);
    return sent.opcode == Opcode::kReadResponseFirst && !std::exchange(lost, true);
  };
  qp.post(Op::kRead, {target.sge(0, kMessageBytes)}, source.sge(0, 0));
  qp.post(Op::kRead, {target.sge(kMessageBytes, 4)}, source.sge(kMessageBytes, 0));
  sim.advance(20ms);
  CHECK(qp.statuses() == Statuses{IBV_WC_SUCCESS, IBV_WC_SUCCESS});
  CHECK((target.bytes[0] == 1 && target.bytes[kMessageBytes] == 1));
  CHECK(sim.runtime().counters.recoveries == recoveries);
}

TEST_CASE_METHOD(LoneQp, "paths: no response that was kept outlives its connection") {
  const uint32_t peer = value(qp.qp->peer());
  Region& old = sim.add_region(8);
  std::ranges::fill(old.bytes, 1);
  std::ranges::fill(region.part(0, 8), 2);
  for (int i = 0; i < 2; i++) {
    arrive(Opcode::kReadRequest, 100, old.sge(0, 8));
    CHECK(output() == "10@100");
  }
  if (GENERATE(false, true)) {
    sim.deregister(old.key);
    arrive(Opcode::kReadRequest, 100, old.sge(0, 8));
    output();
    REQUIRE(qp.state() == IBV_QPS_ERR);
  }
  REQUIRE(sim.modify(qp, IBV_QPS_RESET) == 0);
  sim.connect(qp, peer, {});
  arrive(Opcode::kReadRequest, 100, region.sge(0, 8));
  REQUIRE(output() == "10@100");
  CHECK(all_equal(last.back().payload, 2));
}

struct SelectiveResponder : LoneQp {
  SelectiveResponder() {
    sim.runtime().recovery.selective_repeat = true;
    arrive(Opcode::kWriteOnly, 99, {wire::kSelectiveRepeatMark, 0, wire::kSelectiveRepeatMark});
    REQUIRE(output() == "10@99");
  }
};

TEST_CASE_METHOD(SelectiveResponder,
                 "paths: a held packet is placed in its turn, and only if its key still allows it") {
  arrive(Opcode::kWriteOnly, 101, region.sge(0, 8), small);
  arrive(Opcode::kWriteOnly, 104, region.sge(8, 8), small);
  REQUIRE(output() == "10@99");
  CHECK(last[0].payload == Bytes{'R', 'S', 'A', '2', 0, 0, 0, 2, 0, 0, 0, 1, 0, 2, 0, 4});
  CHECK(all_equal(region.bytes, 0));
  if (GENERATE(false, true)) {
    sim.deregister(region.key);
    arrive(Opcode::kWriteOnly, 100);
    check_ended("NAK62@101", {IBV_EVENT_QP_ACCESS_ERR});
    CHECK(all_equal(region.bytes, 0));
  } else {
    arrive(Opcode::kWriteOnly, 100);
    CHECK(output() == "10@101");
    CHECK_SAME(region.part(0, 8), small);
    CHECK(all_equal(region.part(8, 8), 0));
  }
}

TEST_CASE("paths: one client can have only its share of the held packets") {
  using transport::HeldPackets;
  HeldPackets held;
  const int greedy = 0, other = 0;
  const auto fill = [&](const int& client) {
    const HeldPackets::Id id = held.open(&client, Psn(0));
    for (uint32_t psn = 1; psn < 2 * transport::kLargestWindow; psn++) {
      const Bytes frame = encode({}, {.psn = Psn(psn)});
      held.hold(id, wire::Packet(wire::covered_in(frame.data(), frame.size())));
    }
    return held.held(id);
  };
  CHECK(fill(greedy) + fill(greedy) + fill(greedy) == HeldPackets::kMostPackets / HeldPackets::kShareOfClient);
  CHECK(fill(other) == transport::kLargestWindow - 1);
}

TEST_CASE_METHOD(LoneQp, "paths: a peer may ask again for any part of a READ") {
  using enum Opcode;
  std::ranges::copy(pattern(2048), region.bytes.begin());
  arrive(kReadRequest, 100, region.sge(0, 2048));
  output();
  arrive(kReadRequest, 101, region.sge(256, 256));
  arrive(kReadRequest, 103, region.sge(768, 600));
  arrive(kReadRequest, 106, region.sge(1536, 512));
  REQUIRE(output() == "10@101 0d@103 0e@104 0f@105 0d@106 0f@107");
  CHECK_SAME(last[0].payload, region.part(256, 256));
  CHECK_SAME(last[3].payload, region.part(1280, 88));
}

}  // namespace
}  // namespace roced::test
