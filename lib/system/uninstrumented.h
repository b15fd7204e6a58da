// MSan sees none of this library's stores, so it would take all that the library writes for uninitialised.
#pragma once

#include <cstddef>
#include <span>

#pragma GCC visibility push(default)
extern "C" {
[[gnu::weak]] void __msan_unpoison(const volatile void* address, size_t bytes);
[[gnu::weak]] void __msan_scoped_disable_interceptor_checks();
[[gnu::weak]] void __msan_scoped_enable_interceptor_checks();
}
#pragma GCC visibility pop

namespace roced::lib {

// For what the program is given.
template <class Item>
void mark_written(const Item* items, size_t count = 1) {
  if (__msan_unpoison != nullptr) __msan_unpoison(items, std::span(items, count).size_bytes());
}

// Between these two, MSan does not look at what this thread passes to libc.
inline void begin_uninstrumented() {
  if (__msan_scoped_disable_interceptor_checks != nullptr) __msan_scoped_disable_interceptor_checks();
}
inline void end_uninstrumented() {
  if (__msan_scoped_enable_interceptor_checks != nullptr) __msan_scoped_enable_interceptor_checks();
}

class Uninstrumented {
 public:
  Uninstrumented() { begin_uninstrumented(); }
  Uninstrumented(const Uninstrumented&) = delete;
  Uninstrumented& operator=(const Uninstrumented&) = delete;
  ~Uninstrumented() { end_uninstrumented(); }
};

}  // namespace roced::lib
