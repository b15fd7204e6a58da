// A bind or fast registration runs ahead of the requests before it, and one of those may then fail.
#include "tests/sim/sim.h"

namespace roced::test {
namespace {

TEST_CASE("a mapping that is flushed leaves no live key, and one that completed stays") {
  using enum keys::Kind;
  const keys::Kind kind = GENERATE(kWindow1, kWindow2, kFastRegion);
  const bool by_modify = GENERATE(false, true);
  CAPTURE(kind, by_modify);
  Sim sim(2);
  SimQp& qp = sim.add_lone_qp({.retries = 0});
  const Region& region = sim.add_region(64);
  const uint32_t early = sim.add_key(kind), late = sim.add_key(kind), inner = sim.add_key(kWindow2);
  const auto map = [&](uint32_t key) {
    kind == kFastRegion ? qp.fast_register(key, region.iova, region.sge(0, 64)) : qp.bind(key, region.sge(0, 64));
  };
  const auto lives = [&](uint32_t key) {
    return static_cast<bool>(sim.table.check(qp.qp->actor, {keys::Key(key), region.iova, 8, IBV_ACCESS_REMOTE_READ}));
  };
  map(early);
  qp.post(Op::kSend, {});
  map(late);
  qp.bind(inner, {region.iova, 8, kind == kFastRegion ? late : region.key});
  sim.settle();
  REQUIRE(qp.statuses() == Statuses{IBV_WC_SUCCESS});
  REQUIRE((lives(late) && lives(inner)));

  sim.frozen = 1 - qp.worker;  // it may hold a grant
  if (by_modify) sim.modify(qp, IBV_QPS_ERR);
  for (int step = 0; step < 10; step++) sim.advance(1ms);
  CHECK(qp.statuses() == (by_modify ? Statuses{} : Statuses{IBV_WC_RETRY_EXC_ERR}));
  sim.frozen.reset();
  sim.settle();
  CHECK(qp.statuses() == Statuses(by_modify ? 3 : 2, IBV_WC_WR_FLUSH_ERR));
  CHECK((lives(early) && !lives(late) && !lives(inner)));
}

}  // namespace
}  // namespace roced::test
