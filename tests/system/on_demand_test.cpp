#include <sys/mman.h>

#include "tests/system/other_qps.h"

namespace roced::test {
namespace {

constexpr unsigned kOnDemand = kEverything | IBV_ACCESS_ON_DEMAND;

void map_anew(uint8_t* address, size_t bytes, int protection = PROT_READ | PROT_WRITE) {
  REQUIRE(mmap(address, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == address);
}

bool is_resident(uint8_t* page) {
  unsigned char state = 0;
  return mincore(page, kPage, &state) == 0 && (state & 1) != 0;
}

TEST_CASE_METHOD(Link, "an on-demand region follows the address space, and its page protection") {
  const ipc::Mapping memory = ipc::Mapping::anonymous(4 * kPage);
  uint8_t* page = memory.data() + kPage;
  map_anew(page, kPage, PROT_NONE);
  const bool implicit = GENERATE(false, true);
  const ibv_mr* region =
      ibv_reg_mr(target.pd, implicit ? nullptr : memory.data(), implicit ? SIZE_MAX : memory.size(), kOnDemand);
  REQUIRE(region != nullptr);
  CHECK_FALSE(is_resident(memory.data()));
  const ibv_sge range{address_of(page), 100, region->rkey};
  CHECK(probe(range, IBV_WR_RDMA_READ) == IBV_WC_REM_ACCESS_ERR);

  map_anew(page, kPage);
  CHECK(probe(range) == IBV_WC_SUCCESS);
  CHECK_SAME(std::span(page, 100), local.part(0, 100));

  map_anew(page, kPage, PROT_READ);
  CHECK(probe(range) == IBV_WC_REM_ACCESS_ERR);
  CHECK(probe({range.addr, 8, range.lkey}, IBV_WR_ATOMIC_FETCH_AND_ADD) == IBV_WC_REM_ACCESS_ERR);
  CHECK(all_equal({page, kPage}, 0));
  CHECK(probe(range, IBV_WR_RDMA_READ) == IBV_WC_SUCCESS);
  CHECK(all_equal(local.part(0, 100), 0));
}

TEST_CASE_METHOD(Link, "ibv_advise_mr faults pages in, and checks what it is given") {
  const Buffer buffer = target.buffer(8 * kPage, kOnDemand), read_only = target.buffer(kPage, IBV_ACCESS_ON_DEMAND);
  const auto advise = [&](ibv_sge range, ibv_advise_mr_advice advice = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
                          ibv_pd* pd = nullptr) {
    return ibv_advise_mr(pd != nullptr ? pd : target.pd, advice, IBV_ADVISE_MR_FLAG_FLUSH, &range, 1);
  };
  CHECK(advise(buffer.all(), IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) == 0);
  CHECK_FALSE(is_resident(&buffer.bytes[kPage]));
  CHECK(advise(buffer.sge(kPage + 1, 1)) == 0);
  const bool was_faulted_in = is_resident(&buffer.bytes[kPage]);
  CHECK(advise(buffer.sge(1, 8 * kPage)) == EFAULT);
  CHECK(advise(remote.all()) == EFAULT);
  CHECK(advise(read_only.all()) == EPERM);
  CHECK(advise(buffer.all(), IBV_ADVISE_MR_ADVICE_PREFETCH, ibv_alloc_pd(target.context)) == EPERM);
  if (madvise(nullptr, 0, MADV_POPULATE_WRITE) != 0) return skip("faulting pages in needs Linux 5.14");
  CHECK(was_faulted_in);
}

TEST_CASE("atomics lose no update across workers, overlapping regions and both memory paths") {
  const Daemon* daemon = Daemon::with_workers(2);
  if (daemon == nullptr) return;
  constexpr uint64_t kRounds = 100, kDepth = 200;
  Link link(*daemon);
  const Buffer mapped = link.target.adopt(roced_alloc(kPage), kPage);
  const std::array regions{mapped, link.target.adopt(mapped.bytes.data(), kPage, kOnDemand),
                           link.target.adopt(mapped.bytes.data(), 8)};
  // Made in this order, the responders are spread over both workers.
  std::array<const Qp*, 6> senders{};
  for (const Qp*& sender : senders) sender = &link.initiator.add_qp();
  for (const Qp* sender : senders) connect(*sender, link.target.add_qp());
  for (uint64_t round = 0; round < kRounds; round++) {
    for (uint64_t n = 0; n < kDepth * senders.size(); n++) {
      senders[n % 6]->post(IBV_WR_ATOMIC_FETCH_AND_ADD, {link.local.sge(0, 8)}, regions[(n + round) % 3].sge(0, 8));
    }
    for (uint64_t n = 0; n < kDepth * senders.size(); n++) REQUIRE(senders[n % 6]->sent().status == IBV_WC_SUCCESS);
  }
  CHECK(*reinterpret_cast<uint64_t*>(mapped.bytes.data()) == kRounds * kDepth * senders.size());
}

}  // namespace
}  // namespace roced::test
