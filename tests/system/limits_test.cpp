// Whatever ibv_query_device reports can be reached, and one more is refused.
#include <cstring>

#include "tests/system/other_qps.h"

namespace roced::test {
namespace {

struct Limits : Link {
  Limits() { REQUIRE(ibv_query_device(target.context, &device) == 0); }

  // How many succeed before one fails with ENOMEM.
  template <class Make>
  static int count(Make make) {
    int made = 0;
    while (make()) made++;
    CHECK(errno == ENOMEM);
    return made;
  }

  ibv_qp* create_qp(ibv_qp_cap cap) {
    ibv_qp_init_attr wanted{nullptr, b.qp->send_cq, b.qp->recv_cq, nullptr, cap, IBV_QPT_RC, 0};
    return ibv_create_qp(target.pd, &wanted);
  }

  ibv_srq* create_srq(uint32_t depth, uint32_t sges) {
    ibv_srq_init_attr wanted{nullptr, {depth, sges, 0}};
    return ibv_create_srq(target.pd, &wanted);
  }

  ibv_device_attr device{};
};

TEST_CASE_METHOD(Limits, "the largest queues can be made, and no larger") {
  CHECK(ibv_create_cq(target.context, device.max_cqe, nullptr, nullptr, 0) != nullptr);
  CHECK(ibv_create_cq(target.context, device.max_cqe + 1, nullptr, nullptr, 0) == nullptr);
  CHECK(ibv_create_cq(target.context, -1, nullptr, nullptr, 0) == nullptr);
  const auto wr = static_cast<uint32_t>(device.max_qp_wr), sge = static_cast<uint32_t>(device.max_sge);
  CHECK(sge >= 16);
  CHECK(create_qp({wr, wr, sge, sge, 1024}) != nullptr);
  for (const ibv_qp_cap cap : {ibv_qp_cap{wr + 1, 1, 1, 1, 0},
                               {1, wr + 1, 1, 1, 0},
                               {1, 1, sge + 1, 1, 0},
                               {1, 1, 1, sge + 1, 0},
                               {1, 1, 1, 1, 1025}}) {
    CHECK((create_qp(cap) == nullptr && errno == EINVAL));
  }
  CHECK(create_srq(device.max_srq_wr, device.max_srq_sge) != nullptr);
  CHECK((create_srq(device.max_srq_wr + 1, 1) == nullptr && errno == EINVAL));
  CHECK((create_srq(1, device.max_srq_sge + 1) == nullptr && errno == EINVAL));
}

TEST_CASE_METHOD(Limits, "max_qp QPs can be made, and the last one works") {
  ibv_qp* last = nullptr;
  CHECK(count([&] {
          ibv_qp* qp = create_qp({16, 16, 1, 1, 0});
          return qp != nullptr && (last = qp) != nullptr;
        }) == device.max_qp - 1);
  CHECK(device.max_qp >= 65536);
  connect(a, Qp(last));
  CHECK(Qp(last).run(IBV_WR_RDMA_READ, {remote.all()}, local.all()) == IBV_WC_SUCCESS);
  CHECK_SAME(remote.bytes, local.bytes);
}

TEST_CASE_METHOD(Limits, "max_cq, max_srq, max_ah and max_pd can be reached together") {
  ibv_ah_attr route = route_to(gid_of(initiator.context));
  CHECK(count([&] { return ibv_create_cq(target.context, 16, nullptr, nullptr, 0) != nullptr; }) == device.max_cq - 2);
  CHECK(count([&] { return create_srq(16, 1) != nullptr; }) == device.max_srq);
  CHECK(count([&] { return ibv_create_ah(target.pd, &route) != nullptr; }) == device.max_ah);
  CHECK(count([&] { return ibv_alloc_pd(target.context) != nullptr; }) == device.max_pd - 1);
}

// Regions and windows draw on one allowance.
TEST_CASE_METHOD(Limits, "max_mr keys can be made, and the last one works") {
  CHECK((device.max_mr >= 1'000'000 && device.max_mw == device.max_mr));
  CHECK(count([&] { return ibv_alloc_mw(target.pd, IBV_MW_TYPE_2) != nullptr; }) == device.max_mw - 1);
  CHECK((ibv_reg_mr(target.pd, remote.bytes.data(), 8, kEverything) == nullptr && errno == ENOMEM));
  REQUIRE(ibv_dereg_mr(remote.mr) == 0);
  CHECK(probe(target.buffer(kPage).all()) == IBV_WC_SUCCESS);
}

TEST_CASE_METHOD(Limits, "a region of max_mr_size can be made on demand, and no larger") {
  constexpr unsigned kAccess = kLocalWrite | kRemote | IBV_ACCESS_ON_DEMAND;
  CHECK((ibv_reg_mr(target.pd, nullptr, device.max_mr_size + 1, kAccess) == nullptr && errno == EINVAL));
  const ibv_mr* largest = ibv_reg_mr(target.pd, nullptr, device.max_mr_size, kAccess);
  REQUIRE(largest != nullptr);
  CHECK(probe(remote.through(largest->rkey, 0, 8)) == IBV_WC_SUCCESS);
}

TEST_CASE_METHOD(Limits, "max_qp_rd_atom READs may be outstanding, and no more") {
  ibv_qp_attr wanted{};
  wanted.qp_state = IBV_QPS_SQD;
  REQUIRE(ibv_modify_qp(a.qp, &wanted, IBV_QP_STATE) == 0);
  for (const int beyond : {1, 0}) {
    wanted.max_rd_atomic = device.max_qp_init_rd_atom + beyond;
    wanted.max_dest_rd_atomic = device.max_qp_rd_atom + beyond;
    for (const int mask : {IBV_QP_MAX_QP_RD_ATOMIC, IBV_QP_MAX_DEST_RD_ATOMIC})
      CHECK(ibv_modify_qp(a.qp, &wanted, IBV_QP_STATE | mask) == (beyond != 0 ? EINVAL : 0));
  }
}

TEST_CASE_METHOD(Limits, "every multicast group can be full at once") {
  std::vector<Qp> qps;
  for (int i = 0; i <= device.max_mcast_qp_attach; i++) qps.push_back(make_qp(target.pd, IBV_QPT_UD));
  int groups = 0, members = 0;
  for (ibv_gid group{{0xFF, 0x0E}};; groups++) {
    std::memcpy(&group.raw[12], &groups, sizeof groups);
    size_t next = 0;
    const int joined = count([&] { return ibv_attach_mcast(qps.at(next++).qp, &group, 0) == 0; });
    if (joined == 0) break;
    members += joined;
  }
  CHECK(groups == device.max_mcast_grp);
  CHECK(members == device.max_total_mcast_qp_attach);
}

}  // namespace
}  // namespace roced::test
