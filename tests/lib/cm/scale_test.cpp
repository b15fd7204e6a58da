// Many connections at once, and many one after another.
#include <sys/resource.h>

#include <filesystem>
#include <set>

#include "tests/lib/cm/ends.h"
#include "tests/support/verbs.h"

namespace roced::test {
namespace {

std::vector<uint64_t> object_counts(const Daemon& daemon) {
  std::vector<uint64_t> counts;
  for (const char* kind : {"contexts", "pds", "keys", "channels", "cqs", "qps", "cm_ids", "mapped_bytes"}) {
    counts.push_back(daemon.count(std::string("/objects/") + kind));
  }
  return counts;
}

size_t descriptors_of(pid_t process) {
  const std::filesystem::directory_iterator all("/proc/" + std::to_string(process) + "/fd");
  return std::distance(begin(all), end(all));
}

TEST_CASE("128 connects at once all establish") {
  const Daemon* daemon = Daemon::with_workers(GENERATE(1, 2));
  if (daemon == nullptr) return;
  const EventChannel server, client;
  const CmId listener = server.listen();
  std::vector<CmId> active(128), passive;
  for (CmId& id : active) id = client.aim_at(listener);
  for (const CmId& id : active) REQUIRE(rdma_connect(id.get(), nullptr) == 0);
  while (passive.size() < active.size()) passive.emplace_back(server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  for (const CmId& id : passive) {
    add_qp(id.get());
    REQUIRE(rdma_accept(id.get(), nullptr) == 0);
  }
  std::set<rdma_cm_id*> established;
  for (const EventChannel* side : {&client, &server}) {
    for (size_t count = 0; count < active.size(); count++)
      established.insert(side->expect(RDMA_CM_EVENT_ESTABLISHED).id);
  }
  CHECK(established.size() == 256);
}

TEST_CASE("5,000 rounds of connect, write and disconnect leave every count where it began") {
  const Daemon daemon;
  const auto round = [](uint64_t number) {
    const Connected ends;
    uint64_t target = 0;
    ibv_mr* region = rdma_reg_write(ends.passive.get(), &target, sizeof target);
    ibv_wc done{};
    REQUIRE(rdma_post_write(ends.active.get(), nullptr, &number, sizeof number, nullptr, IBV_SEND_INLINE,
                            reinterpret_cast<uint64_t>(&target), region->rkey) == 0);
    REQUIRE(rdma_get_send_comp(ends.active.get(), &done) == 1);
    REQUIRE(done.status == IBV_WC_SUCCESS);
    REQUIRE(rdma_dereg_mr(region) == 0);
    REQUIRE(target == number);
    REQUIRE(rdma_disconnect(ends.active.get()) == 0);
    ends.server.expect(RDMA_CM_EVENT_DISCONNECTED);
    REQUIRE(rdma_disconnect(ends.passive.get()) == 0);
    ends.client.expect(RDMA_CM_EVENT_DISCONNECTED);
  };
  // librdmacm keeps the devices that it opens, and a PD on each.
  round(1);
  const size_t own_descriptors = descriptors_of(getpid()), daemon_descriptors = descriptors_of(daemon.pid());
  const std::vector<uint64_t> before = object_counts(daemon);
  for (uint64_t number = 1; number <= 5000; number++) round(number);
  CHECK(object_counts(daemon) == before);
  CHECK(descriptors_of(getpid()) == own_descriptors);
  CHECK(eventually([&] { return descriptors_of(daemon.pid()) <= daemon_descriptors; }));
}

// Lets this process, and so a daemon that it starts, have that many descriptors.
bool allow_descriptors(rlim_t count) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  if (limit.rlim_max >= count && setrlimit(RLIMIT_NOFILE, &limit) == 0) return true;
  skip("this needs ulimit -n " + std::to_string(count));
  return false;
}

TEST_CASE("thousands of endpoints have CQs and channels of their own") {
  constexpr size_t kEndpoints = 4200;
  if (!allow_descriptors(4 * kEndpoints)) return;
  const Daemon daemon;
  CHECK(Child([&] {
          SocketAddress destination(kFirstAddress, 1);
          rdma_addrinfo info{};
          info.ai_port_space = RDMA_PS_TCP;
          info.ai_dst_addr = destination.get();
          for (size_t made = 0; made < kEndpoints; made++) {
            ibv_qp_init_attr wanted{nullptr, nullptr, nullptr, nullptr, {4, 4, 1, 1, 0}, IBV_QPT_RC, 1};
            rdma_cm_id* id = nullptr;
            if (rdma_create_ep(&id, &info, nullptr, &wanted) != 0) return false;
          }
          return daemon.count("/objects/channels") == 2 * kEndpoints;
        }).succeeded());
}

TEST_CASE("contexts can be opened up to the program's limit of descriptors, and the last one works") {
  constexpr rlim_t kDescriptors = 6000;
  if (!allow_descriptors(3 * kDescriptors)) return;
  const Daemon daemon;
  CHECK(Child([&] {
          const rlimit limit{kDescriptors, kDescriptors};
          setrlimit(RLIMIT_NOFILE, &limit);
          ibv_device* device = ibv_get_device_list(nullptr)[0];
          std::vector<ibv_context*> contexts;
          while (ibv_context* context = ibv_open_device(device)) contexts.push_back(context);
          if (errno != EMFILE || contexts.size() < 1100) return false;
          for (int spared = 0; spared < 8; spared++) ibv_close_device(contexts[spared]);
          const Link link(daemon);
          return link.a.run(IBV_WR_RDMA_WRITE, {link.local.all()}, link.remote.all()) == kOk;
        }).succeeded());
}

TEST_CASE("a client that reads no events for a while loses none, up to its limit of ids") {
  Daemon::with_one_worker();
  const EventChannel events;
  std::vector<CmId> ids;
  SocketAddress destination(kFirstAddress, 1);
  for (rdma_cm_id* id = nullptr; rdma_create_id(events.channel, &id, nullptr, RDMA_PS_TCP) == 0;) {
    ids.emplace_back(id);
    REQUIRE(rdma_resolve_addr(id, nullptr, destination.get(), 1000) == 0);
  }
  CHECK(errno == ENOMEM);
  CHECK(ids.size() == 16384);
  for (const CmId& id : ids) REQUIRE(events.expect(RDMA_CM_EVENT_ADDR_RESOLVED).id == id.get());
  CHECK(!events.readable());
}

}  // namespace
}  // namespace roced::test
