#pragma once

#include "daemon/control/refusal_log.h"
#include "daemon/control/worker_pool.h"

namespace roced::control {

// The key table, and the control thread's record of what it did to keys.
struct SharedKeys {
  SharedKeys(uint32_t workers, bool strict);

  // What every thread but a stalled worker has recorded about one index, oldest first.
  std::vector<keys::Event> history(uint32_t index, const WorkerPool& workers) const;
  // Keys name PDs and QPs by these, which are never used twice.
  keys::PdId new_pd_id() { return keys::PdId{++last_id_}; }
  keys::QpId new_qp_id() { return keys::QpId{++last_id_}; }

  void carry(state::Image& image) { image.carry(table, last_id_); }

  keys::Table table;
  RefusalLog refusal_log;
  keys::EventLog events;

 private:
  uint64_t last_id_ = 0;
};

}  // namespace roced::control
