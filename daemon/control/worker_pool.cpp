#include "daemon/control/worker_pool.h"

namespace roced::control {

WorkerPool::WorkerPool(uint32_t count, keys::Table& keys, Strands& strands, const SetupFor& setup_for)
    : keys_(keys), strands_(strands), hand_off_queues_(count), snapshots_(count) {
  for (uint32_t number = 0; number < count; number++) {
    workers_.push_back(
        std::make_unique<worker::Worker>(setup_for(number, hand_off_queues_), [&strands] { strands.notify(); }));
  }
}

transport::Time WorkerPool::stalled_from(uint32_t number) const {
  const transport::Time since = workers_[number]->commands().waiting_since();
  return since == transport::kNever ? since : since + kStalledAfter;
}

// A running worker answers within a pass, which is sooner than this thread could sleep and wake. One that does not may
// be waiting for this very core, so the next few waits do not spin.
bool WorkerPool::await(const std::function<bool()>& condition, bool soon, transport::Time deadline) const {
  constexpr std::chrono::microseconds kSpin(20);
  constexpr uint32_t kWaitsAfterVainSpin = 16;
  if (condition()) return true;
  if (waits_without_spin_ != 0) {
    waits_without_spin_--;
  } else if (soon) {
    for (const transport::Time end = worker::clock_now() + kSpin; worker::clock_now() < end; ipc::relax()) {
      if (condition()) return true;
    }
    waits_without_spin_ = kWaitsAfterVainSpin;
  }
  return strands_.wait(condition, deadline);
}

bool WorkerPool::await(uint32_t number, worker::Worker::Posted command, transport::Time deadline) const {
  return await([&] { return workers_[number]->commands().has_run(command.number); }, command.found_awake, deadline);
}

void WorkerPool::call(uint32_t number, const Command& command) const {
  await(number, workers_[number]->post(std::cref(command)));
}

void WorkerPool::on_each(const Command& command) const {
  for (uint32_t number = 0; number < size(); number++) call(number, command);
}

keys::Ticket WorkerPool::await_revocation(WorkerSet among) const {
  keys::Quiescence& quiescence = keys_.quiescence();
  const keys::Ticket ticket = quiescence.begin();
  for (uint32_t number = 0; number < size(); number++) {
    const auto passed = [&] { return quiescence.passed_by(ticket, number); };
    if (!among[number] || await(passed, true, transport::Time{})) continue;
    // A worker tells nobody when it announces, but it does when it has run a command, and it has announced by then.
    post(number, [](WorkerState /*unused*/) {});
    strands_.wait(passed);
  }
  return ticket;
}

bool WorkerPool::try_call(uint32_t number, const Command& command) const {
  if (is_stalled(number)) return false;
  const auto claimed = std::make_shared<std::atomic<bool>>();
  const worker::Worker::Posted posted = workers_[number]->post([claimed, &command](WorkerState state) {
    if (!claimed->exchange(true)) command(state);
  });
  return await(number, posted, worker::clock_now() + kStalledAfter) ||
         (claimed->exchange(true) && await(number, posted));
}

void WorkerPool::broadcast(const Command& command) const {
  std::vector<worker::Worker::Posted> posted;
  posted.reserve(size());
  for (const auto& worker : workers_) posted.push_back(worker->post(command));
  for (uint32_t number = 0; number < size(); number++) await(number, posted[number], stalled_from(number));
}

WorkerPool::Snapshot WorkerPool::snapshot(uint32_t number) const {
  Snapshot fresh;
  const bool answered = try_call(number, [&](WorkerState state) {
    fresh = {state.runtime.now, state.runtime.counters, state.runtime.key_events.counts(), state.rx_path.handed_off(),
             state.tx_path.steered()};
  });
  if (answered) snapshots_[number] = fresh;
  return snapshots_[number];
}

void WorkerPool::hold() {
  const transport::Time deadline = worker::clock_now() + kStalledAfter;
  std::vector<worker::Worker::Posted> posted;
  posted.reserve(size());
  for (const auto& worker : workers_) posted.push_back(worker->hold());
  for (uint32_t number = 0; number < size(); number++) {
    if (await(number, posted[number], deadline)) continue;
    for (const auto& worker : workers_) worker->release();
    throw ipc::Error(EBUSY, "worker " + std::to_string(number) + " is stalled");
  }
  for (const auto& worker : workers_) worker->borrow();
  // Only a flood from outside lasts this long, and then the rest is lost.
  constexpr int kMostRounds = 1024;
  bool moved = true;
  for (int round = 0; std::exchange(moved, false) && round < kMostRounds; round++) {
    for (const auto& worker : workers_) moved |= worker->drain();
  }
}

// Those of a worker that is no more are added to another's.
void WorkerPool::carry_counters(state::Image& image) const {
  using Words = std::array<uint64_t, sizeof(transport::Counters) / sizeof(uint64_t)>;
  for (uint32_t number = 0, count = image.pass(size()); number < count; number++) {
    transport::Counters& counters = held(worker_of(number)).runtime.counters;
    const auto own = std::bit_cast<Words>(counters);
    Words sum = image.pass(own);
    std::ranges::transform(sum, own, sum.begin(), std::plus());
    if (image.is_loading()) counters = std::bit_cast<transport::Counters>(sum);
  }
}

void WorkerPool::release(transport::Time pause) {
  on_each([pause](WorkerState state) { state.scheduler.go_on_after(pause); });
  for (const auto& worker : workers_) worker->release();
}

}  // namespace roced::control
