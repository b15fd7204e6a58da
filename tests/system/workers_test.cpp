// Which worker a QP gets, and how its frames get there.
#include <thread>

#include "ipc/rings.h"
#include "tests/system/other_qps.h"

namespace roced::test {
namespace {

uint32_t owner_among(uint32_t workers, const Qp& qp) { return ipc::qp_owner(qp.qp->qp_num, workers); }

TEST_CASE("a QP joins those that share its CQ or SRQ, until their worker has far more than another") {
  const Daemon daemon("--workers 2");
  Device device(0);
  const bool by_srq = GENERATE(false, true);
  ibv_srq_init_attr shape{nullptr, {4, 1, 0}};
  const std::array srqs{ibv_create_srq(device.pd, &shape), ibv_create_srq(device.pd, &shape)};
  const std::array cqs{ibv_create_cq(device.context, 4, nullptr, nullptr, 0),
                       ibv_create_cq(device.context, 4, nullptr, nullptr, 0)};
  const auto place_in = [&](int group) {
    return owner_among(2,
                       make_qp(device.pd, IBV_QPT_RC, by_srq ? srqs[group] : nullptr, by_srq ? nullptr : cqs[group]));
  };
  const std::array homes{place_in(0), place_in(1)};
  CHECK(homes[0] != homes[1]);
  for (const int group : {1, 1, 1, 1, 0, 1, 0, 0, 0, 0, 0, 0}) CHECK(place_in(group) == homes[group]);
  for (int i = 0; i < 100; i++) place_in(0);
  CHECK(daemon.count("/workers/0/qps") > 40);
  CHECK(daemon.count("/workers/1/qps") > 40);
}

TEST_CASE("QPs of one CQ leave no worker without any") {
  const Daemon daemon("--workers 4");
  Device device(0);
  ibv_cq* cq = ibv_create_cq(device.context, 4, nullptr, nullptr, 0);
  std::set<uint32_t> owners;
  for (int i = 0; i < 4; i++) owners.insert(owner_among(4, make_qp(device.pd, IBV_QPT_RC, nullptr, cq)));
  CHECK(owners.size() == 4);
}

TEST_CASE("a new QP avoids a busy worker, although that has fewer") {
  const Daemon daemon("--workers 2");
  Link link(daemon, {IBV_MTU_256});
  const uint32_t busy = owner_among(2, link.a);
  REQUIRE(owner_among(2, link.b) == busy);
  // The other worker gets two idle QPs, which share a CQ.
  ibv_cq* cq = ibv_create_cq(link.initiator.context, 4, nullptr, nullptr, 0);
  for (int i = 0; i < 2; i++) REQUIRE(owner_among(2, make_qp(link.initiator.pd, IBV_QPT_RC, nullptr, cq)) != busy);
  const auto next_owner = [&] {
    const Qp qp = make_qp(link.initiator.pd, IBV_QPT_RC);
    const uint32_t owner = owner_among(2, qp);
    ibv_destroy_qp(qp.qp);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return owner;
  };
  CHECK(next_owner() == busy);

  const Buffer source = link.initiator.buffer(16 << 20), sink = link.target.buffer(16 << 20);
  for (int i = 0; i < 256; i++) REQUIRE(link.a.post(IBV_WR_RDMA_WRITE, {source.all()}, sink.all()) == 0);
  CHECK(eventually([&] { return next_owner() != busy; }));
  REQUIRE(link.a.move_to(IBV_QPS_RESET) == 0);
  CHECK(eventually([&] { return next_owner() == busy; }));
}

TEST_CASE("on the pair and the loopback no frame is handed off, whichever workers its ends have") {
  const Daemon daemon("--workers 3");
  Device one(0), other(GENERATE(1, 0));
  const Buffer local = one.buffer(20 * kPage), remote = other.buffer(20 * kPage);
  std::vector<const Qp*> near, far;
  for (int i = 0; i < 3; i++) near.push_back(&one.add_qp());
  for (int i = 0; i < 3; i++) far.push_back(&other.add_qp());
  uint32_t salt = 0;
  for (const Qp* a : near) {
    for (const Qp* b : far) {
      connect(*a, *b, {.psn = ++salt << 12});
      local.fill(salt);
      REQUIRE(a->run(IBV_WR_RDMA_WRITE, {local.all()}, remote.all()) == kOk);
      CHECK_SAME(remote.bytes, local.bytes);
    }
  }
  CHECK(daemon.total("frames_steered") >= 6 * 80);
  CHECK(daemon.total("frames_handed_off") == 0);
  CHECK(eventually([&] { return daemon.total("frames_received") == daemon.total("frames_sent"); }));
}

}  // namespace
}  // namespace roced::test
