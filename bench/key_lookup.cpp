// The cost of a checked key lookup, against the same check behind a map and a lock, and beside a core that binds.
// Prints "name value" lines. Each figure's rounds alternate with its rival's, and their median is printed.
#include <fmt/format.h>
#include <infiniband/verbs.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <shared_mutex>
#include <thread>
#include <unordered_map>

#include "daemon/keys/binding.h"
#include "daemon/keys/registration.h"

namespace roced::keys {
namespace {

constexpr Actor kActor{PdId{1}, QpId{1}};
constexpr uint64_t kBase = 0x10000, kBytes = 1 << 20;
constexpr uint32_t kAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_MW_BIND;
constexpr size_t kLookupsPerRound = 1 << 21, kRounds = 9, kBurst = 32;

// What one would write first.
class LockedMap {
 public:
  void add(Key key, const Span& span) { entries_[key.index()] = {key.tag(), kActor.pd, Generation{2}, span}; }

  Grant check(const Actor& actor, const Access& access) const {
    const std::shared_lock lock(mutex_);
    const auto found = entries_.find(access.key.index());
    if (found == entries_.end()) return {Refusal::kUnknownKey};
    const auto& [tag, pd, generation, span] = found->second;
    if (tag != access.key.tag()) return {Refusal::kStaleTag};
    if (access.generation != Generation::kAny && access.generation != generation) return {Refusal::kSuperseded};
    if (pd != actor.pd) return {Refusal::kWrongPd};
    if (span.qp != QpId::kNone && span.qp != actor.qp) return {Refusal::kWrongQp};
    if ((access.rights & ~span.rights) != 0) return {Refusal::kMissingRight};
    const uint64_t offset = access.address - span.base;
    if (offset > span.length || access.length > span.length - offset) return {Refusal::kOutOfRange};
    return {Refusal::kNone, generation, span.backing, span.offset + offset};
  }

 private:
  struct Record {
    uint8_t tag;
    PdId pd;
    Generation generation;
    Span span;
  };
  mutable std::shared_mutex mutex_;
  std::unordered_map<uint32_t, Record> entries_;
};

struct Population {
  explicit Population(size_t count) {
    backing.append_null(kBytes);
    const Span span = region_span(kAccess, kBase, backing);
    std::vector<Key> keys;
    for (size_t i = 0; i < count; i++) {
      Entry& entry = *table.add(Kind::kRegion, kActor.pd);
      change_region(entry, kActor.pd, span);
      keys.push_back(key_of(entry));
      map.add(keys.back(), span);
    }
    std::mt19937 random(1);
    order.resize(kLookupsPerRound);
    for (Key& key : order) key = keys[random() % count];
  }

