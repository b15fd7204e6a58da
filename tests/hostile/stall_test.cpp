// Memory whose page faults do not end. Its owner is always a child, since a stuck transfer holds the lock on its
// address space.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <csignal>

#include "ipc/support/map_query.h"
#include "tests/hostile/bystander.h"
#include "tests/hostile/slow_file.h"

namespace roced::test {
namespace {

// Gives `call` memory whose page fault lasts until the file is released.
bool call_with_hung_memory(const SlowFile& file, const std::function<ssize_t(void*)>& call) {
  void* memory = map_slow(file.open());
  file.controls->hung = true;
  return call(memory) > 0;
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
  const auto before = resource_usage_of(*daemon);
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
  CHECK(eventually([&] { return resource_usage_of(*daemon) == before; }));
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

// Makes this process and its children see a kernel before 6.11, where protection is found by reading all mappings.
bool refuse_map_queries() {
  std::array<sock_filter, 6> code{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 3),
                                   BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[1])),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, _IOWR('f', 17, ipc::MapQuery), 0, 1),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{code.size(), code.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST_CASE("copies that keep a worker busy on the processor meet the same bound") {
  if (!need_root()) return;  // an unprivileged daemon would use process ids, which are quick
  CHECK(Child([] {
          if (!refuse_map_queries()) return false;
          const Daemon daemon;
          Link bystander(daemon), culprit(daemon);
          // Each piece of the list lies in another mapping than the one before, behind thousands of others.
          constexpr size_t kPages = 20000;
          const ipc::Mapping memory = ipc::Mapping::anonymous(kPages * kPage);
          const Buffer all = culprit.target.adopt(memory.data(), memory.size(), kEverything | IBV_ACCESS_ON_DEMAND);
          for (size_t page = 0; page < kPages; page += 2) mprotect(memory.data() + page * kPage, kPage, PROT_READ);
          std::vector<ibv_sge> list(ROCED_MAX_SEGMENTS);
          for (size_t i = 0; i < list.size(); i++) list[i] = all.sge((kPages - 1 - 2 * i) * kPage, 1);
          ibv_mr* region = culprit.target.fast_region(list.size());
          if (culprit.b.fast_register(region, list, kEverything) != kOk) return false;
          for (int i = 0; i < 32; i++)
            culprit.a.post(IBV_WR_RDMA_WRITE, {culprit.local.sge(0, list.size())}, {0, 0, region->rkey});
          return is_told_of_fatal(culprit.target) && bystander.probe(bystander.remote.sge(0, 8)) == kOk;
        }).succeeded());
}

TEST_CASE("one user's clients cannot take turns to hold up a worker") {
  const Daemon& daemon = Daemon::with_one_worker();
  const SlowFile file;
  if (!file) return;
  Bystander bystander(daemon);
  enum Step { kStarted, kReady, kMayPost, kPosted, kAllCutOff };
  const Shared<std::atomic<Step>> step;

  Child owner([&] {
    become_ordinary_user();
    const Device idle(0);
    std::deque<Link> links;
    std::vector<Buffer> slow(8);
    for (Buffer& buffer : slow) buffer = register_slow(links.emplace_back(daemon).target, file);
    *step = kReady;
    if (!eventually([&] { return *step == kMayPost; })) return false;
    for (size_t i = 0; i < slow.size(); i++)
      links[i].a.post(IBV_WR_RDMA_WRITE, {links[i].local.sge(0, 8)}, slow[i].sge(i * kPage, 8));
    *step = kPosted;
    if (!is_told_of_fatal(idle)) return false;
    *step = kAllCutOff;
    Link afresh(daemon);
    return afresh.probe(afresh.remote.sge(0, 8)) == IBV_WC_SUCCESS;
  });
  REQUIRE(eventually([&] { return *step == kReady; }));
  file.controls->hung = true;
  kill(daemon.pid(), SIGSTOP);  // so that it finds all the requests in one pass
  *step = kMayPost;
  const bool posted = eventually([&] { return *step == kPosted; });
  kill(daemon.pid(), SIGCONT);
  REQUIRE(posted);
  CHECK(eventually([&] { return *step == kAllCutOff; }));
  bystander.check_served();
  CHECK(daemon.logs("that user's memory"));
  file.controls->hung = false;
  CHECK(owner.succeeded());
  bystander.check_untouched();
}

TEST_CASE("a read of an event into memory that hangs holds up no worker") {
  Link link;
  ibv_comp_channel* channel = ibv_create_comp_channel(link.target.context);
  const Qp& receiver = link.target.add_qp(nullptr, channel);
  connect(link.a, receiver);
  const auto raise_event = [&] {
    receiver.receive();
    ibv_req_notify_cq(receiver.qp->recv_cq, 0);
    return link.a.run(IBV_WR_SEND, {});
  };
  const SlowFile file;
  if (!file) return;
  REQUIRE(raise_event() == IBV_WC_SUCCESS);
  Child reader([&] { return call_with_hung_memory(file, [&](void* memory) { return read(channel->fd, memory, 8); }); });
  REQUIRE(eventually([&] { return file.controls->kept_waiting != 0; }));
  CHECK(raise_event() == IBV_WC_SUCCESS);
  file.controls->hung = false;
  CHECK(reader.succeeded());
}

TEST_CASE("a write to the ring file from memory that hangs holds up no request") {
  ipc::Connection client(Daemon::with_one_worker().socket());
  std::vector<ipc::Fd> fds;
  client.call(ipc::Open{{}, 0, 0, 0}, {}, &fds);
  const ipc::CqCreated cq = client.call(ipc::CreateCq{{}, 4096, 0});
  const SlowFile file;
  if (!file) return;
  Child writer([&] {
    return call_with_hung_memory(file, [&](void* memory) { return pwrite(fds[0].get(), memory, 8, 1LL << 30); });
  });
  REQUIRE(eventually([&] { return file.controls->kept_waiting != 0; }));
  CHECK(Child([&] { return client.call(ipc::DestroyCq{{}, cq.handle}), true; }).succeeded());
  file.controls->hung = false;
  CHECK(writer.succeeded());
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
