#include "daemon/worker/fiber.h"

#include <cxxabi.h>

#include <boost/context/protected_fixedsize_stack.hpp>

// Each is null unless its sanitizer is linked in.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom, size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** old_bottom, size_t* old_bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* start, size_t bytes);
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_destroy_fiber(void* fiber);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace roced::worker {
namespace {

constexpr size_t kStackBytes = 1 << 20;  // only what is used is resident

}  // namespace

Fiber::Fiber(std::function<void()> body)
    : body_(std::move(body)),
      stack_(boost::context::protected_fixedsize_stack(kStackBytes).allocate()),
      other_side_(boost::context::detail::make_fcontext(stack_.sp, stack_.size, enter)),
      inside_{static_cast<char*>(stack_.sp) - stack_.size, stack_.size} {
  if (__tsan_create_fiber != nullptr) inside_.tsan_fiber = __tsan_create_fiber(0);
}

Fiber::~Fiber() {
  if (__tsan_destroy_fiber != nullptr) __tsan_destroy_fiber(inside_.tsan_fiber);
  if (__asan_unpoison_memory_region != nullptr) __asan_unpoison_memory_region(inside_.bottom, inside_.bytes);
  boost::context::protected_fixedsize_stack(kStackBytes).deallocate(stack_);
}

bool Fiber::resume() {
  auto& of_thread = *reinterpret_cast<Exceptions*>(abi::__cxa_get_globals());
  if (__tsan_get_current_fiber != nullptr) outside_.tsan_fiber = __tsan_get_current_fiber();
  std::swap(of_thread, exceptions_);
  switch_to(inside_);
  std::swap(of_thread, exceptions_);
  return !returned_;
}

void Fiber::suspend() { switch_to(outside_); }

void Fiber::enter(boost::context::detail::transfer_t from) noexcept {
  Fiber& fiber = *static_cast<Fiber*>(from.data);
  if (__sanitizer_finish_switch_fiber != nullptr)
    __sanitizer_finish_switch_fiber(nullptr, &fiber.outside_.bottom, &fiber.outside_.bytes);
  fiber.other_side_ = from.fctx;
  fiber.body_();
  fiber.returned_ = true;
  fiber.suspend();
}

// Returns when that side switches back.
void Fiber::switch_to(Side& side) {
  const boost::context::detail::fcontext_t target = other_side_;
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber != nullptr) __sanitizer_start_switch_fiber(&fake_stack, side.bottom, side.bytes);
  if (__tsan_switch_to_fiber != nullptr) __tsan_switch_to_fiber(side.tsan_fiber, 0);
  other_side_ = boost::context::detail::jump_fcontext(target, this).fctx;
  if (__sanitizer_finish_switch_fiber != nullptr)
    __sanitizer_finish_switch_fiber(fake_stack, &side.bottom, &side.bytes);
}

}  // namespace roced::worker
