#include "lib/check/device_access.h"

#include <thread>

#include "lib/memory/engine/copy_jobs.h"
#include "lib/memory/process_maps.h"

namespace roced::lib::check {

using ipc::CopyJob;
using ipc::CopyRing;

DeviceAccess::Access DeviceAccess::Access::at(CopyRing& ring, uint32_t position) {
  const CopyJob job = ring.job_at(position);
  return {job, ring.origin_at(position), ring.data_at(position, job.bytes)};
}

Range DeviceAccess::Access::range() const { return {job.address, job.address + reach_of(job)}; }

uint32_t DeviceAccess::run(EngineTask& task, CopyRing& ring, uint32_t position) {
  const Access access = Access::at(ring, position);
  if (may_reorder(task, access)) {
    if (const auto pause = delays_.next(); pause != pause.zero()) return run_out_of_order(task, ring, position, pause);
  }
  return execute(task, access) ? CopyRing::position_after(position, access.job.bytes) : position;
}

bool DeviceAccess::may_reorder(EngineTask& task, const Access& access) const {
  if (access.job.kind != CopyJob::kWrite || !access.origin.is_peer) return false;
  const Reach reach = find_reach(task, access.job);
  return reach.allowed && (reach.relaxed || checker_.settings.relaxes_all);
}

// Takes the WRITEs that follow each other in the ring. All have landed before any later job runs, and before their ACKs
// and completions.
uint32_t DeviceAccess::run_out_of_order(EngineTask& task, CopyRing& ring, uint32_t position,
                                        std::chrono::microseconds pause) {
  constexpr size_t kMostParts = 768, kWord = 8;
  std::this_thread::sleep_for(pause / 4);  // for the rest of the message
  std::vector<Access> parts;
  RangeMap<bool> written;
  uint32_t end = position;
  for (const uint32_t submitted = ring.submitted; end != submitted && parts.size() < kMostParts;) {
    const Access access = Access::at(ring, end);
    const Range range = access.range();
    // Nothing may land after one that fails.
    if (!may_reorder(task, access) || written.overlaps(range) ||
        !is_accessible(page_floor(range.start), page_ceiling(range.end), true))
      break;
    written.assign(range, true);
    const uintptr_t last_word = std::max(range.start, (range.end - 1) / kWord * kWord);
    const uintptr_t middle = std::max(range.start, (range.start + delays_.random() % range.bytes()) / kWord * kWord);
    for (const Range& part : {Range{range.start, middle}, Range{middle, last_word}, Range{last_word, range.end}}) {
      const CopyJob job{CopyJob::kWrite, static_cast<uint16_t>(part.bytes()), access.job.region, part.start};
      if (part.bytes() != 0) parts.push_back({job, access.origin, access.data + (part.start - range.start)});
    }
    end = CopyRing::position_after(end, access.job.bytes);
  }
  if (parts.empty()) return position;
  // The last word is what programs poll on, so it never comes last, and a pause follows it.
  const Access last = parts.back();
  parts.pop_back();
  std::ranges::shuffle(parts, delays_.random);
  parts.insert(parts.begin() + (parts.empty() ? 0 : delays_.random() % parts.size()), last);
  const size_t other_pause = delays_.random() % parts.size();
  for (size_t i = 0; i < parts.size(); i++) {
    if (!execute(task, parts[i])) return position;
    if (i + 1 != parts.size() && (parts[i].data == last.data || i == other_pause)) std::this_thread::sleep_for(pause);
  }
  return end;
}

void DeviceAccess::report_freed(const Access& access, const Range& bytes, const Stack* freed_by, Request* request) {
  if (!access.origin.is_peer) {
    // With none, it was reported when it was posted.
    if (request != nullptr) check::report_freed(checker_.reporter, *request, bytes, freed_by);
    return;
  }
  const CopyJob::Kind kind = access.job.kind;
  checker_.reporter.report(
      {Kind::kUseAfterFree,
       freed_by != nullptr ? "a peer reached memory that was freed" : "a peer reached memory that was unmapped",
       access.origin.qpn,
       kind == CopyJob::kRead    ? "peer's READ"
       : kind == CopyJob::kWrite ? "peer's WRITE"
                                 : "peer's atomic",
       std::nullopt,
       bytes,
       {{{"freed by", freed_by}, {"registered by", checker_.keys.registration_of(bytes)}}}});
}

bool DeviceAccess::execute(EngineTask& task, const Access& access) {
  const Range range = access.range();
  const bool reading = access.job.kind == CopyJob::kRead;
  const Guard guard(checker_);
  Buffers& buffers = checker_.buffers;
  const Reach reach = find_reach(task, access.job);
  if (const auto freed = checker_.heap.find_freed(range)) {
    const auto owner = checker_.requests.find(freed->second.owner);
    report_freed(access, freed->first, freed->second.stack,
                 owner != checker_.requests.end() ? &owner->second : nullptr);
    // A write would damage the allocator, and the program would crash somewhere else.
    if (!reading) return reach.allowed;
  } else if (reach.detached) {
    Request* owner = nullptr;
    buffers.for_each_owner(range, [&](const Range& /*part*/, Request& one) {
      if (owner == nullptr && one.is_destination != reading) owner = &one;
    });
    report_freed(access, range, nullptr, owner);
  }
  if (!reach.allowed || !checker_.heap.can_touch(range, !reading, reach.pinned)) return false;

  if (!reading) {
    if (!access.origin.is_peer && checker_.settings.provokes && buffers.hold_back(range, access.data)) return true;
    buffers.before_device_write(range);
  }
  if (!run_one_job(task, access.job, access.data)) return false;
  reading ? buffers.add_held_back(range, access.data) : buffers.after_device_write(range);
  mark_initialised(access.data, access.job.bytes);  // the tools do not see the daemon write to the ring
  return true;
}

}  // namespace roced::lib::check
