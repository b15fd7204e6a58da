// Memory on the copied path whose page faults do not end. The client that owns it is always a child, since a stuck
// transfer holds the lock on its address space.
#include <fcntl.h>
#include <sys/mman.h>

#include <csignal>

#include "tests/hostile/bystander.h"
#include "tests/hostile/slow_file.h"

namespace roced::test {
namespace {

Buffer register_slow(const Device& device, const SlowFile& file) {
  const ipc::Fd fd = file.open();
  void* memory = mmap(nullptr, SlowFile::kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd.get(), 0);
  madvise(memory, SlowFile::kBytes, MADV_RANDOM);
  const Buffer buffer = device.adopt(memory, SlowFile::kBytes);
  madvise(memory, SlowFile::kBytes, MADV_DONTNEED);
  posix_fadvise(fd.get(), 0, 0, POSIX_FADV_DONTNEED);
  return buffer;
}

bool is_told_of_fatal(const Device& device) {
  return eventually([&] { return std::ranges::count(device.events(), IBV_EVENT_DEVICE_FATAL) != 0; });
}

TEST_CASE("memory that hangs costs its owner the device, and nobody else anything") {
  const auto [opcode, bytes, workers] =
      GENERATE(table<ibv_wr_opcode, size_t, int>({{IBV_WR_RDMA_WRITE, 100, 1},
                                                  {IBV_WR_RDMA_WRITE, 2 * kPage, 1},
                                                  {IBV_WR_RDMA_READ, 2 * kPage, 1},
                                                  {IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 2},
                                                  {IBV_WR_RDMA_WRITE, 2 * kPage, 2}}));
  CAPTURE(opcode, bytes, workers);
  const Daemon* daemon = Daemon::with_workers(workers);
  if (daemon == nullptr) return;
  const SlowFile file;
  if (!file) return;
  Bystander bystander(*daemon);
  const auto before = holdings_of(*daemon);
  struct Steps {
    std::atomic<bool> told, revoked;
  };
  const Shared<Steps> steps;

  Child owner([&, opcode = opcode, bytes = bytes] {
    const Link link(*daemon);
    const Buffer slow = register_slow(link.target, file);
    ibv_mw* window = link.target.window(IBV_MW_TYPE_1);
    file.controls->hung = true;
    link.a.post(opcode, {link.local.sge(0, bytes)}, slow.sge(0, bytes));
    steps->told = is_told_of_fatal(link.target);
    steps->revoked = ibv_dealloc_mw(window) == 0;
    // What lands late is what was sent, not what the worker has handled since.
    const bool sent_only =
        std::ranges::equal(slow.part(0, bytes), link.local.part(0, bytes),
                           [](uint8_t landed, uint8_t sent) { return landed == 0 || landed == sent; });
    return opcode != IBV_WR_RDMA_WRITE || (sent_only && !all_equal(slow.part(0, bytes), 0));
  });
  REQUIRE(eventually([&] { return file.controls->kept_waiting != 0; }));
  bystander.check_served();
  REQUIRE(eventually([&] { return steps->told.load(); }));
  for (int round = 0; round < 20; round++) bystander.check_served();
  CHECK(bystander.a.run(IBV_WR_ATOMIC_FETCH_AND_ADD, {bystander.local.sge(0, 8)}, bystander.copied.sge(0, 8)) ==
        IBV_WC_SUCCESS);
  CHECK(daemon->logs("cut off process " + std::to_string(owner.pid())));
  CHECK_FALSE(steps->revoked);

  bystander.check_served();
  file.controls->hung = false;
  CHECK(owner.succeeded());
  CHECK(steps->revoked);
  bystander.check_untouched();
  CHECK(eventually([&] { return holdings_of(*daemon) == before; }));
}

TEST_CASE("page faults that are each short of the bound add up to it") {
  const Daemon& daemon = Daemon::with_one_worker();
  const SlowFile file;
  if (!file) return;
  CHECK(Child([&] {
          const Link link(daemon);
          const Buffer slow = register_slow(link.target, file);
          file.controls->delay_ms = 5;
          if (link.a.run(IBV_WR_RDMA_WRITE, {link.local.sge(0, 8)}, slow.sge(0, 8)) != IBV_WC_SUCCESS) return false;
          file.controls->delay_ms = 60;
          for (size_t page = 1; page < 100; page++)
            link.a.post(IBV_WR_RDMA_WRITE, {link.local.sge(0, 8)}, slow.sge(page * kPage, 8));
          return is_told_of_fatal(link.target);
        }).succeeded());
}

TEST_CASE("a daemon with a transfer stuck still stops when asked") {
  Daemon daemon;
  const SlowFile file;
  if (!file) return;
  const Child owner([&] {
    const Link link(daemon);
    const Buffer slow = register_slow(link.target, file);
    file.controls->hung = true;
    link.a.post(IBV_WR_RDMA_WRITE, {link.local.all()}, slow.sge(0, 2 * kPage));
    return pause() == 0;
  });
  REQUIRE(eventually([&] { return file.controls->kept_waiting != 0; }));
  kill(daemon.pid(), SIGTERM);
  CHECK(eventually([&] { return !std::filesystem::exists(daemon.socket()); }));
  file.controls->hung = false;
  CHECK(daemon.stop(0) == 0);
}

}  // namespace
}  // namespace roced::test
