#include "lib/check/check.h"

#include <sys/shm.h>

#include "ipc/access.h"
#include "lib/check/checked_cq.h"
#include "lib/check/checker.h"
#include "lib/check/device_access.h"
#include "lib/check/work_queues.h"
#include "lib/objects/strict_queues.h"

namespace roced::lib::check {
namespace {

class CheckedContext final : public ContextWatcher {
 public:
  CheckedContext(Checker& its_checker, Context& context) : checker(its_checker), context_(context) {
    keep(&context, "context", nullptr);
  }
  ~CheckedContext() override {
    forget(&context_);
    const Guard guard(checker);
    for (const auto& [window, key] : windows_) checker.keys.forget_tag(context_, key);
  }

  void keep(const void* object, const char* kind, const ibv_mw* window) override {
    const Trace trace = Trace::here();
    const Guard guard(checker);
    const Stack* stack = checker.reporter.stack_of(trace);
    checker.reporter.made(object, kind, stack);
    if (window != nullptr) checker.keys.allocate(context_, windows_[object] = window->rkey, stack);
  }
  void forget(const void* object) override {
    const Guard guard(checker);
    checker.reporter.gone(object);
    if (const auto window = windows_.extract(object)) checker.keys.forget_tag(context_, window.mapped());
  }

  Checker& checker;

 private:
  Context& context_;
  std::map<const void*, uint32_t> windows_;  // their first keys
};

// A System V segment shows its id as its inode, and cannot be truncated.
bool can_be_truncated(const Vma& vma) {
  shmid_ds segment{};
  return vma.inode != 0 &&
         !(vma.shared && shmctl(static_cast<int>(vma.inode), IPC_STAT, &segment) == 0 && segment.shm_nattch != 0);
}

bool is_of_file(const Mr& mr) {
  if (!mr.memory || mr.is_on_demand() || mr.length == 0) return false;
  const auto start = reinterpret_cast<uintptr_t>(mr.addr);
  return std::ranges::any_of(find_vmas(page_floor(start), page_ceiling(start + mr.length)), can_be_truncated);
}

// By the time it ends, the daemon has revoked the key.
class CheckedRegion final : public Watcher {
 public:
  CheckedRegion(Checker& checker, Mr& mr) : checker_(checker) {
    const Trace trace = Trace::here();
    const bool may_fault = !checker.sees_protection || is_of_file(mr);
    const Guard guard(checker);
    const Stack* stack = checker.reporter.stack_of(trace);
    region_ = checker.keys.add(mr, stack);
    if (region_ != nullptr && region_->is_pinned()) checker.heap.add_region(region_->range(), may_fault);
    if (mr.imported) return;
    checker.reporter.made(&mr, "region", stack, mr.lkey != mr.rkey ? mr.lkey : 0, ipc::base_address(mr.access, mr.iova),
                          mr.length);
  }
  ~CheckedRegion() override {
    if (region_ == nullptr) return;
    const Guard guard(checker_);
    checker_.buffers.end_region(*region_);
    if (region_->is_pinned()) checker_.heap.remove_region(region_->range());
    checker_.keys.remove(*region_);
  }

 private:
  Checker& checker_;
  const Region* region_;
};

template <class Object>
Checker* checker_of(Object* object) {
  const auto* watcher = static_cast<CheckedContext*>(Context::of(object).watcher.get());
  return watcher != nullptr ? &watcher->checker : nullptr;
}

template <class Wqe>
void make_exact(const Checker& checker, const Context& context, RingWriter<Wqe>& ring, uint32_t wanted) {
  const bool exact = checker.settings.has(Kind::kQueueOverrun);
  if (exact || wants_strict_queues(context)) ring.hold_slots_until_polled();
  if (exact) ring.limit_depth(wanted);
}

}  // namespace

void watch(Context& context) {
  Checker* checker = Checker::start();
  if (checker == nullptr) return;
  context.watcher = std::make_unique<CheckedContext>(*checker, context);
  context.engine.run_jobs_by(std::make_unique<DeviceAccess>(*checker));
}

void watch(Qp& qp, const ibv_qp_cap& wanted) {
  Checker* checker = checker_of(&qp.qp_base);
  if (checker == nullptr) return;
  make_exact(*checker, Context::of(&qp.qp_base), qp.sends, wanted.max_send_wr);
  qp.sends.watcher = std::make_unique<SendQueue>(*checker, qp);
  if (!qp.has_receive_queue()) return;
  make_exact(*checker, Context::of(&qp.qp_base), qp.receives, wanted.max_recv_wr);
  qp.receives.watcher =
      std::make_unique<ReceiveQueue>(*checker, Context::of(&qp.qp_base), qp.qp_base.qp_num, qp.receives);
}

void watch(Srq& srq, uint32_t wanted) {
  Checker* checker = checker_of(&srq);
  if (checker == nullptr) return;
  make_exact(*checker, Context::of(&srq), srq.receives, wanted);
  if (!srq.receives.watcher)
    srq.receives.watcher = std::make_unique<ReceiveQueue>(*checker, Context::of(&srq), 0, srq.receives);
}

void watch(Cq& cq, uint32_t wanted) {
  Checker* checker = checker_of(&cq);
  if (checker == nullptr) return;
  if (checker->settings.has(Kind::kQueueOverrun)) {
    cq.cqe = static_cast<int>(wanted);
    cq.shared().exact_depth = wanted;
  }
  if (!cq.watcher) cq.watcher = std::make_unique<CheckedCq>(*checker, cq);
}

void watch(Mr& region) {
  Checker* checker = checker_of(&region);
  if (checker == nullptr) return;
  if (std::exchange(region.watcher, nullptr)) Context::of(&region).watcher->forget(&region);
  region.watcher = std::make_unique<CheckedRegion>(*checker, region);
}

void note_event(Context& context) {
  Checker* checker = checker_of(&context.context);
  if (checker == nullptr) return;
  checker->events++;
  const Guard guard(*checker);
  for (CheckedCq* cq : checker->cqs) cq->look_for_overrun();
}

}  // namespace roced::lib::check
