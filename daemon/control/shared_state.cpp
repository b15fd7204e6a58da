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

}  // namespace roced::control
