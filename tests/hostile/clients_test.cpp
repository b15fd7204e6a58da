// Clients that misbehave, beside one that must not notice. tests/system/bad_input_test.cpp has random messages, and a
// client that does not read its replies.
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/mman.h>

#include <csignal>

#include "ipc/connection.h"
#include "tests/hostile/bystander.h"
#include "tests/hostile/slow_file.h"

namespace roced::test {
namespace {

struct Scene {
  Scene() { bystander.check_served(); }
  // Call when the culprit has gone.
  void check_no_harm() {
    bystander.check_untouched();
    CHECK(eventually([&] { return resource_usage_of(daemon) == before; }));
    bystander.check_served();
  }

  const Daemon& daemon = Daemon::with_one_worker();
  Bystander bystander{daemon};
  const std::map<std::string, uint64_t> before = resource_usage_of(daemon);
};

template <class Request>
int error_of(ipc::Connection& connection, const Request& request, const std::vector<int>& fds = {}) {
  try {
    connection.call(request, fds);
    return 0;
  } catch (const ipc::Error& error) {
    return error.code();
  }
}

constexpr ipc::AddPiece kSomePiece{{}, 1, ipc::PieceKind::kAllocated, 0, kPage, 0, kPage, 0, 0, 0};

ipc::Fd dial(const Daemon& daemon) {
  ipc::Fd fd(socket(AF_UNIX, SOCK_SEQPACKET, 0));
  const sockaddr_un address = ipc::socket_address(daemon.socket());
  if (::connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    ipc::throw_errno("connect");
  return fd;
}

bool need_root() {
  if (geteuid() != 0) skip("a client of another user needs root");
  return geteuid() == 0;
}

// The words of a context's ring file that are in use.
std::vector<uint32_t*> ring_words(const Device& device) {
  std::vector<uint32_t*> words;
  const int file = device.context->cmd_fd;
  for (off_t start = 0, end = 0; (start = lseek(file, end, SEEK_DATA)) >= 0;) {
    end = lseek(file, start, SEEK_HOLE);
    auto* memory = reinterpret_cast<uint32_t*>(ipc::Mapping::shared(file, end - start, start).release());
    for (off_t word = 0; word < (end - start) / 4; word++) words.push_back(memory + word);
  }
  return words;
}

TEST_CASE_METHOD(Scene, "a client that scribbles on its rings under traffic harms only itself") {
  Random random;
  const uint64_t errors = daemon.count("/workers/0/qp_errors");
  CHECK(Child([&] {
          Link link(daemon);
          const std::array<uint32_t, 6> values{
              0, 1, 2, UINT32_MAX, bystander.remote.mr->rkey, bystander.local.mr->lkey};
          for (int round = 0; round < 40; round++) {
            const Qp &from = link.initiator.add_qp(), &to = link.target.add_qp();
            connect(from, to);
            from.run(IBV_WR_RDMA_WRITE, {link.local.all()}, link.remote.all());
            // Empty SENDs go on even if the copy rings are the first to be spoilt, so some QP is sure to fail.
            const std::vector<ibv_sge> data(round % 2, link.local.all());
            for (int i = 0; i < 50; i++) from.post(IBV_WR_SEND, data);
            for (int i = 0; i < 25; i++) to.receive({link.remote.all()});
          }
          for (const Device* device : {&link.initiator, &link.target}) {
            const std::vector<uint32_t*> words = ring_words(*device);
            for (size_t i = 0; i < words.size(); i++)
              *random.pick(words) = random.one_in(2) ? random.pick(values) : random.bits() >> random.below(64);
          }
          // Now every entry of every queue looks ready at one time or another.
          for (uint32_t* word : ring_words(link.target)) *word = 26;
          for (uint32_t* word : ring_words(link.initiator)) *word = 52;
          return eventually([&] { return daemon.count("/workers/0/qp_errors") > errors; });
        }).succeeded());
  check_no_harm();
}

TEST_CASE_METHOD(Scene, "another client's handles and keys are of no use") {
  {
    ipc::Connection thief(daemon.socket());
    thief.call(ipc::Open{{}, 1});
    const ibv_qp& qp = *bystander.b.qp;
    const uint32_t key = bystander.remote.mr->rkey;
    CHECK(error_of(thief, ipc::DestroyQp{{}, qp.handle}) == ENOENT);
    CHECK(error_of(thief, ipc::QueryQp{{}, qp.handle}) == ENOENT);
    CHECK(error_of(thief, ipc::ResizeCq{{}, qp.recv_cq->handle, 1}) == ENOENT);
    CHECK(error_of(thief, ipc::AllocWindow{{}, qp.pd->handle, IBV_MW_TYPE_1}) == ENOENT);
    CHECK(error_of(thief, ipc::FreeKey{{}, key >> 8}) == ENOENT);
    CHECK(error_of(thief, ipc::InvalidateKey{{}, key}) == ENOENT);

    Link link(daemon);
    const auto attempt = [&](const auto& work) {
      connect(link.a, link.b);
      return work();
    };
    const ibv_sge theirs = bystander.remote.all();
    CHECK(attempt([&] { return link.a.run(IBV_WR_RDMA_WRITE, {link.local.all()}, theirs); }) == IBV_WC_REM_ACCESS_ERR);
    CHECK(attempt([&] { return link.a.run(IBV_WR_RDMA_READ, {link.local.all()}, theirs); }) == IBV_WC_REM_ACCESS_ERR);
    CHECK(attempt([&] { return link.b.run(IBV_WR_RDMA_WRITE, {theirs}, link.local.all()); }) == IBV_WC_LOC_PROT_ERR);
    CHECK(attempt([&] { return link.b.fast_register(link.target.fast_region(), {theirs}, kEverything); }) !=
          IBV_WC_SUCCESS);
    CHECK(attempt([&] { return link.b.invalidate(key); }) != IBV_WC_SUCCESS);
  }
  check_no_harm();
}

TEST_CASE_METHOD(Scene, "a descriptor of the wrong kind is refused, from any user") {
  const bool stranger = GENERATE(false, true);
  if (stranger && !need_root()) return;
  CHECK(Child([&] {
          if (stranger) become_ordinary_user();
          ipc::Connection client(daemon.socket());
          client.call(ipc::Open{{}, 0});
          const std::array wrong{ipc::Fd(open("/dev/zero", O_RDWR)), ipc::Fd(memfd_create("unsealed", 0)),
                                 ipc::Fd(open("/proc/self/stat", O_RDONLY)), dial(daemon)};
          for (const ipc::Fd& fd : wrong) {
            if (error_of(client, kSomePiece, {fd.get()}) != EINVAL) return false;
          }
          Link works(daemon);
          return error_of(client, kSomePiece) == EMFILE && works.probe(works.remote.sge(0, 8)) == IBV_WC_SUCCESS;
        }).succeeded());
  check_no_harm();
}

TEST_CASE_METHOD(Scene, "a descriptor that hangs when it is looked at or closed stalls only its sender") {
  const SlowFile file;
  if (!file) return;
  Child culprit([&] {
    const ipc::Fd hanging = file.open();
    become_ordinary_user();
    ipc::Connection client(daemon.socket());
    client.call(ipc::Open{{}, 0});
    file.controls->hung = true;
    return error_of(client, kSomePiece, {hanging.get()}) == EINVAL;
  });
  REQUIRE(eventually([&] { return file.controls->kept_waiting != 0; }));
  bystander.check_served();
  file.controls->hung = false;
  CHECK(culprit.succeeded());
  check_no_harm();
}

TEST_CASE_METHOD(Scene, "a lingering socket in a request that is never read stalls nobody") {
  if (!need_root()) return;
  const Shared<std::atomic<bool>> sent;
  kill(daemon.pid(), SIGSTOP);  // so that it gets the last reference
  std::optional<Child> culprit(std::in_place, [&] {
    become_ordinary_user();
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    auto* name = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    const ipc::Fd deaf(socket(AF_INET, SOCK_STREAM, 0));
    ipc::Fd lingering(socket(AF_INET, SOCK_STREAM, 0));
    const linger hour{1, 3600};
    if (bind(deaf.get(), name, size) != 0 || listen(deaf.get(), 1) != 0 || getsockname(deaf.get(), name, &size) != 0 ||
        ::connect(lingering.get(), name, size) != 0 ||
        setsockopt(lingering.get(), SOL_SOCKET, SO_LINGER, &hour, sizeof hour) != 0) {
      return false;
    }
    const Bytes filler(1 << 16);
    while (send(lingering.get(), filler.data(), filler.size(), MSG_DONTWAIT) > 0) continue;
    {
      const ipc::Fd client = dial(daemon);
      ipc::send_message(client.get(), 1, "");  // the reply finds nobody, so the next is left unread
      ipc::send_message(client.get(), 1, "", std::array{lingering.get()});
      lingering = ipc::Fd();
    }
    *sent = true;
    return pause() == 0;
  });
  const bool ready = eventually([&] { return sent->load(); });
  kill(daemon.pid(), SIGCONT);
  REQUIRE(ready);
  check_no_harm();
}

TEST_CASE_METHOD(Scene, "shared memory cannot be shrunk, and holes in it harm only their maker") {
  CHECK(Child([&] {
          const Link link(daemon);
          const Buffer source = link.initiator.adopt(roced_alloc(1 << 20), 1 << 20);
          const Buffer sink = link.target.adopt(ipc::Mapping::anonymous(1 << 20).release(), 1 << 20);
          for (int i = 0; i < 100; i++) link.a.post(IBV_WR_RDMA_WRITE, {source.all()}, sink.all());
          int files = 0;
          for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
            std::error_code ignored;
            const int fd = std::stoi(entry.path().filename());
            const std::string name = read_symlink(entry.path(), ignored);
            // The bystander's ring files are here too, by the fork.
            const bool own = fd == link.initiator.context->cmd_fd || fd == link.target.context->cmd_fd;
            if (!own && (!name.starts_with("/memfd:roced") || name.starts_with("/memfd:roced-rings"))) continue;
            if (ftruncate(fd, 0) == 0 || errno != EPERM ||
                fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 1LL << 40) != 0) {
              return false;
            }
            files++;
          }
          link.a.state();
          return files >= 3;
        }).succeeded());
  check_no_harm();
}

TEST_CASE_METHOD(Scene, "a client that reads neither its events nor its completions stalls nobody") {
  const uint64_t lost = daemon.count("/lost_events");
  {
    Link link(daemon);
    ibv_comp_channel* channel = ibv_create_comp_channel(link.target.context);
    const Qp& deaf = link.target.add_qp(nullptr, channel);
    connect(link.a, deaf, {.timeout = 12});
    for (ibv_wc wc{}; daemon.count("/lost_events") == lost;) {
      for (int i = 0; i < 100; i++) {
        deaf.receive();
        ibv_req_notify_cq(deaf.qp->recv_cq, 0);
        REQUIRE(link.a.run(IBV_WR_SEND, {}) == IBV_WC_SUCCESS);
        ibv_poll_cq(deaf.qp->recv_cq, 1, &wc);
      }
    }
    do deaf.receive();
    while (link.a.post(IBV_WR_SEND, {}) == 0 && link.a.sent().status == IBV_WC_SUCCESS && deaf.state() == IBV_QPS_RTS);
    CHECK(std::ranges::count(link.target.events(), IBV_EVENT_CQ_ERR) == 1);
  }
  check_no_harm();
}

TEST_CASE_METHOD(Scene, "a flood of requests and connections leaves others their turn") {
  const Shared<std::atomic<uint32_t>> floods;
  {
    const Child requests([&] {
      become_ordinary_user();
      for (const ipc::Fd client = dial(daemon);; ++*floods) {
        for (int i = 0; i < 100; i++) ipc::send_message(client.get(), i, "flood");
        for (int i = 0; i < 100; i++) ipc::receive_message(client.get());
      }
      return false;
    });
    const Child connections([&] {
      become_ordinary_user();
      for (const ipc::Fd extra = ipc::make_sealed_memory("extra", 1);;)
        ipc::send_message(dial(daemon).get(), 1, "", std::array{extra.get(), extra.get()});
      return false;
    });
    REQUIRE(eventually([&] { return *floods > 0; }));
    for (int round = 0; round < 5; round++) bystander.check_served();
  }
  check_no_harm();
}

TEST_CASE_METHOD(Scene, "a client may be stopped, and killed, at any point") {
  Random random;
  for (int round = 0; round < 40; round++) {
    const Child victim([&] {
      for (Bytes heap(6000);;) {
        Link link(daemon);
        const Buffer copied = link.target.adopt(heap.data(), heap.size());
        link.b.bind(link.target.window(IBV_MW_TYPE_2), over(copied, 0, 64));
        for (int i = 0; i < 100; i++) link.a.post(IBV_WR_RDMA_WRITE, {link.local.sge(0, 6000)}, copied.all());
        ibv_dereg_mr(link.remote.mr);
      }
      return false;
    });
    usleep(random.below(30'000));
    kill(victim.pid(), SIGSTOP);
    bystander.check_served();
  }
  check_no_harm();
}

}  // namespace
}  // namespace roced::test
