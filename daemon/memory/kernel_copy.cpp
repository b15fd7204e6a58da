#include "daemon/memory/kernel_copy.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace roced::memory {
namespace {

KernelCopyFlaws find_flaws() {
#if defined(__x86_64__)
  constexpr unsigned kFastStrings = 1U << 9, kFastShortStrings = 1U << 4;
  unsigned unused = 0, ebx = 0, edx = 0;
  __get_cpuid_count(7, 0, &unused, &ebx, &unused, &edx);
  __builtin_cpu_init();
  const bool short_strings = (edx & kFastShortStrings) != 0;
  return {.when_short = !short_strings,
          .when_close = __builtin_cpu_is("amd") && (short_strings || (ebx & kFastStrings) != 0)};
#else
  return {};
#endif
}

}  // namespace

KernelCopyFlaws kernel_copy_flaws = find_flaws();

}  // namespace roced::memory
