// Keys revoked under full traffic on two workers. As soon as a revocation is reported, the test paints the memory
// with a guard pattern, which must still be whole when the traffic has ended.
#include <atomic>

#include "ipc/rings.h"
#include "tests/support/verbs.h"

namespace roced::test {
namespace {

enum class Revocation { kDeregister, kReregister, kDeallocate, kRebind, kInvalidate, kSendInvalidate, kPoolPut };

constexpr uint8_t kGuard = 0xAA;  // even, and every byte of the traffic is odd

class Trial {
 public:
  explicit Trial(const Daemon& daemon) : link_(daemon) {
    // The revoking QP must be on the other worker.
    while (worker_of(*revoker_) == worker_of(link_.b)) revoker_ = &link_.target.add_qp();
    connect(messenger_, *revoker_);
    // A worker spends nanoseconds between checking a key and writing. Scattering each packet over hundreds of
    // system calls stretches that to a time in which a revocation can be asked for and reported.
    for (size_t at = 0; at < kPage; at += kPage / ROCED_MAX_SEGMENTS)
      scattered_.push_back(guarded_.sge(at, kPage / ROCED_MAX_SEGMENTS));
  }
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial() { roced_destroy_pool(pool_); }

  // Returns whether the guard pattern survived.
  bool run(Revocation how) {
    std::ranges::fill(guarded_.bytes, 0);
    // Frames of the last round may still be queued, and must not fit this one's sequence.
    connect(link_.a, link_.b, {IBV_MTU_4096, psn_ += 0x1000, 22});
    const uint32_t key = grant(how);
    // The writer keeps its queue full until it is refused, so the revocation always meets traffic.
    int outstanding = 0;
    const auto fill = [&] {
      while (link_.a.post(IBV_WR_RDMA_WRITE, {link_.local.sge(0, kPage)}, {0, 0, key}) == 0 && ++outstanding < 256) {
      }
    };
    fill();
    REQUIRE(eventually([&] { return std::atomic_ref(guarded_.bytes[0]) != 0; }));
    revoke(how, key);
    std::ranges::fill(guarded_.bytes, kGuard);

    bool refused = false;
    while (outstanding != 0) {
      refused |= link_.a.sent().status == IBV_WC_REM_ACCESS_ERR;
      if (--outstanding == 0 && !refused) fill();
    }
    link_.target.events();
    clean_up(how);
    return all_equal(guarded_.bytes, kGuard);
  }

 private:
  static uint32_t worker_of(const Qp& qp) { return ipc::qp_owner(qp.qp->qp_num, 2); }

  uint32_t grant(Revocation how) {
    if (how == Revocation::kDeregister || how == Revocation::kReregister) {
      region_ = link_.target.adopt(guarded_.bytes.data(), kPage, kEverything | IBV_ACCESS_ZERO_BASED).mr;
      return region_->rkey;
    }
    if (how == Revocation::kPoolPut) {
      const roced_mapping mapping{scattered_.data(), ROCED_MAX_SEGMENTS, nullptr, 0, kEverything};
      region_ = roced_pool_map(pool_, revoker_->qp, &mapping, 0, IBV_SEND_SIGNALED);
      REQUIRE(revoker_->sent().status == IBV_WC_SUCCESS);
      return region_->rkey;
    }
    REQUIRE(revoker_->fast_register(fast_, scattered_, kEverything) == IBV_WC_SUCCESS);
    if (how == Revocation::kInvalidate || how == Revocation::kSendInvalidate) return fast_->rkey;
    window_ = link_.target.window(IBV_MW_TYPE_1);
    REQUIRE(revoker_->bind(window_, {fast_, 0, kPage, kRemoteWrite}) == IBV_WC_SUCCESS);
    return window_->rkey;
  }

  void revoke(Revocation how, uint32_t key) {
    int result = 0;
    switch (how) {
      case Revocation::kDeregister: result = ibv_dereg_mr(region_); break;
      case Revocation::kReregister:
        result = ibv_rereg_mr(region_, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0);
        break;
      case Revocation::kDeallocate: result = ibv_dealloc_mw(window_); break;
      case Revocation::kRebind: result = revoker_->bind(window_, over(link_.remote, 0, 8)); break;
      case Revocation::kInvalidate: result = revoker_->invalidate(key); break;
      case Revocation::kPoolPut: result = roced_pool_put(pool_, region_, nullptr); break;
      case Revocation::kSendInvalidate:
        revoker_->receive();
        messenger_.post(IBV_WR_SEND_WITH_INV, {}, {0, 0, key});
        result = revoker_->received().status;
    }
    REQUIRE(result == 0);
  }

  void clean_up(Revocation how) {
    if (how == Revocation::kReregister) ibv_dereg_mr(region_);
    if (how == Revocation::kRebind) ibv_dealloc_mw(window_);
    if (how == Revocation::kSendInvalidate) messenger_.sent();
    REQUIRE(revoker_->invalidate(fast_->rkey) == IBV_WC_SUCCESS);
  }

  const ipc::Fd file_ = ipc::make_sealed_memory("guarded", kPage);
  const ipc::Mapping memory_ = ipc::Mapping::shared(file_.get(), kPage);  // so it takes the copied path
  Link link_;
  const Buffer guarded_ = link_.target.adopt(memory_.data(), kPage);
  const Qp* revoker_ = &link_.target.add_qp();
  const Qp& messenger_ = link_.initiator.add_qp();
  std::vector<ibv_sge> scattered_;
  ibv_mr *fast_ = link_.target.fast_region(ROCED_MAX_SEGMENTS), *region_ = nullptr;
  ibv_mw* window_ = nullptr;
  uint32_t psn_ = 0;
  roced_pool* pool_ = roced_create_pool(link_.target.pd, 1, ROCED_MAX_SEGMENTS);
};

TEST_CASE("no byte moves through a key once its revocation is reported") {
  const Daemon* daemon = Daemon::with_workers(2);
  if (daemon == nullptr) return;
  using enum Revocation;
  const Revocation how =
      GENERATE(kDeregister, kReregister, kDeallocate, kRebind, kInvalidate, kSendInvalidate, kPoolPut);
  INFO("revocation " << static_cast<int>(how));
  Trial trial(*daemon);
  for (int round = 0; round < 100; round++) REQUIRE(trial.run(how));
}

// Deregistering is left out here: without the wait it frees memory under the worker, which could do anything.
TEST_CASE("the same test fails on a daemon that is built without the revocation wait") {
  const std::optional<std::string> cores = need_two_cores();
  if (!cores) return;
  const Daemon careless(*cores, ROCED_BUILD_DIR "/tests/roced-without-wait");
  using enum Revocation;
  const Revocation how = GENERATE(kDeallocate, kRebind, kInvalidate, kSendInvalidate, kPoolPut);
  Trial trial(careless);
  int rounds = 1;
  while (rounds < 1000 && trial.run(how)) rounds++;
  std::printf("without the wait, revocation %d broke the guard pattern in round %d\n", static_cast<int>(how), rounds);
  CHECK(rounds < 1000);
}

}  // namespace
}  // namespace roced::test
