#include "lib/check/other_tools.h"

#include <valgrind/memcheck.h>

#include "lib/system/uninstrumented.h"

#pragma GCC visibility push(default)
extern "C" {
[[gnu::weak]] void __asan_poison_memory_region(const volatile void* address, size_t bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* address, size_t bytes);
[[gnu::weak]] void* __asan_region_is_poisoned(void* address, size_t bytes);
[[gnu::weak]] void __tsan_acquire(void* address);
[[gnu::weak]] void __tsan_release(void* address);
[[gnu::weak]] void __tsan_write_range(void* address, size_t bytes);
[[gnu::weak]] void AnnotateIgnoreWritesBegin(const char* file, int line);  // to TSan, reads too
[[gnu::weak]] void AnnotateIgnoreWritesEnd(const char* file, int line);
[[gnu::weak]] size_t __sanitizer_get_allocated_size(const volatile void* block);
[[gnu::weak]] int __sanitizer_get_ownership(const volatile void* block);
[[gnu::weak]] int __sanitizer_install_malloc_and_free_hooks(void (*allocated)(const volatile void*, size_t),
                                                            void (*freed)(const volatile void*));
}
#pragma GCC visibility pop

namespace roced::lib::check {
namespace {

char posts;
void (*heap_watcher)(const void*, size_t, bool);

template <class Function, class... Arguments>
void call_if_any(Function* function, Arguments... arguments) {
  if (function != nullptr) function(arguments...);
}

}  // namespace

void begin_own_work() {
  VALGRIND_DISABLE_ERROR_REPORTING;
  if (__tsan_acquire != nullptr) call_if_any(AnnotateIgnoreWritesBegin, "", 0);
  begin_uninstrumented();
}

void end_own_work() {
  end_uninstrumented();
  if (__tsan_acquire != nullptr) call_if_any(AnnotateIgnoreWritesEnd, "", 0);
  VALGRIND_ENABLE_ERROR_REPORTING;
}

// What a tool forbids already is left to it.
void Poison::apply(const Range& range) {
  if (for_asan_ || validity_) return;
  for_asan_ = __asan_region_is_poisoned != nullptr && __asan_region_is_poisoned(range.data(), range.bytes()) == nullptr;
  if (for_asan_) __asan_poison_memory_region(range.data(), range.bytes());
  if (RUNNING_ON_VALGRIND == 0) return;
  const SavedBytes validity(range);
  if (VALGRIND_GET_VBITS(range.data(), validity.at(range.start), range.bytes()) != 1) return;
  validity_ = validity;
  VALGRIND_MAKE_MEM_NOACCESS(range.data(), range.bytes());
}

void Poison::note_written(const Range& range) const {
  if (validity_) std::fill_n(validity_.at(range.start), range.bytes(), 0);
}

void Poison::lift(const Range& range) const {
  if (for_asan_) __asan_unpoison_memory_region(range.data(), range.bytes());
  if (!validity_) return;
  VALGRIND_MAKE_MEM_UNDEFINED(range.data(), range.bytes());
  (void)VALGRIND_SET_VBITS(range.data(), validity_.at(range.start), range.bytes());
}

void mark_initialised(const void* data, size_t bytes) {
  VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(data, bytes);
  mark_written(static_cast<const uint8_t*>(data), bytes);
}

void mark_landed(const Range& range) {
  if (__tsan_write_range == nullptr) return;
  end_own_work();
  __tsan_write_range(range.data(), range.bytes());
  begin_own_work();
}

void order_post() { call_if_any(__tsan_release, &posts); }
void order_completion() { call_if_any(__tsan_acquire, &posts); }

bool watch_sanitizer_heap(void (*changed)(const void*, size_t, bool)) {
  if (__sanitizer_install_malloc_and_free_hooks == nullptr || __sanitizer_get_ownership == nullptr) return false;
  if (std::exchange(heap_watcher, changed) != nullptr) return true;  // in the parent
  return __sanitizer_install_malloc_and_free_hooks(
             [](const volatile void* block, size_t bytes) { heap_watcher(const_cast<void*>(block), bytes, false); },
             [](const volatile void* block) {
               if (__sanitizer_get_ownership(block) != 0)
                 heap_watcher(const_cast<void*>(block), __sanitizer_get_allocated_size(block), true);
             }) != 0;
}

}  // namespace roced::lib::check
