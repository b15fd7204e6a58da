// Runs a context's copy jobs, which are all that the device does to the program's memory.
#pragma once

#include "lib/check/checker.h"

namespace roced::lib::check {

class DeviceAccess final : public JobRunner {
 public:
  explicit DeviceAccess(Checker& checker) : checker_(checker) {}

  uint32_t run(EngineTask& task, ipc::CopyRing& ring, uint32_t position) override;

 private:
  struct Access {
    static Access at(ipc::CopyRing& ring, uint32_t position);
    Range range() const;

    ipc::CopyJob job;
    ipc::CopyOrigin origin;
    uint8_t* data;
  };

  bool may_reorder(EngineTask& task, const Access& access) const;
  uint32_t run_out_of_order(EngineTask& task, ipc::CopyRing& ring, uint32_t position, std::chrono::microseconds pause);
  bool execute(EngineTask& task, const Access& access);
  void report_freed(const Access& access, const Range& bytes, const Stack* freed_by, Request* request);

  Checker& checker_;
  Delays delays_ = checker_.new_delays();
};

}  // namespace roced::lib::check
