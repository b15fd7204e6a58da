#include "daemon/control/worker_pool.h"

#include <thread>

namespace roced::control {

WorkerPool::WorkerPool(uint32_t count, keys::Table& keys, const SetupFor& setup_for)
    : keys_(keys), hand_off_queues_(count) {
  for (uint32_t number = 0; number < count; number++) {
    workers_.push_back(std::make_unique<worker::Worker>(setup_for(number, hand_off_queues_)));
  }
}

void WorkerPool::on_each(const std::function<void(WorkerState)>& command) const {
  for (const auto& worker : workers_) worker->call(command);
}

void WorkerPool::await_revocation() const {
  // A running worker answers within a burst. One that takes longer may be waiting for this very core.
  constexpr std::chrono::microseconds kSpin(20);
  const keys::Ticket ticket = keys_.quiescence().begin();
  const transport::Time start = worker::clock_now();
  while (!keys_.quiescence().passed(ticket)) {
    if (worker::clock_now() - start > kSpin) std::this_thread::sleep_for(kSpin);
  }
}

}  // namespace roced::control
