// Regions that have no address in the program: device memory and the null region.
#include "tests/support/verbs.h"

namespace roced::test {
namespace {

ibv_dm* allocate(const Device& device, size_t length) {
  ibv_alloc_dm_attr wanted{length, 3, 0};
  return ibv_alloc_dm(device.context, &wanted);
}

TEST_CASE_METHOD(Link, "device memory: a peer reaches just the part that is registered, from offset 0") {
  ibv_dm* memory = allocate(target, 10000);
  REQUIRE(memory != nullptr);
  ibv_mr* region = ibv_reg_dm_mr(target.pd, memory, 1000, 6000, kEverything | IBV_ACCESS_ZERO_BASED);
  REQUIRE(region != nullptr);
  CHECK(a.run(IBV_WR_RDMA_WRITE, {local.sge(0, 5000)}, {8, 0, region->rkey}) == kOk);
  Bytes expected(10000), seen(10000);
  std::ranges::copy(local.part(0, 5000), expected.begin() + 1008);
  REQUIRE(ibv_memcpy_from_dm(seen.data(), memory, 0, seen.size()) == 0);
  CHECK_SAME(seen, expected);

  const uint64_t word = 41;
  REQUIRE(ibv_memcpy_to_dm(memory, 1000, &word, sizeof word) == 0);
  CHECK(a.run(IBV_WR_ATOMIC_FETCH_AND_ADD, {local.sge(0, 8)}, {0, 0, region->rkey}) == kOk);
  a.receive({local.sge(8, 8)});
  CHECK(b.run(IBV_WR_SEND, {{0, 8, region->lkey}}) == kOk);
  CHECK(a.received().status == kOk);
  CHECK(reinterpret_cast<uint64_t*>(local.bytes.data())[0] == 41);
  CHECK(reinterpret_cast<uint64_t*>(local.bytes.data())[1] == 42);
  CHECK(probe({5993, 8, region->rkey}) == kRefused);

  CHECK(ibv_free_dm(memory) == EBUSY);
  CHECK(ibv_dereg_mr(region) == 0);
  CHECK(ibv_free_dm(memory) == 0);
}

TEST_CASE_METHOD(Link, "device memory: bad sizes, ranges and flags are refused, and the limit can be reached") {
  ibv_device_attr_ex device{};
  REQUIRE(ibv_query_device_ex(target.context, nullptr, &device) == 0);
  for (const size_t length : {size_t{0}, device.max_dm_size + 1}) CHECK((!allocate(target, length) && errno == EINVAL));
  ibv_dm* memory = allocate(target, device.max_dm_size);
  REQUIRE(memory != nullptr);
  CHECK((!ibv_reg_dm_mr(target.pd, memory, 0, 8, kLocalWrite) && errno == EINVAL));
  CHECK((!ibv_reg_dm_mr(target.pd, memory, UINT64_MAX - 3, 8, IBV_ACCESS_ZERO_BASED) && errno == EINVAL));
  CHECK((!ibv_reg_dm_mr(initiator.pd, memory, 0, 8, IBV_ACCESS_ZERO_BASED) && errno == EINVAL));
  CHECK(ibv_memcpy_to_dm(memory, device.max_dm_size - 4, local.bytes.data(), 8) == EFAULT);
  CHECK(ibv_memcpy_from_dm(local.bytes.data(), memory, 2, 8) == EINVAL);
  ibv_mr* region = ibv_reg_dm_mr(target.pd, memory, 0, 8, IBV_ACCESS_ZERO_BASED);
  REQUIRE(region != nullptr);
  CHECK(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, kLocalWrite) == IBV_REREG_MR_ERR_CMD);

  for (int i = 1; i < 64; i++) REQUIRE(allocate(target, 4) != nullptr);
  CHECK((!allocate(target, 4) && errno == ENOMEM));
}

TEST_CASE_METHOD(Link, "the null region gives zeros and discards what arrives, whatever the address") {
  ibv_mr *source = ibv_alloc_null_mr(initiator.pd), *sink = ibv_alloc_null_mr(target.pd);
  REQUIRE((source != nullptr && sink != nullptr));
  const uint32_t length = GENERATE(8, 3000);
  const uint64_t address = GENERATE(uint64_t{0}, uint64_t{1} << 63);
  remote.fill(2);
  CHECK(a.run(IBV_WR_RDMA_WRITE, {{address, length, source->lkey}, local.sge(0, 16)}, remote.all()) == kOk);
  CHECK_SAME(remote.part(0, length), Bytes(length));
  CHECK_SAME(remote.part(length, 16), local.part(0, 16));

  b.receive({{address, length, sink->lkey}, remote.sge(0, 16)});
  CHECK(a.run(IBV_WR_SEND, {local.sge(0, length + 16)}) == kOk);
  CHECK(b.received().byte_len == length + 16);
  CHECK_SAME(remote.part(0, 16), local.part(length, 16));

  // What was discarded does not come back.
  CHECK(b.run(IBV_WR_RDMA_READ, {{address, length, sink->lkey}}, local.all()) == kOk);
  CHECK(b.run(IBV_WR_RDMA_WRITE, {{address, length, sink->lkey}}, local.all()) == kOk);
  CHECK_SAME(local.part(0, length), Bytes(length));

  CHECK(probe({address, 8, sink->lkey}) == kRefused);
  CHECK(probe({address, 8, sink->lkey}, IBV_WR_RDMA_READ) == kRefused);
  const uint32_t key = source->lkey;
  CHECK(ibv_dereg_mr(source) == 0);
  CHECK(a.run(IBV_WR_RDMA_WRITE, {{address, length, key}}, remote.all()) == IBV_WC_LOC_PROT_ERR);
}

TEST_CASE_METHOD(Link, "the null region makes a hole in a fast region") {
  ibv_mr *null = ibv_alloc_null_mr(target.pd), *fast = target.fast_region();
  REQUIRE(null != nullptr);
  REQUIRE(b.fast_register(fast, {remote.sge(0, 104), {0, 3000, null->lkey}, remote.sge(104, 96)},
                          kLocalWrite | kRemote) == kOk);
  CHECK(a.run(IBV_WR_RDMA_WRITE, {local.sge(0, 3200)}, {0, 0, fast->rkey}) == kOk);
  CHECK_SAME(remote.part(0, 104), local.part(0, 104));
  CHECK_SAME(remote.part(104, 96), local.part(3104, 96));
  CHECK(a.run(IBV_WR_ATOMIC_FETCH_AND_ADD, {local.sge(0, 8)}, {200, 0, fast->rkey}) == kOk);
  CHECK(a.run(IBV_WR_RDMA_READ, {local.sge(0, 3200)}, {0, 0, fast->rkey}) == kOk);
  CHECK_SAME(local.part(104, 3000), Bytes(3000));
  CHECK_SAME(local.part(3104, 96), remote.part(104, 96));
}

}  // namespace
}  // namespace roced::test
