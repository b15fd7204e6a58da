#include "lib/check/checker.h"

#include "lib/check/checked_cq.h"
#include "lib/check/heap_hooks.h"

namespace roced::lib::check {
namespace {

std::mutex starting;
std::atomic<Checker*> current = nullptr;
std::optional<Guard> across_fork;

void on_heap_change(const void* block, size_t bytes, bool freed) {
  Checker* checker = current;
  // The checker's own blocks come here too.
  if (checker == nullptr || checker->holder.load(std::memory_order_relaxed) == pthread_self()) return;
  const Range range{reinterpret_cast<uintptr_t>(block), reinterpret_cast<uintptr_t>(block) + bytes};
  if (bytes == 0 || (!freed && !checker->heap.has_freed)) return;
  {
    const Guard guard(*checker, Guard::Taker::kHook);
    if (!guard) return;
    if (!freed) return checker->heap.allocate(range);
    if (!checker->heap.is_registered(range) && !checker->buffers.is_owned(range)) return;
  }
  const Trace trace = Trace::here();
  const Guard guard(*checker, Guard::Taker::kHook);
  if (!guard) return;
  const Stack* stack = checker->reporter.stack_of(trace);
  const Request* owner = checker->buffers.free(range, stack);
  if (checker->settings.has(Kind::kUseAfterFree)) checker->heap.free(range, {stack, owner != nullptr ? owner->id : 0});
}

void on_protection_change(const void* start, size_t bytes) {
  Checker* checker = current;
  if (checker == nullptr || checker->holder.load(std::memory_order_relaxed) == pthread_self()) return;
  const Guard guard(*checker, Guard::Taker::kHook);
  if (!guard) return;
  checker->heap.protect({reinterpret_cast<uintptr_t>(start), page_ceiling(reinterpret_cast<uintptr_t>(start) + bytes)});
}

void before_fork() {
  starting.lock();
  if (Checker* checker = current) {
    across_fork.emplace(*checker);
    checker->forking = true;
  }
}

void after_fork(bool in_child) {
  if (Checker* checker = current) checker->forking = false;
  if (Checker* parents = in_child ? current.exchange(nullptr) : nullptr) {
    parents->reporter.abandon();
    parents->buffers.abandon();
    parents->held_posts.abandon();
  }
  across_fork.reset();
  starting.unlock();
}

[[gnu::destructor]] void finish_at_exit() {
  Checker* checker = current;
  if (checker == nullptr || checker->holder == pthread_self()) return;
  const Guard guard(*checker);
  checker->held_posts.release_all();
  for (CheckedCq* cq : checker->cqs) cq->look_for_overrun();
  checker->reporter.send_repeats();
}

}  // namespace

Checker* Checker::start() {
  const char* text = secure_getenv(ipc::check::kVariable);
  if (text == nullptr) return nullptr;
  [[maybe_unused]] static const int watching_forks = pthread_atfork(
      before_fork, [] { after_fork(false); }, [] { after_fork(true); });
  const std::lock_guard lock(starting);
  if (current != nullptr) return current;
  const std::optional<ipc::check::Settings> settings = ipc::check::Settings::parse(text);
  if (!settings) throw ipc::Error(EINVAL, "ROCED_CHECK is not as `roce --check` sets it");
  auto checker = std::make_unique<Checker>(*settings);
  if (!watch_sanitizer_heap(on_heap_change) && (roced_watch_heap == nullptr || !roced_watch_heap(on_heap_change)))
    checker->reporter.remark(
        "its allocator comes before libroced-heap.so, so only memory that it unmaps counts as freed");
  checker->sees_protection = roced_watch_protection != nullptr && roced_watch_protection(on_protection_change);
  if (settings->provokes) checker->held_posts.start(*checker);
  return current = checker.release();
}

void Checker::forget_heap() {
  missed_heap_change = false;
  heap.allocate({0, UINTPTR_MAX});
  heap.protect({0, UINTPTR_MAX});
}

Delays Checker::new_delays() {
  std::seed_seq mixed{static_cast<uint32_t>(settings.seed), static_cast<uint32_t>(settings.seed >> 32), queues_++};
  uint32_t seed = 0;
  mixed.generate(&seed, &seed + 1);
  return {settings.provokes, seed};
}

}  // namespace roced::lib::check
