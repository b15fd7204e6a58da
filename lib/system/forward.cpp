#include "lib/system/forward.h"

#include <dlfcn.h>

#include "lib/system/diagnostics.h"

namespace roced::lib {

void* system_symbol(const char* name) {
  static void* const library = dlopen("libibverbs-system.so", RTLD_NOW | RTLD_NOLOAD);
  void* symbol = library != nullptr ? dlsym(library, name) : nullptr;
  if (symbol != nullptr) return symbol;
  tell_user(std::string("the system's libibverbs has no ") + name + "; rebuild Roced against it");
  std::_Exit(127);
}

ibv_context* device_marker(ibv_device* /*device*/, int /*fd*/) { return fail(EOPNOTSUPP, nullptr); }

}  // namespace roced::lib

// These need no device, and at run time would reach the system's library anyway. They are here so that a program
// can be linked against this library alone.
#define ROCED_PASS(Result, function, Argument) \
  ROCED_EXPORT Result function(Argument argument) { return ROCED_SYSTEM(function)(argument); }

ROCED_PASS(const char*, ibv_wc_status_str, ibv_wc_status)
ROCED_PASS(const char*, ibv_event_type_str, ibv_event_type)
ROCED_PASS(const char*, ibv_node_type_str, ibv_node_type)
ROCED_PASS(const char*, ibv_port_state_str, ibv_port_state)
ROCED_PASS(int, ibv_rate_to_mbps, ibv_rate)
ROCED_PASS(int, ibv_rate_to_mult, ibv_rate)
ROCED_PASS(ibv_rate, mbps_to_ibv_rate, int)
ROCED_PASS(ibv_rate, mult_to_ibv_rate, int)

ROCED_EXPORT int ibv_fork_init() { return ROCED_SYSTEM(ibv_fork_init)(); }
ROCED_EXPORT ibv_fork_status ibv_is_fork_initialized() { return ROCED_SYSTEM(ibv_is_fork_initialized)(); }
