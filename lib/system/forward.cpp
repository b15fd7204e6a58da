#include "lib/system/forward.h"

#include <algorithm>
#include <array>

#include "lib/system/diagnostics.h"
#include "lib/system/loaded.h"

ROCED_EXPORT const char roced_verbs_mark = 0;

namespace roced::lib {

void* system_symbol_if_any(const char* name) {
  static void* const library = find_loaded(kVerbsLibrary, Maker::kRdmaCore);
  return library != nullptr ? plain_symbol(library, name) : nullptr;
}

void* system_symbol(const char* name) {
  if (void* symbol = system_symbol_if_any(name)) return symbol;
  tell_user(std::string("this program's libibverbs has no ") + name + "; Roced needs rdma-core 33 or later");
  std::_Exit(127);
}

// The table's layout changes with each release, so the library is asked to make a context, as a provider would ask, and
// we keep that context's table. The call has been the same since rdma-core 17.
verbs_ex_private* refusing_operations() {
  struct Donor {
    ibv_device device;
    std::array<uint64_t, 32> provider_fields;
  };
  constexpr size_t kWords = 512;
  static Donor donor{};
  static void** const words = [] {
    const auto allocate = reinterpret_cast<void* (*)(ibv_device*, int, size_t, verbs_context*, uint32_t)>(
        system_symbol("_verbs_init_and_alloc_context"));
    return static_cast<void**>(allocate(&donor.device, -1, kWords * sizeof(void*), nullptr, 0));
  }();
  if (words == nullptr) throw std::bad_alloc();
  // A verbs_context grows at its front. The ibv_context at its end begins with the device.
  void** context = std::find(words, words + kWords, &donor.device);
  return reinterpret_cast<verbs_context*>(reinterpret_cast<char*>(context) - offsetof(verbs_context, context))->priv;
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
