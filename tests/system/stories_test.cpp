// The four questions of docs/keys.md, each told from end to end.
#include <atomic>
#include <bitset>
#include <set>
#include <unordered_map>

#include "tests/support/verbs.h"

namespace roced::test {
namespace {

TEST_CASE_METHOD(Link, "which key does an invalidate name?") {
  // A storage target fast-registers a buffer for its own use only. The region has one key, whatever its rights.
  ibv_mr* region = target.fast_region();
  REQUIRE(b.fast_register(region, {remote.sge(0, kPage)}, kLocalWrite) == kOk);
  CHECK(region->rkey == region->lkey);
  CHECK(b.run(IBV_WR_RDMA_READ, {{0, 8, region->lkey}}, local.all()) == kOk);

  // It can invalidate that key, and register the region again.
  REQUIRE(b.invalidate(region->lkey) == kOk);
  REQUIRE(b.fast_register(region, {remote.sge(kPage, kPage)}, kLocalWrite) == kOk);

  // A peer learns the key. It can neither use it nor kill it.
  CHECK(probe({0, 8, region->rkey}) == kRefused);
  target.events();
  check_remote_invalidate_fails(region->rkey);
  connect(a, b);
  CHECK(b.run(IBV_WR_RDMA_READ, {{0, 8, region->lkey}}, local.all()) == kOk);
  CHECK_SAME(remote.part(kPage, 8), local.part(0, 8));

  // A window without remote rights is no different.
  ibv_mw* window = target.window(IBV_MW_TYPE_2);
  REQUIRE(b.bind(window, over(remote, 0, 8, 0)) == kOk);
  check_remote_invalidate_fails(window->rkey);
  CHECK(ibv_dereg_mr(remote.mr) == EBUSY);
}

TEST_CASE("must a bind change the tag?") {
  SECTION("no: all 256 tags bind, the previous one included, whatever the upper bits") {
    Link link;
    ibv_mw* window = link.target.window(IBV_MW_TYPE_2);
    for (uint32_t round = 0; round < 512; round++) {
      REQUIRE(link.b.bind(window, over(link.remote, round, 1), 0xABCDEF00 | round / 2) == kOk);
      REQUIRE((window->rkey & 0xFF) == round / 2);
      REQUIRE(link.a.run(IBV_WR_RDMA_WRITE, {link.local.sge(round, 1)}, link.remote.through(window->rkey, round, 1)) ==
              kOk);
      REQUIRE(link.b.invalidate(window->rkey) == kOk);
    }
    CHECK_SAME(link.remote.part(0, 512), link.local.part(0, 512));
  }
  SECTION("yet a WRITE that began under the old binding fails under the new one") {
    // Its last packet carries an immediate, so it waits until the target posts a receive.
    Link link;
    ibv_mw* window = link.target.window(IBV_MW_TYPE_2);
    REQUIRE(link.b.bind(window, over(link.remote, 0, 2048)) == kOk);
    link.a.post(IBV_WR_RDMA_WRITE_WITH_IMM, {link.local.sge(0, 2048)}, link.remote.through(window->rkey, 0, 0));
    REQUIRE(eventually([&] { return std::atomic_ref(link.remote.bytes[1023]) != 0; }));

    REQUIRE(link.b.invalidate(window->rkey) == kOk);
    REQUIRE(link.b.bind(window, over(link.remote, 0, 2048), window->rkey) == kOk);
    link.b.receive();
    CHECK(link.a.sent().status == kRefused);
    CHECK(all_equal(link.remote.part(1024, 1024), 0));
    CHECK_THAT(link.daemon.roce("keys explain " + std::to_string(window->rkey)).text,
               Catch::Contains("after this operation began"));
  }
  SECTION("a new packet with a repeated key cannot be told apart, so --strict-keys does not let a key repeat") {
    const Daemon strict("--strict-keys");
    Link link(strict);
    ibv_mw* window = link.target.window(IBV_MW_TYPE_2);
    ibv_mr* region = link.target.fast_region();
    REQUIRE(link.b.bind(window, over(link.remote, 0, 8)) == kOk);
    REQUIRE(link.b.fast_register(region, {link.remote.all()}, 0) == kOk);
    REQUIRE(link.b.invalidate(window->rkey) == kOk);
    REQUIRE(link.b.invalidate(region->rkey) == kOk);

    link.check_failed_on_target(link.b.bind(window, over(link.remote, 0, 8), window->rkey));
    connect(link.a, link.b);
    link.check_failed_on_target(link.b.fast_register(region, {link.remote.all()}, 0, 0, region->rkey));
    connect(link.a, link.b);
    link.check_failed_on_target(link.b.bind(window, over(link.remote, 0, 8), ibv_inc_rkey(window->rkey) ^ 0x100));
    CHECK(strict.count("/key_refusals/repeated_tag") == 2);
    CHECK(strict.count("/key_refusals/foreign_index") == 1);
  }
}

// One region, so that every I/O gets the same one if the pool allows it.
struct Pooled : Link {
  ~Pooled() { roced_destroy_pool(pool); }