  memory::Backing backing;
  Table table{2, random_secret(), false};
  LockedMap map;
  std::vector<Key> order;
};

// Nanoseconds for each lookup. Like a worker, it announces quiescence after every burst.
template <class Keys>
[[gnu::noinline]] double time_lookups(const Keys& keys, Population& population) {
  Actor actor = kActor;
  Access access{Key(), kBase + 64, 4096, IBV_ACCESS_REMOTE_WRITE};
  // Hidden from the compiler, as a packet's fields are.
  asm volatile(""
               : "+r"(actor.pd), "+r"(actor.qp), "+r"(access.address), "+r"(access.length), "+r"(access.rights),
                 "+r"(access.generation));
  Quiescence& quiescence = population.table.quiescence();
  quiescence.go_online(0);
  const auto start = std::chrono::steady_clock::now();
  for (size_t first = 0; first < kLookupsPerRound; first += kBurst) {
    for (const Key key : std::span(population.order).subspan(first, kBurst)) {
      access.key = key;
      const Grant grant = keys.check(actor, access);
      if (!grant) throw std::logic_error("a lookup was refused");
      asm volatile("" : : "r"(grant.backing), "r"(grant.offset), "r"(grant.generation));
    }
    quiescence.announce(0);
  }
  const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
  quiescence.go_offline(0);
  return elapsed.count() / kLookupsPerRound;
}

template <class First, class Second>
std::pair<double, double> medians(size_t rounds, First first, Second second) {
  std::vector<double> a(rounds), b(rounds);
  for (size_t round = 0; round < rounds; round++) {
    a[round] = first();
    b[round] = second();
  }
  std::ranges::sort(a);
  std::ranges::sort(b);
  return {a[rounds / 2], b[rounds / 2]};
}

void pin_to(unsigned core) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(core, &cores);
  if (sched_setaffinity(0, sizeof cores, &cores) != 0) throw std::runtime_error("this needs cores 0 and 1");
}

void compare_with_map(size_t count, size_t rounds) {
  Population population(count);
  const auto [table, map] = medians(
      rounds, [&] { return time_lookups(population.table, population); },
      [&] { return time_lookups(population.map, population); });
  fmt::print("lookup_{0}_ns {1:.2f}\nlocked_map_{0}_ns {2:.2f}\n", count, table, map);
}

// Binds and invalidates, or fast-registers and invalidates, 64 other keys for as long as `stop` allows.
uint64_t churn(Table& table, const std::vector<Entry*>& targets, Key region, const std::stop_token& stop) {
  const ipc::Sge segment{kBase, 4096, region.value()};
  uint64_t cycles = 0;
  table.quiescence().go_online(1);
  while (!stop.stop_requested()) {
    for (const Entry* target : targets) {
      const Key key(target->index, key_of(*target).tag() + 1);
      const Outcome made =
          target->fast != nullptr
              ? fast_register(table, kActor, 1, {target->index, key, 0, kAccess, {&segment, 1}})
              : bind(table, kActor, {target->index, key, region, kBase, 4096, IBV_ACCESS_REMOTE_WRITE});
      if (made.retry) continue;
      const Outcome killed = invalidate(table, kActor, key, Origin::kLocal);
      if (made.refusal != Refusal::kNone || killed.refusal != Refusal::kNone) std::abort();
      // As on a send queue, nothing more starts until the invalidation is complete.
      while (!table.quiescence().passed(killed.ticket, 1)) {
      }
      cycles++;
    }
    table.quiescence().announce(1);
  }
  table.quiescence().go_offline(1);
  return cycles;
}

void compare_with_churn(const char* name, Kind kind) {
  Population population(1000);
  Entry& region = *population.table.add(Kind::kRegion, kActor.pd);
  change_region(region, kActor.pd, region_span(kAccess, kBase, population.backing));
  std::vector<std::unique_ptr<FastStorage>> storage(64);
  std::vector<Entry*> targets;
  for (auto& own : storage) {
    if (kind == Kind::kFastRegion) own = std::make_unique<FastStorage>(1);
    targets.push_back(population.table.add(kind, kActor.pd, own.get()));
  }
  uint64_t cycles = 0;
  double busy_ns = 0;
  const auto beside = [&](bool churning) {
    std::atomic<bool> started = false;
    // The other core spins in both cases, so that only the sharing of the table differs.
    const std::jthread other([&](const std::stop_token& stop) {
      pin_to(1);
      started = true;
      if (churning) cycles += churn(population.table, targets, key_of(region), stop);
      while (!stop.stop_requested()) {
      }
    });
    while (!started) std::this_thread::yield();
    const double cost = time_lookups(population.table, population);
    if (churning) busy_ns += cost * kLookupsPerRound;
    return cost;
  };
  const auto [quiet, busy] = medians(
      kRounds, [&] { return beside(false); }, [&] { return beside(true); });
  fmt::print("{0}_quiet_ns {1:.2f}\n{0}_busy_ns {2:.2f}\n{0}_mcycles {3:.1f}\n", name, quiet, busy,
             static_cast<double>(cycles) / busy_ns * 1e3);
}

}  // namespace
}  // namespace roced::keys

int main() {
  using namespace roced::keys;
  try {
    pin_to(0);
    compare_with_map(1000, kRounds);
    compare_with_map(1'000'000, 1);
    compare_with_churn("beside_binds", Kind::kWindow2);
    compare_with_churn("beside_fast_registers", Kind::kFastRegion);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "key-lookup: %s\n", error.what());
    return 1;
  }
}
