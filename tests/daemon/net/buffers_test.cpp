// Freeing frames in each form that a DPDK driver may give them.
#include "daemon/net/queues/buffers.h"

#include "daemon/net/dpdk/eal.h"
#include "tests/support/common.h"

namespace roced::test {
namespace {

constexpr uint32_t kPoolFrames = 512;

struct Pools {
  Pools() {
    static const net::Eal eal({}, 32);
    first = net::make_pool("first", {kPoolFrames, 2048, false});
    second = net::make_pool("second", {kPoolFrames, 2048, false});
  }
  Pools(const Pools&) = delete;
  Pools& operator=(const Pools&) = delete;
  ~Pools() {
    for (rte_mempool* pool : {first, second}) rte_mempool_free(pool);
  }

  // Frees the buffer in a burst with ordinary ones of the same link.
  void free_in_burst(rte_mbuf* buffer, size_t place) const {
    std::array<net::Frame, 3> burst{};
    for (size_t i = 0; i < burst.size(); i++) burst[i].buffer = i == place ? buffer : rte_pktmbuf_alloc(first);
    net::free_frames(burst);
  }

  rte_mempool *first, *second;
};

TEST_CASE_METHOD(Pools, "a driver gets back the memory that it lent to frames") {
  const size_t place = GENERATE(0, 2);
  // As in mlx5's multi-packet receive queue: frames lie in one buffer, and share its count of references.
  std::array<uint8_t, 4096> lent{};
  int returned = 0;
  rte_mbuf_ext_shared_info shared{[](void* /*memory*/, void* count) { ++*static_cast<int*>(count); }, &returned, 2};
  for (const size_t offset : {0, 2048}) {
    CHECK(returned == 0);
    rte_mbuf* buffer = rte_pktmbuf_alloc(first);
    rte_pktmbuf_attach_extbuf(buffer, &lent[offset], RTE_BAD_IOVA, 2048, &shared);
    free_in_burst(buffer, place);
  }
  CHECK(returned == 1);
  CHECK(rte_mempool_avail_count(first) == kPoolFrames);
  rte_mempool_obj_iter(
      first,
      [](rte_mempool* /*pool*/, void* /*unused*/, void* buffer, unsigned /*index*/) {
        REQUIRE(RTE_MBUF_DIRECT(static_cast<rte_mbuf*>(buffer)));
      },
      nullptr);
}

TEST_CASE_METHOD(Pools, "a frame that is a clone, has another holder or is from another pool is freed as that") {
  const size_t place = GENERATE(0, 2);
  rte_mbuf* original = rte_pktmbuf_alloc(first);
  free_in_burst(rte_pktmbuf_clone(original, first), place);
  CHECK(rte_mbuf_refcnt_read(original) == 1);

  rte_mbuf_refcnt_set(original, 2);
  free_in_burst(original, place);
  CHECK(rte_mempool_avail_count(first) == kPoolFrames - 1);
  free_in_burst(original, place);

  free_in_burst(rte_pktmbuf_alloc(second), place);
  CHECK(rte_mempool_avail_count(first) == kPoolFrames);
  CHECK(rte_mempool_avail_count(second) == kPoolFrames);
}

}  // namespace
}  // namespace roced::test
