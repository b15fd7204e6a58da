#include "daemon/control/objects/client_workers.h"

#include <fcntl.h>

namespace roced::control {

ClientWorkers::ClientWorkers(WorkerPool& pool, ipc::Doorbell* doorbells, std::vector<ipc::Fd>& fds)
    : pool_(pool), doorbells_(doorbells), own_slots_(pool.size()) {
  for (uint32_t worker = 0; worker < pool.size(); worker++) {
    const ipc::Fd& fd = wake_fds_.emplace_back(pool.open_wake_fd(worker));
    fds.push_back(ipc::Fd::checked(fcntl(fd.get(), F_DUPFD_CLOEXEC, 0), "dup"));
  }
}

ClientWorkers::~ClientWorkers() {
  on_each([&](WorkerState state) { state.wakeup.remove(doorbells_[state.runtime.worker]); });
  for (uint32_t worker = 0; worker < pool_.size(); worker++) pool_.close_wake_fd(worker, wake_fds_[worker]);
}

ClientWorkers::Command ClientWorkers::start_polling(uint32_t worker) {
  if (!own_slots_[worker]) own_slots_[worker] = std::make_unique<ipc::Doorbell::Slots>();
  return [doorbell = &doorbells_[worker], slots = own_slots_[worker].get()](WorkerState state) {
    state.wakeup.add({doorbell, slots});
  };
}

// It need not wait: a QP reaches the worker by a later command.
void ClientWorkers::include(uint32_t worker) {
  if (included_[worker]) return;
  pool_.post(worker, start_polling(worker));
  included_[worker] = true;
}

void ClientWorkers::include_all() {
  for (uint32_t worker = 0; worker < pool_.size(); worker++) include(worker);
}

bool ClientWorkers::try_include(uint32_t worker) {
  if (!included_[worker] && pool_.try_call(worker, start_polling(worker))) included_[worker] = true;
  return included_[worker];
}

void ClientWorkers::set_may_ring(wire::Qpn qpn, bool allowed) {
  const uint32_t slot = ipc::qp_slot(value(qpn));
  std::atomic<uint64_t>& word = (*own_slots_[pool_.owner_of(qpn)])[slot / 64];
  allowed ? word.fetch_or(1ULL << slot % 64) : word.fetch_and(~(1ULL << slot % 64));
}

void ClientWorkers::on_each(const Command& command) const {
  for (uint32_t worker = 0; worker < pool_.size(); worker++) {
    if (included_[worker]) pool_.call(worker, command);
  }
}

void ClientWorkers::change_part(uint32_t worker, const std::function<void()>& change) const {
  included_[worker] ? pool_.call(worker, [&](WorkerState /*unused*/) { change(); }) : change();
}

}  // namespace roced::control
