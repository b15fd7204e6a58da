#include <fcntl.h>

#include "tests/support/verbs.h"

namespace roced::test {
namespace {

using Imported = std::unique_ptr<ibv_context, int (*)(ibv_context*)>;

Imported import_device(const ibv_context* context) {
  return {ibv_import_device(fcntl(context->cmd_fd, F_DUPFD_CLOEXEC, 0)), ibv_close_device};
}

TEST_CASE_METHOD(Link, "import: another process sends from a region and receives into it, with its own QPs") {
  // Small messages into heap memory are those that the library would otherwise copy for the daemon.
  Bytes heap = pattern(200, 3);
  const Buffer original = target.adopt(heap.data(), heap.size());
  const bool as_another_user = GENERATE(false, true);
  Child child([&] {
    if (as_another_user) become_ordinary_user();
    const Imported context = import_device(target.context);
    ibv_pd* pd = context ? ibv_import_pd(context.get(), target.pd->handle) : nullptr;
    ibv_mr* region = pd != nullptr ? ibv_import_mr(pd, original.mr->handle) : nullptr;
    if (region == nullptr || region->lkey != original.mr->lkey || region->length != heap.size()) return false;
    std::ranges::fill(heap, 0);  // the child's own copy, which is not the region
    const Qp one(pd, nullptr), other(pd, nullptr);
    connect(one, other);
    other.receive({original.sge(100, 100)});
    return one.run(IBV_WR_SEND, {original.sge(0, 100)}) == kOk && other.received().status == kOk;
  });
  REQUIRE(child.succeeded());
  CHECK_SAME(original.part(0, 100), Bytes(pattern(100, 3)));
  CHECK_SAME(original.part(100, 100), original.part(0, 100));
}

TEST_CASE_METHOD(Link, "import: objects go both ways, and each ends with the context that made it") {
  Imported context = import_device(target.context);
  REQUIRE(context != nullptr);
  CHECK(context->device == target.context->device);
  ibv_pd* theirs = ibv_alloc_pd(context.get());
  CHECK(theirs->handle != target.pd->handle);
  ibv_mr* region = ibv_reg_mr(theirs, remote.bytes.data(), kPage, kEverything);
  ibv_pd* pd = ibv_import_pd(target.context, theirs->handle);
  REQUIRE((region != nullptr && pd != nullptr));
  const ibv_sge range = remote.through(region->rkey, 0, 8);
  CHECK(probe(range, IBV_WR_RDMA_WRITE, pd) == kOk);
  CHECK(probe(range) == kRefused);

  ibv_mr* imported = ibv_import_mr(pd, region->handle);
  REQUIRE(imported != nullptr);
  CHECK(ibv_dereg_mr(imported) == EOPNOTSUPP);
  ibv_unimport_mr(imported);
  CHECK(probe(range, IBV_WR_RDMA_WRITE, pd) == kOk);
  CHECK((!ibv_import_mr(target.pd, region->handle) && errno == EINVAL));
  context.reset();
  CHECK(probe(range, IBV_WR_RDMA_WRITE, pd) == kRefused);
}

TEST_CASE_METHOD(Link, "import: device memory is the same bytes, and stays mapped after its owner frees it") {
  ibv_alloc_dm_attr wanted{64, 0, 0};
  ibv_dm* memory = ibv_alloc_dm(target.context, &wanted);
  const Imported context = import_device(target.context);
  REQUIRE((memory != nullptr && context != nullptr));
  const uint32_t handle = memory->handle;
  ibv_dm* imported = ibv_import_dm(context.get(), handle);
  REQUIRE(imported != nullptr);
  REQUIRE((ibv_memcpy_to_dm(memory, 0, local.bytes.data(), 64) == 0 && ibv_free_dm(memory) == 0));
  REQUIRE(ibv_memcpy_from_dm(remote.bytes.data(), imported, 0, 64) == 0);
  CHECK_SAME(remote.part(0, 64), local.part(0, 64));
  ibv_unimport_dm(imported);
  CHECK((!ibv_import_dm(context.get(), handle) && errno == ENOENT));
}

TEST_CASE_METHOD(Link, "import: nothing comes from outside the family") {
  const ipc::Fd stranger = ipc::make_sealed_memory("test", kPage);
  CHECK((!ibv_import_device(stranger.get()) && errno == ENOENT));
  const Device unrelated(1);
  ibv_pd* pd = ibv_alloc_pd(target.context);
  CHECK((!ibv_import_pd(unrelated.context, pd->handle) && errno == ENOENT));
  CHECK((!ibv_import_mr(unrelated.pd, remote.mr->handle) && errno == ENOENT));
}

TEST_CASE_METHOD(Link, "import: a shared PD has no windows or fast regions") {
  const Imported context = import_device(target.context);
  REQUIRE(context != nullptr);
  ibv_mw* window = target.window(IBV_MW_TYPE_2);
  CHECK((!ibv_import_pd(context.get(), target.pd->handle) && errno == EOPNOTSUPP));
  REQUIRE(ibv_dealloc_mw(window) == 0);
  ibv_pd* imported = ibv_import_pd(context.get(), target.pd->handle);
  REQUIRE(imported != nullptr);
  for (ibv_pd* pd : {imported, target.pd}) {
    CHECK((!ibv_alloc_mw(pd, IBV_MW_TYPE_1) && errno == EOPNOTSUPP));
    CHECK_THROWS(target.fast_region(1, pd));
  }
}

}  // namespace
}  // namespace roced::test
