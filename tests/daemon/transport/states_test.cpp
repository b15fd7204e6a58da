// What a QP of each service does in each state, and how it gets from one to another.
#include "tests/sim/lone_qp.h"

namespace roced::test {
namespace {

// A lone QP that has been taken to a state. SQE is reached by a send with a bad key.
struct QpInState : LoneQp {
  QpInState(Service service, ibv_qp_state state) : LoneQp({.service = service}) { go_to(state); }

  void go_to(ibv_qp_state state) {
    REQUIRE(sim.modify(qp, IBV_QPS_RESET) == 0);
    sim.connect(qp, 0x800, {}, state);
    if (state == IBV_QPS_SQD || state == IBV_QPS_ERR) REQUIRE(sim.modify(qp, state) == 0);
    if (state == IBV_QPS_SQE) send({{0, 8, 0}});
    output();
    qp.completions();
    REQUIRE(qp.state() == state);
  }

  // Tries a transition with values that are all legal, and comes back.
  bool accepts(ibv_qp_state to, uint32_t mask) {
    const ibv_qp_state from = qp.state();
    ibv_qp_attr attributes{};
    attributes.cur_qp_state = from;
    attributes.port_num = 1;
    attributes.path_mtu = IBV_MTU_256;
    const int error = sim.modify(qp, to, mask, attributes);
    REQUIRE((error == 0 || error == EINVAL));
    REQUIRE(qp.state() == (error == 0 ? to : from));
    if (error == 0) go_to(from);
    return error == 0;
  }
};

struct LegalMasks {
  uint32_t required, optional;
};

std::optional<LegalMasks> legal_masks(Service service, ibv_qp_state from, ibv_qp_state to) {
  const bool rc = service == Service::kRc, ud = service == Service::kUd;
  const uint32_t rights = ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  const uint32_t running = IBV_QP_CUR_STATE | rights | (rc ? IBV_QP_MIN_RNR_TIMER : 0);
  const auto is = [&](ibv_qp_state one, ibv_qp_state other) { return from == one && to == other; };
  if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) return LegalMasks{0, 0};
  if (is(IBV_QPS_RESET, IBV_QPS_INIT)) return LegalMasks{required_mask(service, to), 0};
  if (is(IBV_QPS_INIT, IBV_QPS_INIT)) return LegalMasks{0, required_mask(service, to)};
  if (is(IBV_QPS_INIT, IBV_QPS_RTR)) return LegalMasks{required_mask(service, to), rights | IBV_QP_PKEY_INDEX};
  if (is(IBV_QPS_RTR, IBV_QPS_RTS)) return LegalMasks{required_mask(service, to), running};
  if (to == IBV_QPS_RTS && from >= IBV_QPS_RTS && from <= IBV_QPS_SQE) return LegalMasks{0, running};
  if (is(IBV_QPS_RTS, IBV_QPS_SQD)) return LegalMasks{0, IBV_QP_EN_SQD_ASYNC_NOTIFY};
  if (!is(IBV_QPS_SQD, IBV_QPS_SQD)) return std::nullopt;
  const uint32_t reliability = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC |
                               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  return LegalMasks{0, IBV_QP_PKEY_INDEX | IBV_QP_PORT | rights | (ud ? 0 : IBV_QP_AV) | (rc ? reliability : 0)};
}

constexpr std::array kStates{IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS,
                             IBV_QPS_SQD,   IBV_QPS_SQE,  IBV_QPS_ERR};

TEST_CASE("states: every transition needs its required attributes, and takes only its optional ones") {
  const Service service = GENERATE(Service::kRc, Service::kUc, Service::kUd);
  constexpr uint32_t kUnsupported = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE | IBV_QP_CAP;
  QpInState lone(service, IBV_QPS_RESET);
  for (const ibv_qp_state from : kStates) {
    if (from == IBV_QPS_SQE && service == Service::kRc) continue;
    lone.go_to(from);
    for (const ibv_qp_state to : kStates) {
      CAPTURE(service, from, to);
      const std::optional<LegalMasks> masks = legal_masks(service, from, to);
      if (!masks) {
        CHECK_FALSE((lone.accepts(to, 0) || lone.accepts(to, required_mask(service, to))));
        continue;
      }
      CHECK((lone.accepts(to, masks->required) && lone.accepts(to, masks->required | masks->optional)));
      uint32_t changeable = 0;
      for (uint32_t bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit *= 2) {
        if ((bit & kUnsupported) == 0 && lone.accepts(to, masks->required ^ bit)) changeable |= bit;
      }
      CHECK(changeable == masks->optional);
    }
  }
}

TEST_CASE("states: what becomes of a send, a receive and a packet in each") {
  enum Fate { kWaits, kRuns, kFlushed };
  const Service service = GENERATE(Service::kRc, Service::kUc, Service::kUd);
  const auto [state, send, receive] = GENERATE(table<ibv_qp_state, Fate, Fate>({{IBV_QPS_RESET, kWaits, kWaits},
                                                                                {IBV_QPS_INIT, kWaits, kWaits},
                                                                                {IBV_QPS_RTR, kWaits, kRuns},
                                                                                {IBV_QPS_RTS, kRuns, kRuns},
                                                                                {IBV_QPS_SQD, kWaits, kRuns},
                                                                                {IBV_QPS_SQE, kFlushed, kRuns},
                                                                                {IBV_QPS_ERR, kFlushed, kFlushed}}));
  if (state == IBV_QPS_SQE && service == Service::kRc) return;
  CAPTURE(service, state);
  QpInState lone(service, state);
  lone.sim.advance(1ms);  // so that it is parked

  lone.send();
  CHECK(lone.output().empty() == (send != kRuns));
  if (service == Service::kRc && send == kRuns) lone.respond(Syndrome::kAck, 100);
  CHECK(lone.qp.statuses() ==
        (send == kWaits ? Statuses{} : Statuses{send == kRuns ? IBV_WC_SUCCESS : IBV_WC_WR_FLUSH_ERR}));

  lone.sim.advance(1ms);
  lone.qp.post_receive({lone.region.sge(0, 64)});
  lone.output();
  CHECK(lone.qp.statuses() == (receive == kFlushed ? Statuses{IBV_WC_WR_FLUSH_ERR} : Statuses{}));
  lone.arrive_as_own(Opcode::kSendOnly, 100, {}, lone.small);
  CHECK(lone.output() == (receive == kRuns && service == Service::kRc ? "ACK@100" : ""));
  CHECK(lone.qp.statuses() == (receive == kRuns ? Statuses{IBV_WC_SUCCESS} : Statuses{}));
  CHECK(lone.sim.drops(wire::Drop::kQpNotReady) == (receive == kRuns ? 0 : 1));
  const bool establishes = state == IBV_QPS_RTR && service != Service::kUd;
  CHECK(lone.qp.events == (establishes ? std::vector<int>{IBV_EVENT_COMM_EST} : std::vector<int>{}));
}

TEST_CASE("states: a receive that is posted in INIT is used in RTR") {
  QpInState lone(GENERATE(Service::kRc, Service::kUc, Service::kUd), IBV_QPS_INIT);
  lone.qp.post_receive({lone.region.sge(0, 64)});
  lone.sim.connect(lone.qp, 0x800, {}, IBV_QPS_RTR);
  lone.arrive_as_own(Opcode::kSendOnly, 100, {}, lone.small);
  CHECK(lone.qp.statuses() == Statuses{IBV_WC_SUCCESS});
}

TEST_CASE("states: ERR flushes each queue in order, and RESET discards both without a completion") {
  QpInState lone(GENERATE(Service::kRc, Service::kUc, Service::kUd), IBV_QPS_SQD);
  const bool resetting = GENERATE(false, true);
  for (int i = 0; i < 50; i++) {
    lone.qp.post(Op::kSend, {}, {}, 0);
    lone.qp.post_receive({lone.region.sge(0, 64)});
  }
  REQUIRE(lone.sim.modify(lone.qp, resetting ? IBV_QPS_RESET : IBV_QPS_ERR) == 0);
  CHECK(lone.output().empty());
  std::array<uint64_t, 2> flushed{};
  for (const ipc::Completion& completion : lone.qp.completions()) {
    REQUIRE(completion.status == IBV_WC_WR_FLUSH_ERR);
    REQUIRE(completion.wr_id == flushed[completion.opcode == IBV_WC_RECV ? 1 : 0]++);
  }
  CHECK((flushed[0] == (resetting ? 0 : 50) && flushed[1] == flushed[0]));

  lone.go_to(IBV_QPS_RTS);
  CHECK(lone.last.empty());
  lone.qp.post_receive({lone.region.sge(0, 64)});
  lone.arrive_as_own(Opcode::kSendOnly, 100, {}, lone.small);
  CHECK(lone.qp.completions().at(0).wr_id == 50);
}

TEST_CASE("states: SQD finishes a UC message that is half sent, and says so only if asked") {
  LoneQp lone({.service = Service::kUc});
  lone.qp.post(Op::kSend, {lone.region.sge(0, 600)});
  lone.qp.post(Op::kSend, {});
  lone.sim.link_room = 1;
  lone.sim.step();
  ibv_qp_attr attributes{};
  attributes.en_sqd_async_notify = GENERATE(0, 1);
  REQUIRE(lone.sim.modify(lone.qp, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY, attributes) == 0);
  CHECK(transport::query(*lone.qp.qp).sq_draining == 1);
  CHECK(lone.output() == "20@100 21@101 22@102");
  CHECK(transport::query(*lone.qp.qp).sq_draining == 0);
  CHECK(lone.qp.events == std::vector<int>(attributes.en_sqd_async_notify, IBV_EVENT_SQ_DRAINED));
  REQUIRE(lone.sim.modify(lone.qp, IBV_QPS_RTS) == 0);
  CHECK(lone.output() == "24@103");
}

TEST_CASE_METHOD(LoneQp, "states: a QP drains though a packet comes before its next turn") {
  sim.settle();
  ibv_qp_attr attributes{};
  attributes.en_sqd_async_notify = 1;
  REQUIRE(sim.modify(qp, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY, attributes) == 0);
  arrive(Opcode::kWriteOnly, 100, region.sge(0, 8), small);
  CHECK(output() == "ACK@100");
  CHECK(qp.events == std::vector<int>{IBV_EVENT_SQ_DRAINED});
}

TEST_CASE("states: an idle QP drains at once, and runs what was queued when it is back in RTS") {
  LoneQp lone({.service = GENERATE(Service::kRc, Service::kUc, Service::kUd)});
  ibv_qp_attr attributes{};
  attributes.en_sqd_async_notify = 1;
  REQUIRE(lone.sim.modify(lone.qp, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY, attributes) == 0);
  lone.send();
  lone.sim.advance(1ms);
  CHECK(lone.output().empty());
  CHECK(lone.qp.events == std::vector<int>{IBV_EVENT_SQ_DRAINED});
  REQUIRE(lone.sim.modify(lone.qp, IBV_QPS_RTS) == 0);
  lone.output();
  CHECK(lone.last.size() == 1);
}

TEST_CASE("states: a failed UC or UD send flushes the sends alone, and RTS recovers") {
  LoneQp lone({.service = GENERATE(Service::kUc, Service::kUd)});
  lone.qp.post_receive({lone.region.sge(0, 64)});
  lone.send();
  lone.send({{0, 8, 0}});
  lone.qp.post(Op::kSend, {}, {}, 0);
  lone.output();
  CHECK(lone.last.size() == 1);
  CHECK(lone.qp.statuses() == Statuses{IBV_WC_SUCCESS, IBV_WC_LOC_PROT_ERR, IBV_WC_WR_FLUSH_ERR});
  CHECK(lone.qp.state() == IBV_QPS_SQE);

  lone.send();  // posted in SQE, though the worker has yet to see it
  REQUIRE(lone.sim.modify(lone.qp, IBV_QPS_RTS) == 0);
  lone.send();
  lone.output();
  CHECK(lone.last.size() == 1);
  CHECK(lone.qp.statuses() == Statuses{IBV_WC_WR_FLUSH_ERR, IBV_WC_SUCCESS});
  lone.arrive_as_own(Opcode::kSendOnly, 100, {}, lone.small);
  CHECK(lone.qp.statuses() == Statuses{IBV_WC_SUCCESS});
  CHECK(lone.qp.events.empty());
}

TEST_CASE("states: a CQ that overflows raises CQ_ERR, and QP_FATAL on its QP") {
  Sim sim;
  const Service service = GENERATE(Service::kUc, Service::kUd);
  SimQp& qp = sim.add_lone_qp({.service = service}, 2);
  for (int i = 0; i < 4; i++) qp.post_datagram(Op::kSend, {}, {sim.add_address(qp, qp.inbound.source), 0x800, 0});
  sim.settle();
  CHECK(qp.events == std::vector<int>{IBV_EVENT_CQ_ERR, IBV_EVENT_QP_FATAL});
  CHECK(qp.state() == IBV_QPS_ERR);
  CHECK(qp.statuses() == Statuses(2, IBV_WC_SUCCESS));
}

}  // namespace
}  // namespace roced::test
