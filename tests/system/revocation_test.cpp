// Keys revoked under full traffic on two workers. As soon as a revocation is reported, the test paints the memory
// with a guard pattern, which must still be whole when the traffic has ended.
#include <atomic>
#include <optional>

#include "ipc/rings.h"
#include "tests/support/verbs.h"

namespace roced::test {
namespace {

enum class Revocation { kDeregister, kReregister, kDeallocate, kRebind, kInvalidate, kSendInvalidate, kPoolPut };

enum class Memory { kCopied, kMapped, kOnDemand };

constexpr uint8_t kGuard = 0xAA;  // even, and every byte of the traffic is odd

class Trial {
 public:
  explicit Trial(const Daemon& daemon, Memory kind = Memory::kCopied, uint32_t bytes = kPage)
      : kind_(kind), bytes_(bytes), link_(daemon) {
    // The revoking QP must be on the other worker.
    while (worker_of(*revoker_) == worker_of(link_.b)) revoker_ = &link_.target.add_qp();
    connect(messenger_, *revoker_);
    // A worker spends nanoseconds between checking a key and writing. Scattering each packet over hundreds of
    // pieces stretches that, and fills a copy engine's ring with jobs whose key has been checked.
    // The list runs backwards, since neighbours in order would become one piece.
    for (size_t end = kPage; end != 0; end -= kPage / ROCED_MAX_SEGMENTS)
      scattered_.push_back(guarded_.sge(end - kPage / ROCED_MAX_SEGMENTS, kPage / ROCED_MAX_SEGMENTS));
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
      while (link_.a.post(IBV_WR_RDMA_WRITE, {link_.local.sge(0, bytes_)}, {0, 0, key}) == 0 && ++outstanding < 256) {
      }
    };
    fill();
    REQUIRE(eventually(
        [&] { return std::atomic_ref(guarded_.bytes.front()) != 0 || std::atomic_ref(guarded_.bytes.back()) != 0; }));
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

  int access() const { return static_cast<int>(kEverything) | (kind_ == Memory::kOnDemand ? IBV_ACCESS_ON_DEMAND : 0); }

  ipc::Mapping make_memory() const {
    return kind_ == Memory::kMapped ? ipc::Mapping::shared(file_.get(), kPage) : ipc::Mapping::anonymous(kPage);
  }

