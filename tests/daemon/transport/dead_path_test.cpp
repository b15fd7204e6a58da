// ECMP chooses a path by the UDP source port, and routing may not have noticed that one is dead.
#include <set>

#include "tests/sim/sim.h"

namespace roced::test {
namespace {

uint16_t source_port_of(const Sent& sent) {
  return wire::header_at<wire::Udp>(&sent.frame[sizeof(wire::Ethernet) + sizeof(wire::Ipv4)]).source_port;
}

TEST_CASE("a connection leaves a dead path, in either direction or both") {
  Random random;
  const auto [forward, back] = GENERATE(std::pair{true, false}, std::pair{false, true}, std::pair{true, true});
  const Op op = GENERATE(Op::kWrite, Op::kRead, Op::kFetchAdd);
  for (int connection = 0; connection < 20; connection++) {
    Sim sim;
    Region &near = sim.add_region(2048), &far = sim.add_region(2048);
    const auto [a, b] = sim.add_pair({.timeout = 12});
    const uint32_t bytes = op == Op::kFetchAdd ? 8 : 2048;
    const auto run = [&, &a = a] {
      ipc::SendWqe wqe{};
      wqe.op = op;
      wqe.flags = IBV_SEND_SIGNALED;
      wqe.address = far.iova;
      wqe.key = far.key;
      wqe.atomic.swap_or_add = 1;
      a.post(wqe, {near.sge(0, bytes)});
      std::vector<int> statuses;
      for (int ms = 0; ms < 200 && (statuses = a.statuses()).empty(); ms++) sim.advance(1ms);
      return statuses;
    };
    std::ranges::fill(far.bytes, 0);
    REQUIRE(run() == Statuses{IBV_WC_SUCCESS});
    const uint16_t first = source_port_of(a.sent.back());
    REQUIRE(source_port_of(b.sent.back()) == first);

    // Of two paths, the one in use dies.
    const uint64_t salt = random.bits() | 1;
    const auto path_of = [salt](uint16_t port) { return ((port * salt ^ port * salt >> 29) * salt) >> 63; };
    sim.network = [&, &b = b, forward = forward, back = back](const Sent& sent) {
      const bool dead =
          (sent.destination == b.qp->number ? forward : back) && path_of(source_port_of(sent)) == path_of(first);
      return dead ? std::vector<Time>{} : std::vector<Time>{1us};
    };
    REQUIRE(run() == Statuses{IBV_WC_SUCCESS});
    const uint32_t timeouts = a.qp->counters.timeouts;
    for (int i = 0; i < 8; i++) REQUIRE(run() == Statuses{IBV_WC_SUCCESS});
    CHECK(a.qp->counters.timeouts == timeouts);
    if (op == Op::kFetchAdd) CHECK(far.bytes[0] == 10);
  }
}

TEST_CASE("scattered loss leaves a connection on its path") {
  Random random;
  Sim sim;
  Region& region = sim.add_region(4096);
  const auto [a, b] = sim.add_pair({.timeout = 14});
  sim.network = [&](const Sent&) { return random.one_in(50) ? std::vector<Time>{} : std::vector<Time>{5us}; };
  std::set<uint16_t> ports;
  sim.watch = [&](const Sent& sent) { ports.insert(source_port_of(sent)); };
  for (int i = 0; i < 100; i++) {
    a.post(i % 2 == 0 ? Op::kWrite : Op::kRead, {region.sge(0, 2048)}, region.sge(2048, 2048));
    while (a.statuses().empty()) sim.advance(100us);
  }
  CHECK(ports.size() == 1);
}

}  // namespace
}  // namespace roced::test
