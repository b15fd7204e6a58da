// A model of a NIC ten times as fast as the worker, which only goes back and never probes, behind a small receive ring.
#include "tests/sim/lone_qp.h"
#include "tests/support/burst.h"

namespace roced::test {
namespace {

constexpr uint32_t kNicMtu = 4096, kPacketsOfMessage = 16, kRingFrames = 512, kMostInFlight = 2048, kFirstPsn = 100;
constexpr Time kOurFrameTime = 3300ns, kNicTimeout(4096 << 14);
constexpr transport::CongestionSettings kNicDcqcn{};

class HardwarePeer : public LoneQp {
 public:
  HardwarePeer() : LoneQp({.mtu = IBV_MTU_4096, .timeout = 14, .reads = 16, .congestion = &kNicDcqcn}) {
    sim.runtime().recovery = {};
    sim.runtime().peers.connect(*qp.qp, {}, sim.runtime().recovery);
    sim.keep_sent = false;
    sim.watch = [this](const Sent& sent) { hear(sent); };
  }

  // Returns the share of that time in which the worker took packets that were of use.
  double run(Op op, Time duration) {
    const uint64_t before = useful(op);
    for (const Time end = sim.now() + duration; sim.now() < end;) {
      for (const int status : qp.statuses()) REQUIRE(status == IBV_WC_SUCCESS);
      const ipc::Sge message = region.sge(0, kPacketsOfMessage * kNicMtu);
      while (op == Op::kRead ? qp.post(op, {message}, kRemote) : op == Op::kSend && qp.post_receive({message}))
        continue;
      Burst burst;
      uint32_t frames = 0;
      for (; !burst.full() && !ring_.empty(); frames++, ring_.pop_front()) burst.add(0, ring_.front());
      const Time busy = std::max(frames, 1U) * kOurFrameTime;
      send_until(op, sim.now() + busy);
      burst.deliver(sim.scheduler());
      sim.advance(busy);
    }
    return 1.0 * (useful(op) - before) * kOurFrameTime / duration;
  }

  uint64_t timeouts = 0;
  uint32_t naks_to_lose = 0;

 private:
  struct Response {
    uint64_t first, next, end;
  };

  uint64_t useful(Op op) const { return op == Op::kRead ? qp.qp->requester.unacknowledged : acknowledged_; }
  static uint64_t unwrap(Psn psn) { return psn.value(); }  // no run is long enough to wrap

  void hear(const Sent& sent) {
    const uint64_t psn = unwrap(sent.psn);
    if (sent.opcode == Opcode::kCnp) {
      pacer_.on_cnp(kNicDcqcn, sim.now());
    } else if (sent.opcode == Opcode::kAcknowledge) {
      const bool nak = !is_ack(sent.syndrome);
      if (nak && naks_to_lose != 0) return void(naks_to_lose--);
      if (const uint64_t end = nak ? psn : psn + 1; end > acknowledged_) {
        acknowledged_ = end;
        last_progress_ = sim.now();
        retries_ = 0;
      }
      next_ = nak ? psn : std::max(next_, acknowledged_);
      REQUIRE((!nak || ++retries_ <= 7));
    } else if (sent.opcode == Opcode::kReadRequest) {
      if (psn < expected_) std::erase_if(responses_, [&](const Response& one) { return one.end > psn; });
      responses_.push_back({psn, psn, psn + sent.dma_length / kNicMtu});
      expected_ = std::max(expected_, responses_.back().end);
      REQUIRE(responses_.size() <= 16);
    } else {
      owes_ack_ = true;  // for a probe
    }
  }

  void send_until(Op op, Time end) {
    if (op != Op::kRead && sim.now() - last_progress_ > kNicTimeout) {
      timeouts++;
      next_ = acknowledged_;
      last_progress_ = sim.now();
    }
    for (Time now = std::max(sim.now(), line_free_); now < end; line_free_ = now += kOurFrameTime / 10) {
      if (pacer_.is_limiting() && pacer_.allowance(kNicDcqcn, now, kNicMtu) == 0) continue;
      if ((op == Op::kRead ? respond() : request(op)) && pacer_.is_limiting()) pacer_.on_sent(kNicDcqcn, kNicMtu);
    }
  }

  bool request(Op op) {
    using enum Opcode;
    if (next_ - acknowledged_ >= kMostInFlight) return false;
    const uint64_t index = (next_ - kFirstPsn) % kPacketsOfMessage;
    const bool last = index + 1 == kPacketsOfMessage;
    const wire::OpcodeFamily opcodes = op == Op::kSend
                                           ? wire::OpcodeFamily{kSendFirst, kSendMiddle, kSendLast, kSendOnly}
                                           : wire::OpcodeFamily{kWriteFirst, kWriteMiddle, kWriteLast, kWriteOnly};
    emit({.opcode = opcodes.pick(index == 0, last),
          .ack_request = last,
          .psn = Psn(next_++),
          .rkey = region.key,
          .address = region.iova,
          .dma_length = kPacketsOfMessage * kNicMtu},
         kNicMtu);
    return true;
  }

  bool respond() {
    using enum Opcode;
    if (responses_.empty()) {
      if (std::exchange(owes_ack_, false)) emit({.opcode = kAcknowledge, .psn = Psn(expected_ - 1)}, 0);
      return false;
    }
    Response& response = responses_.front();
    const wire::OpcodeFamily opcodes{kReadResponseFirst, kReadResponseMiddle, kReadResponseLast, kReadResponseOnly};
    emit({.opcode = opcodes.pick(response.next == response.first, response.next + 1 == response.end),
          .psn = Psn(response.next)},
         kNicMtu);
    if (++response.next == response.end) responses_.pop_front();
    return true;
  }

  void emit(wire::Headers headers, uint32_t payload) {
    if (ring_.size() == kRingFrames) return;
    headers.destination = qp.qp->number;
    Bytes frame(wire::kMaxFrame);
    frame.resize(wire::write_headers(frame.data(), wire::OuterHeaders(qp.inbound), headers, payload).frame_bytes);
    wire::seal(frame.data(), frame.size());
    ring_.push_back(std::move(frame));
  }

  std::deque<Bytes> ring_;
  transport::Pacer pacer_;
  Time line_free_{}, last_progress_ = sim.now();
  uint64_t next_ = kFirstPsn, acknowledged_ = kFirstPsn, expected_ = kFirstPsn;
  uint32_t retries_ = 0;
  std::deque<Response> responses_;
  bool owes_ack_ = false;
};

TEST_CASE_METHOD(HardwarePeer, "hardware: a peer ten times as fast makes steady progress, with no timeout") {
  const Op op = GENERATE(Op::kWrite, Op::kSend, Op::kRead);
  naks_to_lose = GENERATE(0, 1);
  CAPTURE(op, naks_to_lose);
  const double start = run(op, 100ms);  // in which DCQCN finds the rate
  const double first = run(op, 100ms), second = run(op, 100ms);
  std::printf("a NIC's operation %d: %.2f, %.2f and then %.2f of the worker's speed\n", static_cast<int>(op), start,
              first, second);
  CHECK((first + second) / 2 >= 0.7);
  CHECK(std::min(first, second) >= 0.6);  // DCQCN's rate swings about its mean
  CHECK(timeouts + sim.runtime().counters.timeouts == 0);
}

}  // namespace
}  // namespace roced::test