  ibv_mr* map(const ibv_sge& buffer, unsigned flags = IBV_SEND_SIGNALED) const {
    const roced_mapping mapping{&buffer, 1, nullptr, 0, kLocalWrite | kRemoteWrite};
    return roced_pool_map(pool, b.qp, &mapping, 0, flags);
  }

  roced_pool* pool = roced_create_pool(target.pd, 1, 1);
};

TEST_CASE_METHOD(Pooled, "can a late peer overwrite the next owner of a pooled key?") {
  // A peer is given a key for one I/O, and is too slow. The I/O is abandoned and the key given back.
  ibv_mr* first = map(remote.sge(0, kPage));
  REQUIRE(b.sent().status == kOk);
  const uint32_t late_key = first->rkey;
  REQUIRE(roced_pool_put(pool, first, nullptr) == 0);

  // Others use the pool, at the same address, for long enough that a tag would have come round twice.
  for (int io = 0; io < 600; io++) {
    ibv_mr* next = map(remote.sge(kPage, kPage));
    REQUIRE(b.sent().status == kOk);
    REQUIRE(probe({0, 8, late_key}) == kRefused);
    REQUIRE(roced_pool_put(pool, next, nullptr) == 0);
  }
  CHECK(all_equal(remote.bytes, 0));

  // Keys that the device chooses do not come round either.
  std::set<uint32_t> keys;
  for (int i = 0; i < 2000; i++) {
    ibv_mr* region = target.adopt(remote.bytes.data(), 8).mr;
    keys.insert(region->rkey);
    ibv_dereg_mr(region);
  }
  CHECK(keys.size() == 2000);
}

TEST_CASE_METHOD(Link, "what is read-with-invalidate, and why is there no write-with-invalidate?") {
  // A server pulls a client's data into a buffer that it registered for this one READ.
  ibv_mr* sink = target.fast_region();
  REQUIRE(b.fast_register(sink, {remote.all()}, kEverything) == kOk);
  const ibv_sge whole{0, 2 * kPage, sink->lkey};
  const uint64_t frames = daemon.count("/workers/0/frames_sent");
  REQUIRE(roced_post_read_invalidate(b.qp, &whole, local.all().addr, local.mr->rkey, 77, IBV_SEND_SIGNALED) == 0);

  // There is one completion, and the wire saw only a READ: a request and eight responses.
  const ibv_wc wc = b.sent();
  CHECK((wc.status == kOk && wc.opcode == IBV_WC_RDMA_READ && wc.wr_id == 77 && wc.byte_len == 2 * kPage));
  CHECK(b.quiet());
  CHECK(daemon.count("/workers/0/frames_sent") == frames + 9);
  CHECK_SAME(remote.bytes, local.bytes);

  // It is the reader's own key that is dead, as an rkey and an lkey alike. The client's is untouched.
  CHECK(probe({0, 8, sink->rkey}) == kRefused);
  CHECK(b.run(IBV_WR_RDMA_READ, {whole}, local.all()) == IBV_WC_LOC_PROT_ERR);
  connect(a, b);
  CHECK(b.run(IBV_WR_RDMA_READ, {remote.all()}, local.all()) == kOk);

  // A WRITE has no completion at the target to report an invalidation in, so a SEND follows it.
  REQUIRE(b.fast_register(sink, {remote.all()}, kEverything) == kOk);
  b.receive();
  a.post(IBV_WR_RDMA_WRITE, {local.fill(9).all()}, {0, 0, sink->rkey});
  a.post(IBV_WR_SEND_WITH_INV, {}, {0, 0, sink->rkey});
  CHECK(b.received().invalidated_rkey == sink->rkey);
  CHECK_SAME(remote.bytes, local.bytes);
  CHECK(probe({0, 8, sink->rkey}) == kRefused);
}

TEST_CASE_METHOD(Pooled, "a key given back to the pool is dead, whatever the caller shows for it") {
  const bool registered = GENERATE(true, false);
  if (!registered) REQUIRE(b.move_to(IBV_QPS_SQD) == 0);
  ibv_mr* region = map(remote.all());
  const uint32_t key = region->rkey;
  CHECK(map(remote.all()) == nullptr);
  CHECK(errno == EAGAIN);
  CHECK(roced_destroy_pool(pool) == EBUSY);
  CHECK(roced_pool_put(pool, remote.mr, nullptr) == EINVAL);

  ibv_wc shown{};
  if (registered) {
    shown = b.sent();
    SECTION("an unrelated completion") {}
    SECTION("an immediate that happens to equal the key") {
      ibv_send_wr wr{};
      wr.opcode = IBV_WR_SEND_WITH_IMM;
      wr.imm_data = key;
      b.receive();
      a.post(wr);
      shown = b.received();
    }
    SECTION("an invalidate that was flushed") {
      b.move_to(IBV_QPS_ERR);
      b.post(IBV_WR_LOCAL_INV, {}, {0, 0, key});
      shown = b.sent();
    }
    SECTION("a peer's invalidate") {
      b.receive();
      a.post(IBV_WR_SEND_WITH_INV, {}, {0, 0, key});
      shown = b.received();
    }
  }
  REQUIRE(roced_pool_put(pool, region, &shown) == 0);
  if (!registered) {
    REQUIRE(b.move_to(IBV_QPS_RTS) == 0);
    CHECK(b.sent().status == IBV_WC_MW_BIND_ERR);
  }
  CHECK(probe({0, 8, key}) == kRefused);
  CHECK(roced_pool_put(pool, region, &shown) == EINVAL);
}

// Random indexes alone would repeat about a hundred times in this many regions.
TEST_CASE_METHOD(Link, "a pool hands out no key twice in 2^24 mappings") {
  constexpr uint32_t kRegions = 64, kMappings = (1U << 24) + kRegions;
  roced_pool* pool = roced_create_pool(target.pd, kRegions, 1);
  const ibv_sge buffer = remote.all();
  const roced_mapping mapping{&buffer, 1, nullptr, 0, kLocalWrite};
  std::unordered_map<uint32_t, std::bitset<256>> tags_by_index;
  uint32_t repeats = 0, faults = 0;
  for (uint32_t mapped = 0, returned = 0; returned < kMappings && faults == 0;) {
    for (; mapped < kMappings && mapped - returned < kRegions; mapped++) {
      ibv_mr* region = roced_pool_map(pool, b.qp, &mapping, 0, 0);
      if (region == nullptr) FAIL("roced_pool_map: errno " << errno);
      auto seen = tags_by_index[region->rkey >> 8][region->rkey & 0xFF];
      repeats += seen ? 1 : 0;
      seen = true;
      ibv_send_wr wr{};
      wr.wr_id = address_of(region);
      wr.opcode = IBV_WR_LOCAL_INV;
      wr.invalidate_rkey = region->rkey;
      faults += b.post(wr) != 0 ? 1 : 0;
    }
    std::array<ibv_wc, kRegions> done{};
    for (const ibv_wc& wc : std::span(done).first(ibv_poll_cq(b.qp->send_cq, kRegions, done.data()))) {
      faults += wc.status != kOk || roced_pool_put(pool, reinterpret_cast<ibv_mr*>(wc.wr_id), &wc) != 0 ? 1 : 0;
      returned++;
    }
  }
  CHECK(faults == 0);
  CHECK(repeats == 0);
  CHECK(roced_destroy_pool(pool) == 0);
}

}  // namespace
}  // namespace roced::test
