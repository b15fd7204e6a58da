// What the engine needs of the processor and the kernel, without libc.
#pragma once

#include <cstdint>

namespace roced::lib {

// Returns the result, or minus an errno.
template <class A = long, class B = long, class C = long, class D = long>
[[gnu::always_inline]] inline long raw_call(long number, A a = {}, B b = {}, C c = {}, D d = {}) {
  // NOLINTBEGIN(google-readability-casting): these are pointers or numbers
#if defined(__x86_64__)
  register long fourth asm("r10") = (long)d;
  register long fifth asm("r8") = 0;
  asm volatile("syscall"
               : "+a"(number)
               : "D"((long)a), "S"((long)b), "d"((long)c), "r"(fourth), "r"(fifth)
               : "rcx", "r11", "memory");
  return number;
#elif defined(__aarch64__)
  register long call asm("x8") = number, first asm("x0") = (long)a, second asm("x1") = (long)b;
  register long third asm("x2") = (long)c, fourth asm("x3") = (long)d, fifth asm("x4") = 0;
  asm volatile("svc 0" : "+r"(first) : "r"(call), "r"(second), "r"(third), "r"(fourth), "r"(fifth) : "memory");
  return first;
#endif
  // NOLINTEND(google-readability-casting)
}

// Roughly in nanoseconds, from any start.
[[gnu::always_inline]] inline uint64_t rough_time() {
#if defined(__x86_64__)
  return __builtin_ia32_rdtsc() / 3;
#elif defined(__aarch64__)
  uint64_t ticks = 0, frequency = 0;
  asm volatile("mrs %0, cntvct_el0; mrs %1, cntfrq_el0" : "=r"(ticks), "=r"(frequency));
  return ticks * (1'000'000'000 / frequency);
#endif
}

// A NIC knows nothing of them either.
[[gnu::always_inline]] inline void ignore_protection_keys() {
#if defined(__x86_64__)
  asm volatile("wrpkru" : : "a"(0), "c"(0), "d"(0) : "memory");
#endif
}

}  // namespace roced::lib
