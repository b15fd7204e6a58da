// Memory windows: one section for each rule.
#include "tests/support/verbs.h"

namespace roced::test {
namespace {

ibv_wc_status write_through(const Link& link, const ibv_sge& range) {
  return link.a.run(IBV_WR_RDMA_WRITE, {link.local.sge(0, range.length)}, range);
}

TEST_CASE_METHOD(Link, "alloc_mw takes type 1 or 2 and a valid PD, which is then busy") {
  ibv_pd* pd = ibv_alloc_pd(target.context);
  CHECK(ibv_alloc_mw(pd, static_cast<ibv_mw_type>(3)) == nullptr);
  CHECK(errno == EINVAL);
  ibv_pd stranger{target.context, 0xDEAD};
  CHECK(ibv_alloc_mw(&stranger, IBV_MW_TYPE_1) == nullptr);
  ibv_mw* window = target.window(GENERATE(IBV_MW_TYPE_1, IBV_MW_TYPE_2), pd);
  CHECK(ibv_dealloc_pd(pd) == EBUSY);
  CHECK(ibv_dealloc_mw(window) == 0);
  CHECK(ibv_dealloc_pd(pd) == 0);
}

TEST_CASE_METHOD(Link, "dealloc_mw") {
  ibv_mw* window = target.window(GENERATE(IBV_MW_TYPE_1, IBV_MW_TYPE_2));
  SECTION("unbinds first, and ends READs in flight") {
    const Buffer source = target.buffer(16 << 20), sink = initiator.buffer(16 << 20);
    REQUIRE(b.bind(window, over(source, 0, source.bytes.size())) == kOk);
    for (int i = 0; i < 250; i++) a.post(IBV_WR_RDMA_READ, {sink.all()}, source.through(window->rkey, 0, 0));
    REQUIRE(a.sent().status == kOk);
    REQUIRE(ibv_dealloc_mw(window) == 0);
    ibv_wc_status status = kOk;
    while (status == kOk) status = a.sent().status;
    CHECK(status == kRefused);
    CHECK(ibv_dereg_mr(source.mr) == 0);
  }
  SECTION("refuses a bad handle") {
    ibv_mw forged = *window;
    forged.handle ^= 0x800000;
    CHECK(ibv_dealloc_mw(&forged) == ENOENT);
  }
}

TEST_CASE_METHOD(Link, "any bind") {
  const ibv_mw_type type = GENERATE(IBV_MW_TYPE_1, IBV_MW_TYPE_2);
  ibv_mw* window = target.window(type);
  const auto check_fails = [&](const ibv_mw_bind_info& info) {
    check_failed_on_target(b.bind(window, info));
    CHECK_THAT(daemon.roce("keys explain " + std::to_string(window->rkey)).text, Catch::Contains("free"));
    CHECK(ibv_dereg_mr(info.mr) == 0);
  };
  SECTION("the QP is in the PD of the window and the region") {
    ibv_pd* other = ibv_alloc_pd(target.context);
    window = target.window(type, other);
    check_fails(over(target.buffer(8, kEverything, other), 0, 8));
  }
  SECTION("the region is in the PD of the window") {
    const Buffer other = target.buffer(8, kEverything, ibv_alloc_pd(target.context));
    ibv_mw_bind bind{0, 0, over(other, 0, 8)};
    if (type == IBV_MW_TYPE_2) return check_fails(bind.bind_info);
    CHECK(ibv_bind_mw(b.qp, window, &bind) == EPERM);
  }
  SECTION("the region is Valid") { check_fails({target.fast_region(), 0, 8, kRemote}); }
  SECTION("the region has MW_BIND") { check_fails(over(target.buffer(8, kLocalWrite | kRemote), 0, 8)); }
  SECTION("the region is not zero-based") {
    check_fails({target.buffer(8, kEverything | IBV_ACCESS_ZERO_BASED).mr, 0, 8, kRemote});
  }
  SECTION("remote write or atomic needs local write on the region, whatever the window had before") {
    const Buffer read_only = target.buffer(8, kBindable);
    REQUIRE(b.bind(window, over(read_only, 0, 8, kRemoteRead)) == kOk);
    REQUIRE((type == IBV_MW_TYPE_1 ? b.bind(window, {}) : b.invalidate(window->rkey)) == kOk);
    check_fails(over(read_only, 0, 8, GENERATE(kRemoteWrite, kRemoteAtomic)));
  }
  SECTION("the window lies inside the region") {
    const auto [offset, length] = GENERATE(table<size_t, size_t>({{1, 2 * kPage}, {SIZE_MAX, 8}, {8, SIZE_MAX - 4}}));
    check_fails(over(remote, offset, length));
  }
  SECTION("on a QP in ERR it is flushed") {
    REQUIRE(b.move_to(IBV_QPS_ERR) == 0);
    CHECK(b.bind(window, over(remote, 0, 8)) == IBV_WC_WR_FLUSH_ERR);
    CHECK(ibv_dereg_mr(remote.mr) == 0);
  }
  SECTION("the region needs no remote rights, and local write among the flags is tolerated") {
    const Buffer plain = target.buffer(8, kLocalWrite | kBindable);
    REQUIRE(b.bind(window, over(plain, 0, 8, kRemoteWrite | kLocalWrite)) == kOk);
    CHECK(write_through(*this, plain.through(window->rkey, 0, 8)) == kOk);
    CHECK_SAME(plain.bytes, local.part(0, 8));
  }
  SECTION("access 0 is legal, and grants nothing") {
    REQUIRE(b.bind(window, over(remote, 0, 8, 0)) == kOk);
    check_access_error(IBV_WR_RDMA_READ, remote.through(window->rkey, 0, 8));
  }
}

TEST_CASE_METHOD(Link, "bind type 1") {
  ibv_mw* window = target.window(IBV_MW_TYPE_1);
  const uint32_t unbound = window->rkey;
  REQUIRE(b.bind(window, over(remote, 0, 8)) == kOk);
  const uint32_t key = window->rkey;
  CHECK(key == ibv_inc_rkey(unbound));
  SECTION("the wrong type, a null region with a range, and zero-based are refused at once") {
    ibv_mw_bind bind{0, 0, over(remote, 0, 8)}, null{0, 0, {nullptr, 0, 8, 0}},
        zero{0, 0, over(remote, 0, 8, IBV_ACCESS_ZERO_BASED)};
    CHECK(ibv_bind_mw(b.qp, target.window(IBV_MW_TYPE_2), &bind) == EINVAL);
    CHECK(ibv_bind_mw(b.qp, window, &null) == EINVAL);
    CHECK(ibv_bind_mw(b.qp, window, &zero) == EINVAL);
    ibv_send_wr as_type_2{};
    as_type_2.opcode = IBV_WR_BIND_MW;
    as_type_2.bind_mw = {window, key, bind.bind_info};
    CHECK(b.post(as_type_2) == EINVAL);
    CHECK(window->rkey == key);
  }
  SECTION("a rebind, from any QP of the PD, kills the old key") {
    const Qp& another = target.add_qp();
    connect(initiator.add_qp(), another);
    REQUIRE(another.bind(window, over(remote, 8, 8)) == kOk);
    CHECK(write_through(*this, remote.through(window->rkey, 8, 8)) == kOk);
    CHECK(probe(remote.through(key, 0, 8)) == kRefused);
    return;
  }
  SECTION("after a failed rebind the old key still works") {
    check_failed_on_target(b.bind(window, over(remote, 0, 3 * kPage)));
  }
  SECTION("length 0 unbinds, and releases the region") {
    REQUIRE(b.bind(window, GENERATE(false, true) ? over(remote, 0, 0) : ibv_mw_bind_info{}) == kOk);
    CHECK(probe(remote.through(key, 0, 8)) == kRefused);
    CHECK(probe(remote.through(window->rkey, 0, 8)) == kRefused);
    CHECK(ibv_dereg_mr(remote.mr) == 0);
    return;
  }
  SECTION("destroying the QP has no effect on it") { REQUIRE(ibv_destroy_qp(b.qp) == 0); }
  CHECK(probe(remote.through(key, 0, 8)) == kOk);
}

TEST_CASE_METHOD(Link, "bind type 2") {
  ibv_mw* window = target.window(IBV_MW_TYPE_2);
  SECTION("the window is Free, whichever QP or tag is used") {
    const Qp& binder = GENERATE(false, true) ? b : target.add_qp();
    if (&binder != &b) connect(initiator.add_qp(), binder);
    REQUIRE(binder.bind(window, over(remote, 0, 8)) == kOk);
    check_failed_on_target(b.bind(window, over(remote, 0, 8), window->rkey + GENERATE(0, 1)));
  }
  SECTION("the upper 24 bits are ignored, and rkey is updated when it is posted") {
    const uint32_t index = window->rkey & ~0xFFU;
    REQUIRE(b.move_to(IBV_QPS_SQD) == 0);
    ibv_qp_ex* qp = ibv_qp_to_qp_ex(b.qp);
    const ibv_mw_bind_info info = over(remote, 0, 8);
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_bind_mw(qp, window, 1024 + 7, &info);
    REQUIRE(ibv_wr_complete(qp) == 0);
    CHECK(window->rkey == (index | 7));
    REQUIRE(b.move_to(IBV_QPS_RTS) == 0);
    REQUIRE(b.sent().status == kOk);
    CHECK(write_through(*this, remote.through(window->rkey, 0, 8)) == kOk);
  }
  SECTION("length 0 is forbidden") { check_failed_on_target(b.bind(window, over(remote, 0, 0))); }
  SECTION("zero-based: the wire address is an offset") {
    REQUIRE(b.bind(window, over(remote, 100, 50, kRemoteWrite | IBV_ACCESS_ZERO_BASED)) == kOk);
    CHECK(write_through(*this, {10, 40, window->rkey}) == kOk);
    CHECK_SAME(remote.part(110, 40), local.part(0, 40));
    check_access_error(IBV_WR_RDMA_WRITE,
                       GENERATE(false, true) ? ibv_sge{11, 40, window->rkey} : remote.through(window->rkey, 100, 8));
  }
  SECTION("zero-based: the bind address still has to be in the region") {
    check_failed_on_target(b.bind(window, {remote.mr, 0, 8, kRemoteWrite | IBV_ACCESS_ZERO_BASED}));
  }
  SECTION("its QP may be reset or destroyed, and the orphan stays bound until it is deallocated") {
    REQUIRE(b.bind(window, over(remote, 0, 8)) == kOk);
    CHECK(b.move_to(IBV_QPS_RESET) == 0);
    CHECK(ibv_destroy_qp(b.qp) == 0);
    CHECK(probe(remote.through(window->rkey, 0, 8)) == kRefused);
    CHECK(ibv_dereg_mr(remote.mr) == EBUSY);
    CHECK_THAT(daemon.roce("keys").text, Catch::Contains("bound on a QP that is gone"));
    CHECK(ibv_dealloc_mw(window) == 0);
    CHECK(ibv_dereg_mr(remote.mr) == 0);
  }
}

}  // namespace
}  // namespace roced::test
