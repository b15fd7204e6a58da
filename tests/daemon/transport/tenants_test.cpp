// How users share a link, and the limits on their rates.
#include "tests/sim/sim.h"

namespace roced::test {
namespace {

// Users whose QPs always have work. The link takes eight frames a microsecond.
struct BusyUsers {
  static constexpr uint32_t kBytes = 16384;

  explicit BusyUsers(uint32_t workers = 1) : sim(workers) {
    for (uint32_t worker = 0; worker < workers; worker++) sim.runtime(worker).tenants = tenants;
    sim.link_room = 8;
    sim.keep_sent = false;
    sim.watch = [this](const Sent& sent) {
      if (!sent.payload.empty()) bytes_to[sent.destination] += sent.frame.size();
    };
  }

  void add(uint16_t tenant, int qps, Op op, bool copied = false, Service service = Service::kRc) {
    Region& region = sim.add_region(2 * kBytes);
    if (copied) {
      region.backing.clear();
      engines.emplace_back(1).append(region.backing, region.bytes.data(), region.bytes.size());
    }
    for (int i = 0; i < qps; i++) {
      const auto [a, b] =
          sim.add_pair({.mtu = IBV_MTU_1024, .timeout = 16, .reads = 16, .service = service, .tenant = tenant});
      streams.push_back({tenant, op, &a, &(op == Op::kRead ? a : b), &region});
    }
  }

  void run_for(Time duration, Time step = 1us) {
    bytes_to.clear();
    for (elapsed = {}; elapsed < duration; elapsed += step) {
      for (const Stream& one : streams) {
        for (const int status : one.sender->statuses()) REQUIRE(status == IBV_WC_SUCCESS);
        while (one.sender->post(one.op, {one.region->sge(0, kBytes)}, one.region->sge(kBytes, kBytes))) continue;
      }
      for (SimEngine& engine : engines) engine.run();
      sim.step_after(step);
    }
  }

  // In bits a second.
  double rate_of(const SimQp& receiver) { return 8e9 * bytes_to[receiver.qp->number] / elapsed.count(); }
  double rate_of(uint16_t tenant) {
    double sum = 0;
    for (const Stream& one : streams) sum += one.tenant == tenant ? rate_of(*one.receiver) : 0;
    return sum;
  }

  struct Stream {
    uint16_t tenant;
    Op op;
    SimQp *sender, *receiver;
    Region* region;
  };

  std::array<transport::Tenant, 3> tenants;
  Sim sim;
  std::deque<SimEngine> engines;
  std::vector<Stream> streams;
  std::map<wire::Qpn, uint64_t> bytes_to;
  Time elapsed{};
};

TEST_CASE("tenants: a user's share follows its weight, and not its number of QPs", "[long]") {
  const auto [few, many, weight] = GENERATE(table<Op, Op, uint32_t>({{Op::kWrite, Op::kWrite, 1},
                                                                     {Op::kRead, Op::kRead, 1},
                                                                     {Op::kWrite, Op::kRead, 3},
                                                                     {Op::kRead, Op::kWrite, 3}}));
  const bool few_copied = GENERATE(false, true), many_copied = GENERATE(false, true);
  CAPTURE(few, many, few_copied, many_copied, weight);
  BusyUsers users;
  users.tenants[0].weight = weight;
  users.add(0, 1, few, few_copied);
  users.add(1, 32, many, many_copied);
  users.run_for(500us);
  users.run_for(1500us);
  CHECK(users.rate_of(0) / users.rate_of(1) == Approx(weight).epsilon(0.2));
  CHECK(std::ranges::all_of(users.streams, [&](const auto& one) { return users.rate_of(*one.receiver) > 0; }));
}

TEST_CASE("tenants: a user's limit covers all its QPs on all workers, and leaves the rest to others") {
  const Op op = GENERATE(Op::kWrite, Op::kRead);
  const int qps = GENERATE(1, 9);
  BusyUsers users(GENERATE(1, 2));
  users.tenants[1].bits_per_second = 400'000'000;
  users.add(1, qps, op);
  users.add(2, 1, op);
  users.run_for(5ms, 10us);
  users.run_for(20ms, 10us);
  CHECK(users.rate_of(1) == Approx(400e6).epsilon(0.05));
  CHECK(users.rate_of(2) > 3e9);
  for (int i = 0; i < qps; i++) CHECK(users.rate_of(*users.streams[i].receiver) == Approx(400e6 / qps).epsilon(0.25));
}

TEST_CASE("tenants: a QP keeps to its own limit until that is lifted") {
  BusyUsers users;
  users.add(0, 1, Op::kWrite, GENERATE(false, true), GENERATE(Service::kRc, Service::kUc));
  SimQp& qp = *users.streams[0].sender;
  const auto limit_to = [&](uint32_t kbps) {
    ibv_qp_attr attributes{};
    attributes.rate_limit = kbps;
    return users.sim.modify(qp, IBV_QPS_RTS, IBV_QP_RATE_LIMIT, attributes);
  };
  CHECK(limit_to(999) == EINVAL);
  REQUIRE(limit_to(100'000) == 0);
  users.run_for(5ms, 10us);
  users.run_for(20ms, 10us);
  CHECK(users.rate_of(0) == Approx(100e6).epsilon(0.02));
  REQUIRE(limit_to(0) == 0);
  users.run_for(2ms, 10us);
  CHECK(users.rate_of(0) > 3e9);
}

}  // namespace
}  // namespace roced::test
