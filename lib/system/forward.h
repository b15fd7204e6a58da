// Objects of real devices belong to the "system" libibverbs: the one that the program loaded, or for a program that is
// linked with ours, the system's own under an alias. That library calls its own exports through the PLT, so every
// function that we define must be ready to pass them back.
#pragma once

#include <infiniband/verbs.h>

// verbs.h wraps these in macros; we define the functions behind them.
#undef ibv_get_device_list
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace roced::lib {

// Ends the program with a message if the symbol is missing, as the dynamic loader would.
void* system_symbol(const char* name);
void* system_symbol_if_any(const char* name);

// For a context's `priv`. A verb that we do not define enters the system's library, which calls the provider through a
// table there. This one is the library's own default, in which every operation gives EOPNOTSUPP.
verbs_ex_private* refusing_operations();

// Our devices carry this in a slot that libibverbs no longer uses.
ibv_context* device_marker(ibv_device* device, int fd);

inline bool is_ours(const ibv_device* device) { return device->_ops._dummy1 == device_marker; }
inline bool is_ours(const ibv_context* context) { return is_ours(context->device); }
template <class Object>
bool is_ours(const Object* object) {
  return is_ours(object->context);
}

}  // namespace roced::lib

// The system's version of a function.
#define ROCED_SYSTEM(function)                                                                                 \
  ([] {                                                                                                        \
    static const auto pointer = reinterpret_cast<decltype(&(function))>(roced::lib::system_symbol(#function)); \
    return pointer;                                                                                            \
  }())

// Returns the system's answer if `owner` is not ours.
#define ROCED_FORWARD(owner, function, ...) \
  if (!roced::lib::is_ours(owner)) return ROCED_SYSTEM(function)(__VA_ARGS__)
