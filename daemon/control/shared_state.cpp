#include "daemon/control/shared_state.h"

#include <sys/eventfd.h>

#include <thread>

#include "daemon/keys/explain.h"

namespace roced::control {

SharedState::SharedState(const SharedSettings& config)
    : protection(config.protection),
      idle(config.idle),
      congestion(config.dcqcn ? std::optional(config.congestion) : std::nullopt),
      network(config.network, config.workers(), worker::HandOffQueues::frames_held(config.workers())),
      device_tree(*this, config.socket),
      keys(config.workers(), keys::random_secret(), config.strict_keys),
      refusal_log(config.workers() + 1),
      key_events(keys, refusal_log.listener(config.workers())),
      hand_off_queues(config.workers()),
      management(config.workers(), workers),
      qp_numbers(config.workers()),
      stall_alarm(std::make_shared<ipc::Fd>(ipc::make_eventfd())) {
  for (uint32_t number = 0; number < config.workers(); number++) {
    const std::optional<unsigned> core = config.cores.empty() ? std::nullopt : std::optional(config.cores[number]);
    workers.push_back(
        std::make_unique<worker::Worker>(worker::Worker::Setup{number,
                                                               {core, protection.copy_timeout, stall_alarm},
                                                               idle,
                                                               keys,
                                                               hand_off_queues,
                                                               network.queues_for(number),
                                                               refusal_log.listener(number),
                                                               management.handler(number)}));
  }
}

void SharedState::await_revocation() {
  // A running worker answers within a burst. One that takes longer may be waiting for this very core.
  constexpr std::chrono::microseconds kSpin(20);
  const keys::Ticket ticket = keys.quiescence().begin();
  const transport::Time start = worker::clock_now();
  while (!keys.quiescence().passed(ticket)) {
    if (worker::clock_now() - start > kSpin) std::this_thread::sleep_for(kSpin);
  }
}

void SharedState::on_each_worker(const std::function<void(WorkerState)>& command) const {
  for (const auto& worker : workers) worker->call(command);
}

const net::Device& SharedState::device(uint32_t number) const {
  ipc::require(number < network.devices().size(), ENODEV, "there is no such device");
  return network.devices()[number];
}

std::shared_ptr<memory::ClientUser> SharedState::user(uid_t uid) {
  std::shared_ptr<memory::ClientUser> found = users[uid].lock();
  if (found && !found->timed_out) return found;
  std::erase_if(users, [](const auto& item) { return item.second.expired(); });
  users[uid] = found = std::make_shared<memory::ClientUser>();
  return found;
}

std::vector<keys::Event> SharedState::history(uint32_t index) {
  std::vector<keys::Event> events;
  events.reserve((workers.size() + 1) * keys::Journal::kDepth);
  key_events.journal().collect(index, events);
  on_each_worker([&](WorkerState state) { state.context.key_events.journal().collect(index, events); });
  keys::put_in_order(events);
  return events;
}

}  // namespace roced::control
