#include "tests/sim/seeded/run.h"

#include "tests/sim/seeded/checks.h"
#include "tests/sim/seeded/connections.h"
#include "tests/sim/seeded/leases.h"
#include "tests/sim/seeded/take_over.h"
#include "tests/sim/seeded/workload.h"

namespace roced::seeded {
namespace {

// Far above the longest chain of timeouts that a healed network can need.
constexpr Time kPatience = 1s;
constexpr uint32_t kMemoryBudget = 1 << 20;

Habits pick_habits(Dice& dice) {
  // The longest messages outrun the send window, and are few because they are dear.
  const uint32_t longest = dice.one_in(20) ? 80000 : dice.pick({300, 1200, 3000, 9000});
  return {.requests = longest > 9000 ? 30 : dice.between(40, longest > 3000 ? 160 : 300),
          .longest = longest,
          .longest_send = std::min(longest, 4500U),
          .flaw_odds = dice.pick({0U, 0U, 100U, 25U}),
          .lease_odds = dice.pick({0U, 8U, 3U, 3U}),
          .race_odds = dice.pick({0U, 6U, 1U}),
          .state_odds = dice.pick({0U, 50U, 10U}),
          .stall_odds = dice.pick({0U, 0U, 100U, 20U}),
          .receive_odds = dice.pick({1U, 1U, 3U, 8U}),
          .clock_odds = dice.pick({0U, 0U, 5U, 1U}),
          .pause = dice.pick({10us, 60us, 400us}),
          .route = dice.pick({Route::kMapped, Route::kCopied, Route::kMixed}),
          .engine_stall_odds = dice.pick({0U, 0U, 300U, 30U}),
          .engine_jobs = dice.pick({4U, 40U, 1000U})};
}

void set_up(World& world) {
  Dice& dice = world.dice;
  world.habits = pick_habits(dice);
  Cluster& cluster = world.cluster;
  back(world, cluster.engine, world.backing, {0, Arena::kBytes});
  back(world, cluster.other_engine, world.other_pd_backing, {0, Arena::kBytes});
  cluster.engine.append_gone(world.gone_backing, Arena::kBytes);
  if (world.habits.route == Route::kCopied) world.note("copied memory");
  if (world.habits.route == Route::kMixed) world.note("mixed memory");
  world.gone_key = register_region(world, kPd, kAllRights, kArenaAddress, world.gone_backing);
  world.key = register_region(world, kPd, kAllRights, kArenaAddress, world.backing);
  world.local_only_key = register_region(world, kPd, IBV_ACCESS_LOCAL_WRITE, kArenaAddress, world.backing);
  world.other_pd_key = register_region(world, kOtherPd, kAllRights, kArenaAddress, world.other_pd_backing);
  world.clock = world.arena.take(2048);
  add_connection(world, Service::kRc);
  for (uint32_t more = dice.below(4); more != 0; more--) {
    add_connection(world, dice.pick({Service::kRc, Service::kUc, Service::kUd, Service::kXrc}));
  }
}

// Returns whether they had jobs. Like a program whose pages are slow to come, they now and then stop.
bool run_engines(World& world) {
  Dice& dice = world.dice;
  if (!world.engine_stalls.empty() && world.now < world.engine_stalls.back().until) return false;
  bool worked = false;
  for (test::SimEngine* engine : {&world.cluster.engine, &world.cluster.other_engine})
    worked |= engine->has_jobs() && engine->run(dice.below(world.habits.engine_jobs + 1));
  if (worked && dice.one_in(world.habits.engine_stall_odds)) {
    world.engine_stalls.push_back({world.now, world.now + dice.up_to(dice.pick({100us, 300us, 1000us, 20000us}))});
    world.trace("the engines stall");
    world.note("engine stall");
  }
  return worked;
}

void advance_clock(World& world) {
  constexpr uint64_t kHighBits = 0x8080'8080'8080'8080;  // left clear, so that no byte is the poison
  if (world.clock_readers == 0) return;
  world.tick = ((world.tick | kHighBits) + 1) & ~kHighBits;
  world.arena.fill_words(world.clock, world.tick);
}

// Runs the workers, each now and then stuck for a while, and judges what they report.
void pass_time(World& world, Time duration) {
  Dice& dice = world.dice;
  Cluster& cluster = world.cluster;
  for (const Time end = world.now + duration; world.now <= end;) {
    advance_clock(world);
    bool worked = run_engines(world);
    for (size_t i = 0, first = dice.below(cluster.workers.size()); i < cluster.workers.size(); i++) {
      Worker& worker = cluster.workers[(first + i) % cluster.workers.size()];
      if (world.now < worker.stalled_until) continue;
      const bool busy = cluster.step(worker);
      check_reports(world, worker.runtime.worker);
      if (busy && dice.one_in(world.habits.stall_odds)) {
        world.stalls.push_back(worker.stalled_until = world.now + dice.up_to(300us));
        world.trace("worker {} stalls", worker.runtime.worker);
        world.note("worker stall");
      }
      worked |= busy;
    }
    finish_deregistrations(world);
    if (world.take_over_dice.one_in(worked ? world.take_over_odds : 8 * world.take_over_odds)) take_over(world);
    const Time soon = world.now + 1us + dice.up_to(4us);
    const Time latest = worked ? soon : cluster.has_active() ? world.now + 25us : end + 1ns;
    world.now = std::max(soon, std::min(latest, cluster.next_deadline()));
  }
}

void act(World& world) {
  Dice& dice = world.dice;
  const Habits& habits = world.habits;
  for (End& end : world.ends) {
    look_after(world, end);
    if (end.state() != IBV_QPS_ERR || dice.one_in(8)) {
      if (dice.one_in(habits.receive_odds) && !end.session.closing) post_receives(world, end, dice.below(4));
    }
  }
  End& end = world.ends[dice.below(world.ends.size())];
  if (dice.one_in(habits.state_odds)) disturb(world, end);
  if (end.uses_srq() && dice.one_in(50)) {
    Device& device = world.cluster.devices[end.device];
    const uint32_t depth = dice.pick({64, 128}), held = device.srq_ring.posted() - device.srq_ring.completed();
    expect(device.resize_srq(depth) == (held <= depth), "an SRQ takes any size that its receives fit");
    world.note("SRQ resize");
  }
  if (end.state() == IBV_QPS_ERR && !dice.one_in(8)) return;
  if (end.receives_only() && habits.lease_odds != 0) change_key(world, end);
  for (uint32_t burst = dice.between(1, dice.pick({2, 6, 16})); burst != 0 && can_post(end); burst--) {
    if (dice.one_in(habits.lease_odds)) {
      change_key(world, end);
    } else {
      post_transfer(world, end);
    }
  }
}

template <class Done>
void wait_until(World& world, const char* rule, Done done) {
  const Time start = world.now;
  while (!done()) {
    expect(world.now - start < kPatience, rule);
    pass_time(world, 100us + (world.now - start) / 8);
  }
}

// The clients post receives and mend their QPs, until every request has completed and nothing is on its way.
void calm_down(World& world) {
  wait_until(world, "progress resumes when the network heals", [&] {
    bool calm = !world.cluster.has_active() && world.cluster.network.next_arrival() == Time::max();
    for (End& end : world.ends) {
      calm = calm && end.state() == IBV_QPS_RTS && end.sends.completed() == end.sends.posted();
      look_after(world, end);
      if (end.state() != IBV_QPS_ERR) post_receives(world, end, 4);
    }
    return calm;
  });
}

void heal(World& world) {
  world.trace("the network heals");
  world.cluster.network.heal();
  world.healed = true;
  world.habits.flaw_odds = world.habits.stall_odds = world.habits.engine_stall_odds = 0;
}

// On a sound network even UC and UD must deliver.
void prove_alive(World& world) {
  constexpr uint32_t kEach = 2;
  for (End& end : world.ends) post_receives(world, end, kEach * (1 + world.datagram_ends.size()));
  for (End& end : world.ends) {
    check_send_queue_empty(world, end);
    for (uint32_t i = 0; i < kEach && !end.receives_only(); i++) post_transfer(world, end);
  }
  calm_down(world);
}

void shut_down(World& world) {
  for (End& end : world.ends) begin_closing(world, end);
  wait_until(world, "a QP in ERR flushes all its work", [&] { return std::ranges::all_of(world.ends, is_closed); });
  for (End& end : world.ends) check_session_over(world, end);
  check_run_over(world);
}

void note_workers(World& world) {
  if (world.cluster.workers.size() == 1) world.note("one worker");
  if (world.cluster.workers.size() == 2) world.note("two workers");
  if (world.cluster.workers.size() == 3) world.note("three workers");
  for (const Worker& worker : world.cluster.workers) {
    const transport::Counters& counters = worker.runtime.counters;
    world.note("loss probe", counters.probes);
    world.note("selective repair", counters.repairs);
    world.note("CNP", counters.cnps_received);
    world.note("timeout", counters.timeouts);
    world.note("sequence NAK", counters.sequence_naks_sent);
    world.note("RNR NAK", counters.rnr_naks_sent);
    world.note("RNR NAK for an engine", counters.stalled_clients);
    world.note("duplicate request", counters.duplicate_requests);
    world.note("bad ICRC", counters.drops[static_cast<size_t>(wire::Drop::kBadIcrc)]);
  }
}

}  // namespace

void run_seed(uint64_t seed, Arena& arena, Tally& tally, bool tracing) {
  arena.clear();
  Scene scene{Dice(Dice(seed).bits()), tally, tracing};
  const uint32_t workers = scene.dice.between(1, kMostWorkers);
  World world(scene, arena, workers);
  // Some workers stand for peers that only go back, and some have windows so small that QPs queue and READs are split.
  for (Worker& worker : world.cluster.workers) {
    const uint32_t window = scene.dice.pick({2, 16, 32, 256});
    worker.runtime.recovery = {!scene.dice.one_in(8), !scene.dice.one_in(4), window};
  }
  world.take_over_dice = Dice(~seed);
  world.take_over_odds = world.take_over_dice.pick({0U, 0U, 0U, 2000U, 2000U, 200U});
  set_up(world);
  for (int round = 0; round < 400 && world.works.size() < world.habits.requests && arena.used() < kMemoryBudget;
       round++) {
    act(world);
    pass_time(world, world.dice.up_to(world.dice.one_in(16) ? 2ms : world.habits.pause));
  }
  pass_time(world, world.dice.up_to(5ms));
  heal(world);
  calm_down(world);
  prove_alive(world);
  shut_down(world);
  note_workers(world);
}

}  // namespace roced::seeded
