#pragma once

#include "daemon/memory/backing.h"
#include "daemon/transport/copies/copy_queue.h"
#include "lib/memory/engine/copy_jobs.h"

namespace roced::test {

// A context's copy engine, which runs jobs only when it is told to.
class SimEngine {
 public:
  explicit SimEngine(uint32_t workers)
      : core(workers),
        workers_(workers),
        rings_(ipc::Mapping::anonymous(ipc::CopyEngineHeader::bytes_for(workers))),
        entries_(ipc::Mapping::anonymous(workers * transport::CopyQueue::kPrivateBytes)) {
    core.start(header(), entries_.data());
  }

  // Keeps only what the engine can see.
  void start_afresh() {
    std::destroy_at(&core);
    entries_ = ipc::Mapping::anonymous(entries_.size());
    std::construct_at(&core, workers_)->start(header(), entries_.data());
  }

  void append(memory::Backing& backing, const uint8_t* bytes, size_t length) {
    backing.append_copied(core, kPresent, reinterpret_cast<uint64_t>(bytes), length);
  }
  // Memory that the program has unmapped.
  void append_gone(memory::Backing& backing, size_t length) { backing.append_copied(core, kGone, 0, length); }

  // Runs up to `most` jobs of each ring. Returns whether there were any.
  bool run(uint32_t most = UINT32_MAX) {
    const bool found = has_jobs();
    for (uint32_t worker = 0; worker < workers_; worker++) {
      ipc::CopyRing& ring = header().ring(worker);
      for (uint32_t left = most; left != 0 && has_jobs(ring); left--) run_one(ring);
    }
    return found;
  }
  bool has_jobs() const {
    for (uint32_t worker = 0; worker < workers_; worker++) {
      if (has_jobs(header().ring(worker))) return true;
    }
    return false;
  }
  ipc::CopyEngineHeader& header() const { return *reinterpret_cast<ipc::CopyEngineHeader*>(rings_.data()); }

  transport::CopyEngine core;

 private:
  static constexpr uint32_t kPresent = 1, kGone = 2;

  static bool has_jobs(const ipc::CopyRing& ring) { return ring.done != ring.submitted && ring.failed == 0; }

  static void run_one(ipc::CopyRing& ring) {
    const ipc::CopyJob job = ring.job_at(ring.done);
    if (job.kind == ipc::CopyJob::kFreeRing) {
      ring.done += ipc::CopyRing::kBytes;
    } else if (job.kind != ipc::CopyJob::kSkip && job.region != kPresent) {
      ring.failed = 1;
    } else {
      if (job.kind != ipc::CopyJob::kSkip) lib::run_job(job, ring.data_at(ring.done, job.bytes));
      ring.done = ipc::CopyRing::position_after(ring.done, job.bytes);
    }
  }

  uint32_t workers_;
  ipc::Mapping rings_, entries_;
};

}  // namespace roced::test
