#pragma once

#include <fmt/format.h>

#include "tests/sim/sim.h"

namespace roced::test {

constexpr ipc::Sge kRemote{0x5000, 0, 0x1234};
constexpr Time kTimeout(4096 << 10);

// One QP, whose peer is the test. Both directions start at PSN 100, and the MTU is 256.
struct LoneQp {
  explicit LoneQp(const Settings& settings = {}, uint32_t workers = 1) : sim(workers), qp(sim.add_lone_qp(settings)) {}

  // A request about `range`, which arrives without the QP getting a turn.
  void arrive(Opcode opcode, uint32_t psn, const ipc::Sge& range = {}, const Bytes& payload = {}) {
    sim.inject(qp,
               {.opcode = opcode,
                .ack_request = info(opcode).has(wire::kLast),
                .psn = Psn(psn),
                .rkey = range.key,
                .address = range.address,
                .dma_length = range.length,
                .operand = 1,
                .qkey = kSimQkey},
               payload);
  }
  // The same, with the RC opcode turned into the QP's service's. On UD it must be a SEND Only.
  void arrive_as_own(Opcode opcode, uint32_t psn, const ipc::Sge& range = {}, const Bytes& payload = {}) {
    arrive(for_service(qp.qp->service, opcode), psn, range, payload);
  }
  // Posts to the peer, whatever the service.
  void send(const std::vector<ipc::Sge>& local = {}, Op op = Op::kSend) {
    qp.post_datagram(op, local, {sim.add_address(qp, qp.inbound.source), 0x800, kSimQkey});
  }
  void respond(Syndrome syndrome, uint32_t psn) {
    sim.inject(qp, {.opcode = Opcode::kAcknowledge, .syndrome = syndrome, .psn = Psn(psn)});
  }

  // Lets the QP run, and takes what it sent, as in "ACK@100", "NAK62@101", "RNR@100" or "0d@100" for other opcodes.
  std::string output() {
    sim.settle();
    std::string text;
    for (last = std::exchange(qp.sent, {}); const Sent& sent : last) {
      const auto syndrome = static_cast<unsigned>(sent.syndrome);
      const std::string what = sent.opcode != Opcode::kAcknowledge
                                   ? fmt::format("{:02x}", static_cast<unsigned>(sent.opcode))
                               : is_ack(sent.syndrome) ? "ACK"
                               : is_rnr(sent.syndrome) ? "RNR"
                                                       : fmt::format("NAK{:02x}", syndrome);
      text += fmt::format("{}{}@{}", text.empty() ? "" : " ", what, sent.psn.value());
    }
    return text;
  }

  // The responder has ended the connection with this NAK, and this event or receive status.
  void check_ended(const std::string& nak, const std::vector<int>& events, const Statuses& receives = {}) {
    CHECK(output() == nak);
    CHECK(qp.events == events);
    CHECK(qp.statuses() == receives);
    CHECK(qp.state() == IBV_QPS_ERR);
  }

  Sim sim;
  SimQp& qp;
  Region& region = sim.add_region(1 << 17);
  std::deque<Sent> last;  // the frames of the last output
  const Bytes full = pattern(256), small = pattern(8, 2);
};

}  // namespace roced::test
