#include "daemon/control/shared_state.h"

namespace roced::control {

SharedState::SharedState(const SharedSettings& config)
    : protection(config.protection),
      idle(config.idle),
      congestion(config.dcqcn ? std::optional(config.congestion) : std::nullopt),
      network(config.network, config.workers(), worker::HandOffQueues::frames_held(config.workers())),
      device_tree(devices, config.socket),
      keys(config.workers(), config.strict_keys),
      management(config.workers(), workers),
      qp_placement(config.workers(), workers),
      workers(config.workers(), keys.table, strands, [&](uint32_t number, worker::HandOffQueues& hand_off_queues) {
        return worker::Worker::Setup{number,
                                     config.core_of(number),
                                     idle,
                                     keys.table,
                                     hand_off_queues,
                                     network.queues_for(number),
                                     keys.refusal_log.listener(number),
                                     management.handler(number)};
      }) {
  workers.broadcast([this, recovery = config.recovery](WorkerState state) {
    state.runtime.xrc_srqs = &xrc.srqs;
    state.runtime.tenants = users.tenants();
    state.runtime.recovery = recovery;
  });
}

void SharedState::carry_outline(state::Image& image) {
  image.carry(rules, instance, network, devices.injected, device_tree, keys, qp_placement, xrc);
}

void SharedState::carry_progress(state::Image& image) {
  image.carry(keys.table.quiescence(), management);
  workers.carry_counters(image);
  xrc.carry_progress(image, workers);
}

}  // namespace roced::control
