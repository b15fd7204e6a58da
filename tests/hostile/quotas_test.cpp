#include <sys/resource.h>

#include <set>

#include "ipc/connection.h"
#include "tests/support/verbs.h"

namespace roced::test {
namespace {

// How many more `make` can make, and that the next is refused for want of memory.
template <class Make>
int room_for(Make make) {
  int made = 0;
  while (made < 1000 && make() != nullptr) made++;
  CHECK(errno == ENOMEM);
  return made;
}

TEST_CASE("each quota on objects holds for one client, with ENOMEM") {
  const Daemon daemon(
      "--max-qps 3 --max-cqs 4 --max-srqs 5 --max-pds 6 --max-channels 7 --max-keys 8 --max-address-handles 9");
  const std::array<Device, 2> clients{Device(0), Device(0)};
  for (const Device& client : clients) {
    ibv_cq* cq = ibv_create_cq(client.context, 1, nullptr, nullptr, 0);
    ibv_qp_init_attr qp{nullptr, cq, cq, nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC, 0};
    ibv_srq_init_attr srq{nullptr, {1, 1, 0}};
    ibv_ah_attr address{{}, 0, 0, 0, 0, 1, 1};
    ibv_query_gid(client.context, 1, 0, &address.grh.dgid);
    ibv_mw* window = client.window(IBV_MW_TYPE_1);
    CHECK(room_for([&] { return ibv_create_qp(client.pd, &qp); }) == 3);
    CHECK(room_for([&] { return ibv_create_cq(client.context, 1, nullptr, nullptr, 0); }) == 4 - 1);
    CHECK(room_for([&] { return ibv_create_srq(client.pd, &srq); }) == 5);
    CHECK(room_for([&] { return ibv_alloc_pd(client.context); }) == 6 - 1);
    CHECK(room_for([&] { return ibv_create_comp_channel(client.context); }) == 7);
    CHECK(room_for([&] { return ibv_alloc_mw(client.pd, IBV_MW_TYPE_1); }) == 8 - 1);
    CHECK(room_for([&] { return ibv_create_ah(client.pd, &address); }) == 9);
    REQUIRE(ibv_dealloc_mw(window) == 0);
    CHECK(room_for([&] { return roced_alloc_mr(client.pd, 1); }) == 1);

    ibv_device_attr told{};
    REQUIRE(ibv_query_device(client.context, &told) == 0);
    CHECK(std::array{told.max_qp, told.max_cq, told.max_srq, told.max_pd, told.max_mr, told.max_ah} ==
          std::array{3, 4, 5, 6, 8, 9});
  }
}

TEST_CASE("the quotas on ring memory and mapped bytes hold for one client, with ENOMEM") {
  const Daemon daemon("--max-ring-bytes 4MiB --max-mapped-bytes 3MiB");
  const std::array<Device, 2> clients{Device(0), Device(0)};
  for (const Device& client : clients) {
    // Each takes a little over 1 MiB.
    CHECK(room_for([&] { return ibv_create_cq(client.context, 16384, nullptr, nullptr, 0); }) == 3);
    std::vector<ibv_mr*> regions;
    const auto add_region = [&] {
      return regions.emplace_back(ibv_reg_mr(client.pd, roced_alloc(1 << 20), 1 << 20, kLocalWrite));
    };
    REQUIRE(room_for(add_region) == 3);
    REQUIRE(ibv_dereg_mr(regions.front()) == 0);
    CHECK(room_for(add_region) == 1);
    uint64_t word = 0;
    CHECK(ibv_reg_mr(client.pd, &word, sizeof word, 0) != nullptr);  // copied memory counts against neither
  }
}

TEST_CASE("one user cannot take all the connections") {
  if (geteuid() != 0) return skip("a client of another user needs root");
  const Daemon daemon("--max-user-connections 3");
  std::deque<ipc::Connection> roots;
  for (int i = 0; i < 5; i++) roots.emplace_back(daemon.socket());
  CHECK(Child([&] {
          become_ordinary_user();
          std::deque<ipc::Connection> connections;
          try {
            while (connections.size() < 5) connections.emplace_back(daemon.socket());
          } catch (const ipc::Error& error) {
            return connections.size() == 3 && error.code() == EUSERS;
          }
          return false;
        }).succeeded());
}

TEST_CASE("two users cannot take all the connections") {
  if (geteuid() != 0) return skip("a client of another user needs root");
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = std::max<rlim_t>(descriptors.rlim_cur, 17000);
  descriptors.rlim_max = std::max(descriptors.rlim_max, descriptors.rlim_cur);
  if (setrlimit(RLIMIT_NOFILE, &descriptors) != 0) return skip("it needs 17,000 descriptors");
  const Daemon daemon("--socket-mode 666");
  std::deque<ipc::Connection> connections;
  const auto take_all_as = [&](uid_t user) {
    const size_t before = connections.size();
    REQUIRE(seteuid(user) == 0);
    try {
      for (;;) connections.emplace_back(daemon.socket());
    } catch (const ipc::Error& error) {
      CHECK(error.code() == EUSERS);
    }
    REQUIRE(seteuid(0) == 0);
    return connections.size() - before;
  };
  CHECK(take_all_as(4001) == 8192);
  CHECK(take_all_as(4002) == 5461);
  CHECK(take_all_as(4003) == 1820);
}

TEST_CASE("whatever two users take, there is some left for a third") {
  if (geteuid() != 0) return skip("a client of another user needs root");
  const Daemon daemon("--socket-mode 666");
  // Device memory has the smallest total. A connection is the user's who opened it.
  std::deque<Device> contexts;
  const auto take_all_as = [&](uid_t user) {
    int total = 0;
    for (int taken = 1; taken != 0; total += taken) {
      REQUIRE(seteuid(user) == 0);
      setenv("ROCED_SOCKET", daemon.socket().c_str(), 1);
      ibv_context* context = contexts.emplace_back(0).context;
      REQUIRE(seteuid(0) == 0);
      ibv_alloc_dm_attr wanted{64, 0, 0};
      for (taken = 0; ibv_alloc_dm(context, &wanted) != nullptr;) taken++;
      CHECK(errno == ENOMEM);
    }
    return total;
  };
  const int first = take_all_as(4001), second = take_all_as(4002), third = take_all_as(4003);
  CHECK(first == Approx(3 * second).margin(3));
  CHECK(second == Approx(3 * third).margin(3));
  CHECK(third > 0);
}

TEST_CASE("a user leaves multicast groups, and places in each, for the next") {
  if (geteuid() != 0) return skip("a client of another user needs root");
  const Daemon daemon("--socket-mode 666");
  const bool one_group = GENERATE(true, false);
  std::deque<Device> contexts;
  ibv_gid group{{0xFF, 0x0E}};
  const auto take_all_as = [&](uid_t user) {
    REQUIRE(seteuid(user) == 0);
    setenv("ROCED_SOCKET", daemon.socket().c_str(), 1);
    const Device& device = contexts.emplace_back(0);
    REQUIRE(seteuid(0) == 0);
    ibv_cq* cq = ibv_create_cq(device.context, 1, nullptr, nullptr, 0);
    ibv_qp_init_attr wanted{nullptr, cq, cq, nullptr, {1, 1, 1, 1, 0}, IBV_QPT_UD, 0};
    for (int taken = 0;; taken++) {
      if (!one_group) std::memcpy(&group.raw[12], std::array<uint16_t, 2>{uint16_t(user), uint16_t(taken)}.data(), 4);
      if (const int error = ibv_attach_mcast(ibv_create_qp(device.pd, &wanted), &group, 0))
        return error == ENOMEM ? taken : -error;
    }
  };
  CHECK(take_all_as(4001) == (one_group ? 42 : 170));
  CHECK(take_all_as(4002) == (one_group ? 14 : 57));
  CHECK(take_all_as(0) == (one_group ? 8 : 29));
}

TEST_CASE("rate limits hold back a QP, and a user") {
  using Clock = std::chrono::steady_clock;
  const bool for_user = GENERATE(false, true);
  const Daemon daemon(for_user ? "--user-rate '*=1Gbit' --user-rate " + std::to_string(geteuid()) + "=4Mbit" : "");
  const Link link(daemon);
  ibv_qp_rate_limit_attr limit{for_user ? 0U : 4000U, 0, 0, 0};
  REQUIRE(ibv_modify_qp_rate_limit(link.a.qp, &limit) == 0);
  ibv_qp_attr attributes{};
  ibv_qp_init_attr created{};
  REQUIRE(ibv_query_qp(link.a.qp, &attributes, IBV_QP_RATE_LIMIT, &created) == 0);
  CHECK(attributes.rate_limit == limit.rate_limit);
  // A busy machine only makes it slower. The simulator's tests have the exact rates.
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < 10; i++) REQUIRE(link.a.run(IBV_WR_RDMA_WRITE, {link.local.all()}, link.remote.all()) == kOk);
  CHECK(Clock::now() - start > std::chrono::milliseconds(160));
  CHECK_SAME(link.remote.bytes, link.local.bytes);
}

TEST_CASE("QP numbers follow no step, and differ from one start to the next") {
  std::set<uint32_t> numbers, steps;
  for (int start = 0; start < 2; start++) {
    const Daemon daemon;
    Device device(0);
    for (uint32_t i = 0, last = 0; i < 30; i++) {
      const uint32_t number = device.add_qp().qp->qp_num;
      numbers.insert(number);
      steps.insert(number - std::exchange(last, number));
    }
  }
  CHECK(numbers.size() >= 58);
  CHECK(steps.size() >= 58);
}

}  // namespace
}  // namespace roced::test