  uint32_t grant(Revocation how) {
    if (how == Revocation::kDeregister || how == Revocation::kReregister) {
      region_ = link_.target.adopt(guarded_.bytes.data(), kPage, access() | IBV_ACCESS_ZERO_BASED).mr;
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
        result =
            ibv_rereg_mr(region_, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, access() & IBV_ACCESS_ON_DEMAND);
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

  const Memory kind_;
  const uint32_t bytes_;
  const ipc::Fd file_ = ipc::make_sealed_memory("guarded", kPage);
  const ipc::Mapping memory_ = make_memory();
  Link link_;
  const Buffer guarded_ = link_.target.adopt(memory_.data(), kPage, access());
  const Qp* revoker_ = &link_.target.add_qp();
  const Qp& messenger_ = link_.initiator.add_qp();
  std::vector<ibv_sge> scattered_;
  ibv_mr *fast_ = link_.target.fast_region(ROCED_MAX_SEGMENTS), *region_ = nullptr;
  ibv_mw* window_ = nullptr;
  uint32_t psn_ = 0;
  roced_pool* pool_ = roced_create_pool(link_.target.pd, 1, ROCED_MAX_SEGMENTS);
};

// In which round the guard pattern breaks, or 0. An unlucky place of the QPs or memory could hide a break, so they
// change.
int round_of_break(const Daemon& daemon, Revocation how, Memory memory, uint32_t bytes, int rounds) {
  constexpr int kRoundsOfTrial = 100;
  daemon.use();
  std::optional<Trial> trial;
  for (int round = 1; round <= rounds; round++) {
    if (round % kRoundsOfTrial == 1) trial.emplace(daemon, memory, bytes);
    if (!trial->run(how)) return round;
  }
  return 0;
}

// The same on a daemon that is built without the revocation wait. An emulated guest can need thousands.
int rounds_to_catch(const Daemon& careless, Revocation how, Memory memory, uint32_t bytes) {
  constexpr int kMostRounds = 20'000;
  // Without the wait, these two would free memory under the worker, which could do anything.
  if (how == Revocation::kDeregister || how == Revocation::kReregister) how = Revocation::kDeallocate;
  return round_of_break(careless, how, memory, bytes, kMostRounds);
}

TEST_CASE("no byte moves through a key once its revocation is reported") {
  const std::optional<std::string> cores = need_two_cores();
  if (!cores) return;
  using enum Revocation;
  const auto [memory, bytes] = GENERATE(table<Memory, uint32_t>(
      {{Memory::kCopied, kPage}, {Memory::kCopied, 8}, {Memory::kOnDemand, 64}, {Memory::kMapped, kPage}}));
  const Daemon careless(*cores, ROCED_BUILD_DIR "/tests/roced-without-wait");
  for (const Revocation how :
       {kDeregister, kReregister, kDeallocate, kRebind, kInvalidate, kSendInvalidate, kPoolPut}) {
    CAPTURE(how, memory, bytes);
    const int needed = rounds_to_catch(careless, how, memory, bytes);
    std::printf("without the wait, revocation %d of memory %d broke the guard pattern in round %d\n",
                static_cast<int>(how), static_cast<int>(memory), needed);
    CHECK(needed != 0);
    REQUIRE(round_of_break(*Daemon::with_workers(2), how, memory, bytes, 15 + 3 * needed) == 0);
  }
}

TEST_CASE_METHOD(Link, "a message in a copy engine's ring does not land after its buffer is the program's again") {
  enum How { kDeregister, kReregister, kDestroyQp, kResetQp };
  const How how = GENERATE(kDeregister, kReregister, kDestroyQp, kResetQp);
  CAPTURE(how);
  for (int round = 0; round < 30; round++) {
    Bytes memory(200);
    const Buffer sink = target.adopt(memory.data(), memory.size());
    const Qp &sender = initiator.add_qp(), &receiver = target.add_qp();
    ibv_cq* cq = receiver.qp->recv_cq;
    connect(sender, receiver);
    for (int i = 0; i < 200; i++) receiver.receive({sink.all()});
    for (int i = 0; i < 200; i++) sender.post(IBV_WR_SEND, {local.sge(0, memory.size())});
    REQUIRE(sender.sent().status == kOk);
    REQUIRE((how == kDeregister   ? ibv_dereg_mr(sink.mr)
             : how == kReregister ? ibv_rereg_mr(sink.mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0)
             : how == kDestroyQp  ? ibv_destroy_qp(receiver.qp)
                                  : receiver.move_to(IBV_QPS_RESET)) == 0);
    CHECK_SAME(memory, local.part(0, memory.size()));
    std::ranges::fill(memory, kGuard);
    for (ibv_wc completion{}; ibv_poll_cq(cq, 1, &completion) == 1;) continue;
    REQUIRE(probe(remote.sge(0, 8)) == kOk);
    if (how != kDeregister) ibv_dereg_mr(sink.mr);
    REQUIRE(all_equal(memory, kGuard));
    sender.move_to(IBV_QPS_RESET);
  }
}

TEST_CASE_METHOD(Link, "a message is not sent again after its key is revoked") {
  const size_t bytes = GENERATE(8, 200);
  Bytes first(bytes, 1), second(bytes, 3);
  const Buffer source = initiator.adopt(first.data(), bytes);
  // With no receive posted, it is sent again and again.
  REQUIRE(a.post(IBV_WR_SEND, {source.all()}) == 0);
  const bool deregister = GENERATE(true, false);
  REQUIRE((deregister
               ? ibv_dereg_mr(source.mr)
               : ibv_rereg_mr(source.mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, second.data(), bytes, 0)) == 0);
  REQUIRE(probe(remote.sge(kPage, 8)) == kOk);  // so frames that were on their way have arrived
  b.receive({remote.sge(0, bytes)});
  CHECK(a.sent().status == IBV_WC_LOC_PROT_ERR);
  CHECK(all_equal(remote.part(0, bytes), 0));
}

}  // namespace
}  // namespace roced::test
