#include <dlfcn.h>

#include <atomic>
#include <thread>

#include "tests/support/mock_device.h"
#include "tests/support/verbs.h"

namespace roced::test {
namespace {

using Catch::Contains;

const std::string kLibrary = ROCED_BUILD_DIR "/lib/libibverbs.so.1";

TEST_CASE("the library links no DPDK, and exports only verbs and the calls of libc that it watches") {
  CHECK_THAT(shell("ldd " + kLibrary).text, Contains("libibverbs-system.so") && !Contains("librte_"));
  CHECK(shell("nm -D --defined-only " + kLibrary +
              " | grep -Ev ' A |ibv_|roced_' | cut -d' ' -f3 | LC_ALL=C sort | xargs")
            .text == "brk madvise mmap mmap64 mremap munmap sbrk shmat shmdt syscall\n");
}

TEST_CASE("every public export of the system's library is ours, or cannot be given an object of ours") {
  const auto exports = [](const std::string& file) {
    return "<(nm -D --defined-only " + file +
           " | awk '/@@IBVERBS_1/ { sub(/@.*/, \"\", $3); print $3 }' | LC_ALL=C sort)";
  };
  CHECK(shell("LC_ALL=C comm -23 " + exports(ROCED_BUILD_DIR "/lib/libibverbs-system.so") + " " + exports(kLibrary) +
              " | xargs")
            .text ==
        "ibv_copy_ah_attr_from_kern ibv_copy_path_rec_from_kern ibv_copy_path_rec_to_kern ibv_copy_qp_attr_from_kern "
        "ibv_dofork_range ibv_dontfork_range ibv_get_sysfs_path ibv_read_sysfs_file\n");
}

TEST_CASE("a program that loads the library by name, as NCCL does, finds both our symbols and the system's") {
  Daemon::with_one_worker();
  void* library = dlopen("libibverbs.so.1", RTLD_NOW);
  REQUIRE(library != nullptr);
  CHECK(dlvsym(library, "ibv_open_device", "IBVERBS_1.1") == reinterpret_cast<void*>(ibv_open_device));
  CHECK(dlvsym(library, "verbs_register_driver_34", "IBVERBS_PRIVATE_34") != nullptr);
  CHECK(std::string(ibv_wc_status_str(IBV_WC_REM_ACCESS_ERR)) == "remote access error");
}

TEST_CASE("a real device shows beside ours, and its calls go to the system's library") {
  const MockDevice mock;
  if (!mock.works()) return;
  Daemon::with_one_worker();
  CHECK_THAT(mock.run(kRoce + " run -- ibv_devices"),
             Contains("roced0") && Contains("roced1") && Contains("rxe7") && Contains("0123456789abcdef"));
  CHECK(mock.run(kRoce + " run -- ibv_devinfo -d rxe7") == mock.run("ibv_devinfo -d rxe7"));
}

TEST_CASE_METHOD(Link, "a verb that is not implemented gives EOPNOTSUPP") {
  const auto unsupported = [](const void* result) {
    return result == nullptr && std::exchange(errno, 0) == EOPNOTSUPP;
  };
  ibv_ece ece{};
  CHECK(unsupported(ibv_reg_dmabuf_mr(target.pd, 0, 1, 0, -1, 0)));
  CHECK(ibv_query_ece(b.qp, &ece) == EOPNOTSUPP);
  CHECK(ibv_set_ece(b.qp, &ece) == EOPNOTSUPP);
  CHECK(ibv_query_qp_data_in_order(b.qp, IBV_WR_RDMA_WRITE, 0) == 0);
  for (const ibv_qp_type type : {IBV_QPT_RAW_PACKET, IBV_QPT_DRIVER}) {
    ibv_qp_init_attr wanted{nullptr, b.qp->send_cq, b.qp->recv_cq, nullptr, {1, 1, 1, 1, 0}, type, 0};
    CHECK(unsupported(ibv_create_qp(target.pd, &wanted)));
  }
}

TEST_CASE_METHOD(Link, "threads share a context, a QP and a CQ") {
  constexpr size_t kThreads = 4, kEach = 1000;
  std::array<std::atomic<int>, kThreads * kEach> completions{};
  std::atomic<size_t> completed = 0, posted = 0, faults = 0;
  const auto poll = [&] {
    ibv_wc wc{};
    if (ibv_poll_cq(a.qp->send_cq, 1, &wc) != 1) return;
    faults += wc.status != IBV_WC_SUCCESS ? 1 : 0;
    completions.at(wc.wr_id)++;
    completed++;
  };
  const auto work = [&](size_t thread) {
    for (size_t i = thread * kEach; i < (thread + 1) * kEach; i++) {
      while (posted > completed + 200) poll();
      ibv_send_wr wr{};
      wr.wr_id = i;
      wr.wr.rdma = {remote.sge(2 * i, 0).addr, remote.mr->rkey};
      posted++;
      faults += a.post(wr, {local.sge(2 * i, 2)}) != 0 ? 1 : 0;
      if (i % 20 != 0) continue;
      Bytes own(3 * kPage);
      faults += ibv_dereg_mr(initiator.adopt(own.data(), own.size()).mr) != 0 ? 1 : 0;
      faults += ibv_destroy_cq(ibv_create_cq(initiator.context, 1, nullptr, nullptr, 0)) != 0 ? 1 : 0;
    }
    eventually([&] { return poll(), completed == completions.size(); });
  };
  std::vector<std::jthread> threads;
  for (size_t thread = 0; thread < kThreads; thread++) threads.emplace_back(work, thread);
  threads.clear();
  CHECK(faults == 0);
  CHECK(std::ranges::all_of(completions, [](const auto& count) { return count == 1; }));
  CHECK_SAME(remote.part(0, 2 * completions.size()), local.part(0, 2 * completions.size()));
}

}  // namespace
}  // namespace roced::test
