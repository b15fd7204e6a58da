// Lookups racing with bind, fast register, invalidate and deregister.
//
// Each mapping covers a plain byte that is kLive only while the mapping may be used. Readers read it through their
// grants, and whoever revokes writes kDead once the revocation is complete. So a late grant shows as kDead here, and
// any missing ordering shows as a data race under ThreadSanitizer.
#include <thread>

#include "daemon/keys/binding.h"
#include "daemon/keys/registration.h"
#include "ipc/access.h"
#include "tests/support/common.h"

namespace roced::test {
namespace {

using namespace keys;

constexpr uint8_t kLive = 1, kDead = 2;
constexpr uint32_t kWorkers = 3, kRounds = 4000;
constexpr uint32_t kAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND;
constexpr PdId kPd{1};

class Race {
 public:
  Race() {
    cells_backing_.append_mapped(cells_.data(), cells_.size());
    change_region(cells_region_, kPd, region_span(kAccess, 0, cells_backing_));
    cells_key_ = key_of(cells_region_);
    for (uint32_t worker = 0; worker < kWorkers; worker++) {
      Own& own = own_[worker];
      own.fast = key_of(*table_.add(Kind::kFastRegion, kPd, &own.storage));
      own.window1 = key_of(*table_.add(Kind::kWindow1, kPd));
      own.window2 = key_of(*table_.add(Kind::kWindow2, kPd));
    }
    contested_ = key_of(*table_.add(Kind::kFastRegion, kPd, &contested_storage_));
  }

  void run() {
    std::vector<std::jthread> workers;
    for (uint32_t worker = 0; worker < kWorkers; worker++) workers.emplace_back([this, worker] { work(worker); });
    while (finished_ != kWorkers) register_and_deregister();
    stop_ = true;
  }

  // Once every user has let go, no dependent may be left over.
  uint32_t pins_left() {
    close(table_, *table_.find(contested_.index()));
    for (const Own& own : own_) close(table_, *table_.find(own.window1.index()));
    return cells_region_.load().dependents();
  }

  std::atomic<uint64_t> granted = 0, refused = 0, faults = 0, deregistered = 0;

 private:
  struct Own {
    Key fast, window1, window2;
    FastStorage storage{1};
  };

  static Actor actor(uint32_t worker) { return {kPd, QpId{worker + 1}}; }

  void read(uint32_t worker, Key key, uint64_t address) {
    const Grant grant = table_.check(actor(worker), {key, address, 1, IBV_ACCESS_REMOTE_READ});
    (grant ? granted : refused).fetch_add(1, std::memory_order_relaxed);
    if (!grant) return;
    // Holding the grant across a yield gives a revocation every chance to overtake it.
    if (granted.load(std::memory_order_relaxed) % 16 == 0) std::this_thread::yield();
    const uint8_t* cell = grant.backing != nullptr ? grant.backing->part_at(grant.offset, 1).host : nullptr;
    if (cell == nullptr || *cell != kLive) faults++;
  }

  void read_all(uint32_t worker) {
    read(worker, Key(passing_region_.load(std::memory_order_relaxed)), 0);
    for (uint32_t owner = 0; owner < kWorkers; owner++) {
      read(worker, own_[owner].fast, 0);
      for (const uint64_t side : {1, 2}) read(worker, own_[owner].window1, owner * 3 + side);
    }
    table_.quiescence().announce(worker);
  }

  template <class Operation>
  void complete(uint32_t worker, Operation operation) {
    Outcome outcome = operation();
    for (; outcome.retry; outcome = operation()) read_all(worker);
    if (outcome.refusal != Refusal::kNone) faults++;
    do {
      read_all(worker);
      std::this_thread::yield();
    } while (!table_.quiescence().passed(outcome.ticket, worker));
  }

  // Every key keeps its tag, so that nothing but the generation tells one mapping from the next.
  void work(uint32_t worker) {
    table_.quiescence().go_online(worker);
    const Own& own = own_[worker];
    const Actor self = actor(worker);
    for (uint32_t round = 0; round < kRounds; round++) {
      const uint64_t cell = uint64_t{worker} * 3, side = cell + 1 + round % 2, other_side = cell + 2 - round % 2;
      const ipc::Sge segment{cell, 1, cells_key_.value()};
      cells_[cell] = cells_[side] = kLive;
      complete(worker, [&] {
        return fast_register(table_, self, worker, {own.fast.index(), own.fast, 0, kAccess, {&segment, 1}});
      });
      complete(worker, [&] {
        return bind(table_, self, {own.window1.index(), own.window1, cells_key_, side, 1, kAccess});
      });
      cells_[other_side] = kDead;
      complete(worker, [&] { return invalidate(table_, self, own.fast, Origin::kLocal); });
      cells_[cell] = kDead;

      // These may lose: to the control thread, and to the other workers.
      const Key passing(passing_region_.load(std::memory_order_relaxed));
      if (bind(table_, self, {own.window2.index(), own.window2, passing, 0, 1, kAccess}).refusal == Refusal::kNone) {
        read(worker, own.window2, 0);
        complete(worker, [&] { return invalidate(table_, self, own.window2, Origin::kRemote); });
      }
      invalidate(table_, self, contested_, Origin::kLocal);
      fast_register(table_, self, worker, {contested_.index(), contested_, 0, kAccess, {&segment, 1}});
    }
    for (finished_++; !stop_; std::this_thread::yield()) read_all(worker);
    table_.quiescence().go_offline(worker);
  }

  void register_and_deregister() {
    const auto cell = std::make_unique<uint8_t>(kLive);
    const auto backing = std::make_unique<memory::Backing>();
    backing->append_mapped(cell.get(), 1);
    Entry& entry = *table_.add(Kind::kRegion, kPd);
    change_region(entry, kPd, region_span(kAccess, 0, *backing));
    passing_region_.store(key_of(entry).value(), std::memory_order_relaxed);
    table_.add(Kind::kWindow1, kPd);  // makes the shards grow under the readers
    do std::this_thread::yield();
    while (close(table_, entry) != Refusal::kNone);
    for (const Ticket ticket = table_.quiescence().begin(); !table_.quiescence().passed(ticket);)
      std::this_thread::yield();
    *cell = kDead;
    table_.recycle(entry);
    deregistered++;
  }

  Table table_{kWorkers, random_secret(), false};
  Entry& cells_region_ = *table_.add(Kind::kRegion, kPd);
  std::array<uint8_t, size_t{3} * kWorkers> cells_{};
  memory::Backing cells_backing_;
  Key cells_key_, contested_;
  FastStorage contested_storage_{1};
  std::array<Own, kWorkers> own_;
  std::atomic<uint32_t> passing_region_ = 0, finished_ = 0;
  std::atomic<bool> stop_ = false;
};

TEST_CASE("no lookup outlives the revocation of its key") {
  Race race;
  race.run();
  CHECK(race.faults == 0);
  CHECK(race.pins_left() == 0);
  CHECK(race.granted > kRounds);
  CHECK(race.refused > kRounds);
  CHECK(race.deregistered > 10);
}

}  // namespace
}  // namespace roced::test
