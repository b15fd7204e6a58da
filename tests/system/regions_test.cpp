// Registering, fast-registering and invalidating regions: one section for each rule.
#include <sys/mman.h>

#include "tests/support/verbs.h"

namespace roced::test {
namespace {

TEST_CASE_METHOD(Link, "reg_mr") {
  const auto error = [&](void* address, size_t length, unsigned access) {
    return ibv_reg_mr(target.pd, address, length, access) == nullptr ? errno : 0;
  };
  uint8_t* memory = remote.bytes.data();
  SECTION("remote write and atomic come with local write") {
    CHECK(error(memory, 8, kRemoteWrite) == EINVAL);
    CHECK(error(memory, 8, kRemoteAtomic) == EINVAL);
    CHECK(error(memory, 8, kRemoteRead) == 0);
  }
  SECTION("the range is mapped, writable if that is asked, and does not wrap") {
    const ipc::Mapping pages = ipc::Mapping::anonymous(3 * kPage);
    mprotect(pages.data(), kPage, PROT_READ);
    munmap(pages.data() + 2 * kPage, kPage);
    CHECK(error(pages.data(), 2 * kPage + 1, 0) == EFAULT);
    CHECK(error(pages.data(), 2 * kPage, kLocalWrite) == EFAULT);
    CHECK(error(pages.data(), 2 * kPage, 0) == 0);
    CHECK(error(nullptr, 8, 0) == EFAULT);
    CHECK(error(memory, SIZE_MAX, 0) == EINVAL);
    CHECK(ibv_reg_mr_iova(target.pd, memory, 16, UINT64_MAX - 8, 0) == nullptr);
  }
  SECTION("flags are supported, and hints ignored") {
    CHECK(error(memory, 8, 1U << 15) == EOPNOTSUPP);
    CHECK(error(memory, 8, IBV_ACCESS_RELAXED_ORDERING | 1U << 29) == 0);
  }
  SECTION("overlapping regions are independent, and length 0 is accepted") {
    const Buffer reader = target.adopt(memory, kPage, kRemoteRead);
    CHECK(reader.mr->lkey == reader.mr->rkey);
    CHECK(probe(reader.sge(0, 8)) == kRefused);
    REQUIRE(ibv_dereg_mr(reader.mr) == 0);
    CHECK(probe(remote.sge(0, 8)) == kOk);
    CHECK(error(nullptr, 0, 0) == 0);
  }
}

TEST_CASE_METHOD(Link, "rereg_mr") {
  ibv_pd* other_pd = ibv_alloc_pd(target.context);
  const Buffer other = target.buffer(kPage);
  constexpr int kAll = IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS | IBV_REREG_MR_CHANGE_TRANSLATION;
  SECTION("may change the PD, the access and the range") {
    REQUIRE(ibv_rereg_mr(remote.mr, kAll, other_pd, other.bytes.data(), kPage, kLocalWrite | kRemoteWrite) == 0);
    const ibv_sge moved = other.through(remote.mr->rkey, 0, 8);
    CHECK(probe(moved, IBV_WR_RDMA_WRITE, other_pd) == kOk);
    CHECK_SAME(other.part(0, 8), local.part(0, 8));
    CHECK(probe(moved) == kRefused);
    CHECK(probe(moved, IBV_WR_RDMA_READ, other_pd) == kRefused);
    CHECK(probe(remote.sge(0, 8), IBV_WR_RDMA_WRITE, other_pd) == kRefused);
    CHECK(ibv_dealloc_pd(other_pd) == EBUSY);
    return;
  }
  SECTION("receives posted earlier are checked against the new state") {
    b.receive({remote.all()});
    REQUIRE(ibv_rereg_mr(remote.mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, kRemoteRead) == 0);
    CHECK(a.run(IBV_WR_SEND, {local.sge(0, 8)}) == IBV_WC_REM_OP_ERR);
    CHECK(b.received().status == IBV_WC_LOC_PROT_ERR);
    return;
  }
  SECTION("has the rules of reg_mr, and a failure has not switched the PD") {
    CHECK(ibv_rereg_mr(remote.mr, kAll, other_pd, other.bytes.data(), kPage, kRemoteWrite) == IBV_REREG_MR_ERR_CMD);
    CHECK(ibv_rereg_mr(remote.mr, kAll, other_pd, reinterpret_cast<void*>(kPage), kPage, 0) == IBV_REREG_MR_ERR_CMD);
  }
  SECTION("cannot make read-only memory writable") {
    static const std::array<uint8_t, 8> kConstant{1};
    ibv_mr* constant = target.adopt(const_cast<uint8_t*>(kConstant.data()), 8, 0).mr;
    CHECK(ibv_rereg_mr(constant, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, kLocalWrite) == IBV_REREG_MR_ERR_CMD);
  }
  SECTION("a new range is not empty") {
    CHECK(ibv_rereg_mr(remote.mr, kAll, other_pd, other.bytes.data(), 0, 0) == IBV_REREG_MR_ERR_INPUT);
  }
  SECTION("no window is bound") {
    REQUIRE(b.bind(target.window(IBV_MW_TYPE_1), over(remote, 0, 8)) == kOk);
    CHECK(ibv_rereg_mr(remote.mr, IBV_REREG_MR_CHANGE_PD, other_pd, nullptr, 0, 0) == IBV_REREG_MR_ERR_CMD);
    CHECK(errno == EBUSY);
  }
  CHECK(probe(remote.all()) == kOk);
  CHECK(ibv_dealloc_pd(other_pd) == 0);
}

TEST_CASE_METHOD(Link, "dereg_mr") {
  SECTION("is refused while a window is bound, and both keep working") {
    ibv_mw* window = target.window(GENERATE(IBV_MW_TYPE_1, IBV_MW_TYPE_2));
    REQUIRE(b.bind(window, over(remote, 0, 8)) == kOk);
    CHECK(ibv_dereg_mr(remote.mr) == EBUSY);
    CHECK(a.run(IBV_WR_RDMA_WRITE, {local.sge(0, 8)}, remote.through(window->rkey, 0, 8)) == kOk);
    CHECK(a.run(IBV_WR_RDMA_WRITE, {local.sge(0, 8)}, remote.all()) == kOk);
    REQUIRE(ibv_dealloc_mw(window) == 0);
    CHECK(ibv_dereg_mr(remote.mr) == 0);
  }
  SECTION("is not blocked by outstanding work, which fails later") {
    const ibv_sge here = local.sge(0, 8), there = remote.sge(0, 8);
    b.receive({there});
    REQUIRE(a.move_to(IBV_QPS_SQD) == 0);
    const auto [opcode, on_target, status] =
        GENERATE(table<ibv_wr_opcode, bool, ibv_wc_status>({{IBV_WR_SEND, false, IBV_WC_LOC_PROT_ERR},
                                                            {IBV_WR_SEND, true, IBV_WC_REM_OP_ERR},
                                                            {IBV_WR_RDMA_WRITE, true, kRefused}}));
    a.post(opcode, {here}, there);
    REQUIRE(ibv_dereg_mr(on_target ? remote.mr : local.mr) == 0);
    REQUIRE(a.move_to(IBV_QPS_RTS) == 0);
    CHECK(a.sent().status == status);
    CHECK(all_equal(remote.bytes, 0));
  }
}

TEST_CASE_METHOD(Link, "alloc_mr: the page count is within the limit, and the region starts Free") {
  CHECK(roced_alloc_mr(target.pd, 0) == nullptr);
  CHECK(roced_alloc_mr(target.pd, ROCED_MAX_SEGMENTS + 1) == nullptr);
  CHECK(errno == EINVAL);
  ibv_mr* region = target.fast_region(ROCED_MAX_SEGMENTS);
  CHECK(probe({0, 1, region->rkey}) == kRefused);
  CHECK(ibv_dereg_mr(region) == 0);
}

TEST_CASE_METHOD(Link, "fast register gives a new tag, access and range") {
  ibv_mr* region = target.fast_region();
  const Buffer pages = target.buffer(4 * kPage, kLocalWrite);
  SECTION("from a scatter list over several regions") {
    Bytes heap(100);
    const Buffer small = target.adopt(heap.data(), 100, kLocalWrite);
    const uint32_t old_key = region->rkey;
    REQUIRE(b.fast_register(region, {pages.sge(5000, 2000), small.sge(1, 99), pages.sge(3, 901)},
                            kLocalWrite | kRemoteWrite, 0x7000) == kOk);
    CHECK((region->rkey == ibv_inc_rkey(old_key) && region->length == 3000 && address_of(region->addr) == 0x7000));
    CHECK(probe({0x7000, 3000, region->rkey}) == kOk);
    CHECK_SAME(pages.part(5000, 2000), local.part(0, 2000));
    CHECK_SAME(small.part(1, 99), local.part(2000, 99));
    CHECK_SAME(pages.part(3, 901), local.part(2099, 901));
    CHECK(probe({0x7000, 3001, region->rkey}) == kRefused);
    CHECK(probe({0x7000, 8, region->rkey}, IBV_WR_RDMA_READ) == kRefused);
    CHECK(probe({0x7000, 8, old_key}) == kRefused);
    CHECK(ibv_dereg_mr(small.mr) == EBUSY);
    REQUIRE(b.invalidate(region->rkey) == kOk);
    CHECK(ibv_dereg_mr(small.mr) == 0);
  }
  SECTION("from a page list") {
    const std::array<uint64_t, 3> list{pages.sge(3 * kPage, 0).addr, pages.sge(0, 0).addr,
                                       pages.sge(2 * kPage, 0).addr};
    roced_page_list page_list{list.data(), 3, kPage, pages.mr->lkey, 4000, 3 * kPage - 3999};
    const roced_mapping mapping{nullptr, 0, &page_list, 0x9000, kEverything};
    CHECK(roced_post_fast_register(b.qp, region, region->rkey, &mapping, 0, 0) == EINVAL);
    page_list.length = 96 + kPage + 10;
    REQUIRE(roced_post_fast_register(b.qp, region, region->rkey, &mapping, 0, IBV_SEND_SIGNALED) == 0);
    REQUIRE(b.sent().status == kOk);
    CHECK(probe({0x9000, 96 + kPage + 10, region->rkey}) == kOk);
    CHECK_SAME(pages.part(3 * kPage + 4000, 96), local.part(0, 96));
    CHECK_SAME(pages.part(0, kPage), local.part(96, kPage));
    CHECK_SAME(pages.part(2 * kPage, 10), local.part(96 + kPage, 10));
    CHECK(all_equal(pages.part(2 * kPage + 10, kPage), 0));
  }
  SECTION("in order with other work, with a new list each time, and more lists than fit in the ring at once") {
    pages.fill(4);
    std::vector<ibv_sge> list(ROCED_MAX_SEGMENTS, pages.sge(0, 0));
    region = target.fast_region(ROCED_MAX_SEGMENTS);
    int full = 0;
    REQUIRE(b.move_to(IBV_QPS_SQD) == 0);
    for (size_t i = 0; i < 50; i++) {
      list.back() = pages.sge(i * 100, 100);
      const roced_mapping mapping{list.data(), ROCED_MAX_SEGMENTS, nullptr, 0, 0};
      while (roced_post_fast_register(b.qp, region, ibv_inc_rkey(region->lkey), &mapping, 0, 0) == ENOMEM) {
        if (full++ == 0) b.move_to(IBV_QPS_RTS);
      }
      b.post(IBV_WR_RDMA_WRITE, {{0, 100, region->lkey}}, local.sge(i * 100, 0));
      b.post(IBV_WR_LOCAL_INV, {}, {0, 0, region->lkey});
    }
    for (int i = 0; i < 100; i++) REQUIRE(b.sent().status == kOk);
    CHECK(full > 0);
    CHECK_SAME(local.part(0, 5000), pages.part(0, 5000));
  }
}

TEST_CASE_METHOD(Link, "a fast register that breaks a rule fails, and leaves the key as it was") {
  ibv_mr* region = target.fast_region(2);
  const uint32_t key = region->rkey;
  const ibv_sge page = remote.sge(0, kPage);
  SECTION("the region came from alloc_mr") {
    check_failed_on_target(b.fast_register(remote.mr, {page}, kEverything));
    CHECK(probe(remote.all()) == kOk);
  }
  SECTION("it is Free") {
    REQUIRE(b.fast_register(region, {page}, kEverything, 0, key) == kOk);
    check_failed_on_target(b.fast_register(region, {page}, kEverything, 0x1000));
    CHECK(probe({0, 8, key}) == kOk);
    return;
  }
  SECTION("it is in the QP's PD") {
    check_failed_on_target(b.fast_register(target.fast_region(2, ibv_alloc_pd(target.context)), {page}, kEverything));
  }
  SECTION("the new key has its index") {
    check_failed_on_target(b.fast_register(region, {page}, kEverything, 0, key ^ 0x100));
  }
  SECTION("the pages fit") {
    check_failed_on_target(b.fast_register(region, std::vector(GENERATE(3, 100'000), page), kEverything));
  }
  SECTION("remote write comes with local write") {
    check_failed_on_target(b.fast_register(region, {page}, kRemoteWrite));
  }
  SECTION("the range does not wrap") { check_failed_on_target(b.fast_register(region, {page}, 0, UINT64_MAX - 8)); }
  SECTION("each segment is registered memory") {
    check_failed_on_target(b.fast_register(region, {page, remote.sge(kPage, kPage + 1)}, kEverything));
  }
  SECTION("of the same PD") { check_failed_on_target(b.fast_register(region, {page, local.sge(0, 8)}, kEverything)); }
  SECTION("and writable, if the region is to be") {
    check_failed_on_target(b.fast_register(region, {page, target.buffer(8, 0).all()}, kLocalWrite));
  }
  CHECK(probe({0, 8, region->rkey}) == kRefused);
  connect(a, b);
  CHECK(b.invalidate(key) == kOk);  // still Free, under its old tag
  CHECK(ibv_dereg_mr(remote.mr) == 0);
}

// Local invalidate and send-with-invalidate have the same rules.
TEST_CASE_METHOD(Link, "invalidate") {
  const bool by_peer = GENERATE(false, true);
  const auto check_fails = [&](uint32_t key) {
    by_peer ? check_remote_invalidate_fails(key) : check_failed_on_target(b.invalidate(key));
  };
  const auto check_succeeds = [&](uint32_t key) {
    if (!by_peer) {
      CHECK(b.invalidate(key) == kOk);
      return;
    }
    b.receive({remote.sge(kPage, kPage)});
    CHECK(a.run(IBV_WR_SEND_WITH_INV, {local.sge(0, 3000)}, {0, 0, key}) == kOk);
    const ibv_wc wc = b.received();
    CHECK((wc.status == kOk && wc.wc_flags == IBV_WC_WITH_INV && wc.invalidated_rkey == key && wc.byte_len == 3000));
    CHECK_SAME(remote.part(kPage, 3000), local.part(0, 3000));
  };
  ibv_mr* region = target.fast_region();
  REQUIRE(b.fast_register(region, {remote.sge(0, kPage)}, kEverything) == kOk);
  const ibv_sge mapped{0, 8, region->rkey};

  SECTION("leaves it Free with its tag, and a Free target succeeds and does nothing") {
    check_succeeds(region->rkey);
    check_succeeds(region->rkey);
    check_succeeds(target.window(IBV_MW_TYPE_2)->rkey);
    CHECK(probe(mapped) == kRefused);
    return;
  }
  SECTION("makes a window let go of its region and its QP") {
    ibv_mw* window = target.window(IBV_MW_TYPE_2);
    const Buffer own = target.buffer(8);
    REQUIRE(b.bind(window, over(own, 0, 8)) == kOk);
    check_succeeds(window->rkey);
    CHECK(ibv_dereg_mr(own.mr) == 0);
    const Qp& another = target.add_qp();
    connect(initiator.add_qp(), another);
    CHECK(another.bind(window, over(remote, 0, 8)) == kOk);
  }
  SECTION("all 32 bits match") { check_fails(region->rkey ^ GENERATE(1U, 1U << 31)); }
  SECTION("not a region from reg_mr") {
    check_fails(remote.mr->rkey);
    CHECK(probe(remote.all()) == kOk);
  }
  SECTION("not a type 1 window") {
    ibv_mw* window = target.window(IBV_MW_TYPE_1);
    REQUIRE(b.bind(window, over(remote, 0, 8)) == kOk);
    check_fails(window->rkey);
    CHECK(probe(remote.through(window->rkey, 0, 8)) == kOk);
  }
  SECTION("in the same PD, even when Free") {
    ibv_pd* other = ibv_alloc_pd(target.context);
    check_fails(GENERATE(false, true) ? target.fast_region(1, other)->rkey : target.window(IBV_MW_TYPE_2, other)->rkey);
  }
  SECTION("with no window bound to it") {
    REQUIRE(b.bind(target.window(IBV_MW_TYPE_1), {region, 0, 8, kRemote}) == kOk);
    check_fails(region->rkey);
  }
  SECTION("a valid window only on the QP that bound it") {
    const Qp &peer = initiator.add_qp(), &binder = target.add_qp();
    connect(peer, binder);
    ibv_mw* window = target.window(IBV_MW_TYPE_2);
    REQUIRE(binder.bind(window, over(remote, 0, 8)) == kOk);
    check_fails(window->rkey);
    CHECK(peer.run(IBV_WR_RDMA_WRITE, {local.sge(0, 8)}, remote.through(window->rkey, 0, 8)) == kOk);
  }
  SECTION("a peer's needs a receive, and until then the key is unchanged") {
    connect(a, b, {.rnr_retries = 1});
    CHECK(a.run(IBV_WR_SEND_WITH_INV, {}, mapped) == IBV_WC_RNR_RETRY_EXC_ERR);
  }
  CHECK(probe(mapped) == kOk);
}

TEST_CASE_METHOD(Link, "read with invalidate fails as the READ or the invalidate would, with one completion") {
  ibv_mr* region = target.fast_region();
  REQUIRE(b.fast_register(region, {remote.all()}, kEverything) == kOk);
  const auto read = [&](const ibv_sge& sink, uint32_t rkey) {
    REQUIRE(roced_post_read_invalidate(b.qp, &sink, local.all().addr, rkey, 0, 0) == 0);
    return b.sent().status;
  };
  SECTION("the sink cannot be invalidated") {
    check_failed_on_target(read(remote.sge(0, 8), local.mr->rkey));
    CHECK_SAME(remote.part(0, 8), local.part(0, 8));
  }
  SECTION("the source is refused") { CHECK(read({0, 8, region->lkey}, 0) == kRefused); }
  CHECK(b.quiet());
  CHECK(probe({0, 8, region->rkey}) == kOk);
}

}  // namespace
}  // namespace roced::test
