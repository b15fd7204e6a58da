// Memory whose page faults do not end. Its owner is always a child, since a stuck fault may hold the lock on its
// address space.
#include <csignal>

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

// Its retries would be used up in about 130 ms.
constexpr Path kImpatient{.timeout = 12};

TEST_CASE("memory that hangs holds up only the QPs that use it, and its owner keeps the device") {
  const auto [opcode, bytes, workers] =
      GENERATE(table<ibv_wr_opcode, size_t, int>({{IBV_WR_RDMA_WRITE, 100, 1},
                                                  {IBV_WR_SEND, 2 * kPage, 1},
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
  const uint64_t stalled = daemon->count("/stalled_clients");
  const Shared<std::atomic<bool>> others_work;

  Child owner([&, opcode = opcode, bytes = bytes] {
    Link link(*daemon, kImpatient);
    const Buffer slow = register_slow(link.target, file), mapped = link.target.adopt(roced_alloc(kPage), kPage);
    const Qp &other = link.initiator.add_qp(), &other_peer = link.target.add_qp();
    connect(other, other_peer);
    link.b.receive({slow.all()});
    file.controls->hung = true;
    link.a.post(opcode, {link.local.sge(0, bytes)}, slow.sge(0, bytes));
    *others_work = eventually([&] { return file.controls->kept_waiting != 0; }) &&
                   other.run(IBV_WR_RDMA_WRITE, {link.local.sge(0, 8)}, mapped.sge(0, 8)) == kOk && link.a.quiet() &&
                   link.b.quiet();
    const bool is_atomic = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    return link.a.sent().status == kOk && link.target.events().empty() &&
           (is_atomic ? all_equal(link.local.part(0, bytes), 0)
                      : std::ranges::equal(slow.part(0, bytes), link.local.part(0, bytes)));
  });
  REQUIRE(eventually([&] { return others_work->load(); }));
  // Far more RNR NAKs than the peer has retries.
  const uint64_t naks = daemon->total("rnr_naks_sent");
  CHECK(eventually([&] { return bystander.check_served(), daemon->total("rnr_naks_sent") > naks + 8; }));
  CHECK(daemon->count("/stalled_clients") == stalled + 1);

  file.controls->hung = false;
  CHECK(owner.succeeded());
  bystander.check_untouched();
  CHECK(eventually([&] { return resource_usage_of(*daemon) == before; }));
}

TEST_CASE("a call that takes memory back waits for a copy that hangs, and holds up no other client") {
  enum How { kDeregister, kDeallocate, kInvalidate, kReset, kDestroy };
  const How how = GENERATE(kDeregister, kDeallocate, kInvalidate, kReset, kDestroy);
  CAPTURE(how);
  const Daemon& daemon = Daemon::with_one_worker();
  const SlowFile file;
  if (!file) return;
  Bystander bystander(daemon);
  const Shared<std::atomic<bool>> began, returned;

  Child owner([&] {
    const Link link(daemon);
    const Buffer slow = register_slow(link.target, file);
    ibv_mw* window = link.target.window(IBV_MW_TYPE_2);
    if (how != kDeregister && link.b.bind(window, over(slow, 0, kPage)) != kOk) return false;
    file.controls->hung = true;
    link.a.post(IBV_WR_RDMA_WRITE, {link.local.sge(0, 100)},
                slow.through(how == kDeregister ? slow.mr->rkey : window->rkey, 0, 100));
    *began = eventually([&] { return file.controls->kept_waiting != 0; });
    const int result = how == kDeregister   ? ibv_dereg_mr(slow.mr)
                       : how == kDeallocate ? ibv_dealloc_mw(window)
                       : how == kInvalidate ? link.b.invalidate(window->rkey)
                       : how == kReset      ? link.b.move_to(IBV_QPS_RESET)
                                            : ibv_destroy_qp(link.b.qp);
    *returned = true;
    return result == 0 && std::ranges::equal(slow.part(0, 100), link.local.part(0, 100));
  });
  REQUIRE(eventually([&] { return began->load(); }));
  for (int round = 0; round < 200; round++) bystander.check_served();
  CHECK_FALSE(*returned);
  file.controls->hung = false;
  CHECK(owner.succeeded());
}

TEST_CASE("a client that is killed while its memory hangs leaves nothing behind") {
  const Daemon& daemon = Daemon::with_one_worker();
  const SlowFile file;
  if (!file) return;
  Bystander bystander(daemon);
  const auto before = resource_usage_of(daemon);
  const Child owner([&] {
    const Link link(daemon);
    const Buffer slow = register_slow(link.target, file);
    file.controls->hung = true;
    for (int i = 0; i < 200; i++) link.a.post(IBV_WR_RDMA_WRITE, {link.local.all()}, slow.sge(0, 2 * kPage));
    return pause() == 0;
  });
  REQUIRE(eventually([&] { return file.controls->kept_waiting != 0; }));
  kill(owner.pid(), SIGKILL);
  bystander.check_served();
  file.controls->hung = false;
  CHECK(eventually([&] { return resource_usage_of(daemon) == before; }));
  bystander.check_untouched();
}

TEST_CASE("a stream of requests to memory that is slow arrives whole") {
  const Daemon& daemon = Daemon::with_one_worker();
  const SlowFile file;
  if (!file) return;
  CHECK(Child([&] {
          constexpr size_t kBytes = SlowFile::kBytes, kRequests = 6;  // far more than an engine's ring holds
          Link link(daemon, kImpatient);
          const Buffer slow = register_slow(link.target, file),
                       source = link.initiator.buffer(kBytes + kRequests).fill();
          file.controls->delay_ms = 3;
          for (size_t i = 0; i < kRequests; i++) link.a.post(IBV_WR_RDMA_WRITE, {source.sge(i, kBytes)}, slow.all());
          for (size_t i = 0; i < kRequests; i++) {
            if (link.a.sent().status != kOk) return false;
          }
          return std::ranges::equal(slow.bytes, source.part(kRequests - 1, kBytes));
        }).succeeded());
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
  client.call(ipc::Open{{}, 0}, {}, &fds);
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
