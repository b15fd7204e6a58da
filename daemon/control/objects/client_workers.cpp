#include "daemon/control/objects/client_workers.h"

#include <fcntl.h>

namespace roced::control {

ClientWorkers::ClientWorkers(WorkerPool& pool, uint32_t lanes, ipc::Doorbell* doorbells, std::vector<ipc::Fd>& fds)
    : pool_(pool), doorbells_(doorbells), own_slots_(lanes) {
  for (uint32_t lane = 0; lane < lanes; lane++) {
    const ipc::Fd& fd = wake_fds_.emplace_back(ipc::make_eventfd());
    pool.add_wake_fd(pool.worker_of(lane), fd);
    fds.push_back(fd.duplicate());
  }
}

ClientWorkers::ClientWorkers(WorkerPool& pool, ipc::Doorbell* doorbells, state::Image& image)
    : pool_(pool), doorbells_(doorbells), wake_fds_(image.get<std::vector<ipc::Fd>>()), own_slots_(wake_fds_.size()) {
  const auto included = image.get<WorkerSet>();
  for (uint32_t lane = 0; lane < lanes(); lane++) {
    pool.add_wake_fd(pool.worker_of(lane), wake_fds_[lane]);
    if (included[lane]) include(lane);
  }
}

ClientWorkers::~ClientWorkers() {
  on_each_lane([&](WorkerState state, uint32_t lane) { state.wakeup.remove(doorbells_[lane]); });
  for (uint32_t lane = 0; lane < lanes(); lane++) pool_.remove_wake_fd(pool_.worker_of(lane), wake_fds_[lane]);
}

ClientWorkers::Command ClientWorkers::start_polling(uint32_t lane) {
  if (!own_slots_[lane]) own_slots_[lane] = std::make_unique<ipc::Doorbell::Slots>();
  return [doorbell = &doorbells_[lane], slots = own_slots_[lane].get()](WorkerState state) {
    state.wakeup.add({doorbell, slots});
  };
}

// It need not wait: a QP reaches the worker by a later command.
void ClientWorkers::include(uint32_t lane) {
  if (included_lanes_[lane]) return;
  pool_.post(pool_.worker_of(lane), start_polling(lane));
  included_lanes_[lane] = included_[pool_.worker_of(lane)] = true;
}

void ClientWorkers::include_all() {
  for (uint32_t lane = 0; lane < lanes(); lane++) include(lane);
}

bool ClientWorkers::try_include(uint32_t lane) {
  if (!included_lanes_[lane] && pool_.try_call(pool_.worker_of(lane), start_polling(lane)))
    included_lanes_[lane] = included_[pool_.worker_of(lane)] = true;
  return included_lanes_[lane];
}

void ClientWorkers::set_may_ring(wire::Qpn qpn, uint32_t lane, bool allowed) {
  const uint32_t slot = ipc::qp_slot(value(qpn));
  std::atomic<uint64_t>& word = (*own_slots_[lane])[slot / 64];
  allowed ? word.fetch_or(1ULL << slot % 64) : word.fetch_and(~(1ULL << slot % 64));
}

void ClientWorkers::on_each(const Command& command) const {
  for (uint32_t worker = 0; worker < pool_.size(); worker++) {
    if (included_[worker]) pool_.call(worker, command);
  }
}

void ClientWorkers::on_each_lane(const std::function<void(WorkerState, uint32_t)>& command) const {
  for (uint32_t lane = 0; lane < lanes(); lane++) {
    if (included_lanes_[lane]) pool_.call(pool_.worker_of(lane), [&](WorkerState state) { command(state, lane); });
  }
}

void ClientWorkers::change_part(uint32_t lane, const std::function<void()>& change) const {
  included_lanes_[lane] ? pool_.call(pool_.worker_of(lane), [&](WorkerState /*unused*/) { change(); }) : change();
}

}  // namespace roced::control
