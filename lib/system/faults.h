// Where a fault rule can fail a call. lib/objects/rules.cpp asks the daemon.
#pragma once

#include <infiniband/verbs.h>

#include "ipc/calls.h"
#include "lib/system/diagnostics.h"

// Our librdmacm calls these two. They have the names and the version of verbs, so that they reach us as its verbs do.
//
// Gives the errno that the call is to fail with, or 0. Either object may be null.
ROCED_EXPORT int ibv_roced_injected_error(uint32_t call, const ibv_device* device, const ibv_qp* qp);
// Rules count only the calls that a program makes, and not those that librdmacm makes for it. So librdmacm adds 1 as a
// call begins, and -1 as it ends.
ROCED_EXPORT void ibv_roced_nest_calls(int change);

namespace roced::lib {

inline int injected_error(uint32_t call, const ibv_device* device) {
  return ibv_roced_injected_error(call, device, nullptr);
}
inline int injected_error(uint32_t call, const ibv_context* context) { return injected_error(call, context->device); }
inline int injected_error(uint32_t call, const ibv_qp* qp) {
  return ibv_roced_injected_error(call, qp->context->device, qp);
}
template <class Object>
auto injected_error(uint32_t call, const Object* object) -> decltype(object->context, 0) {
  return injected_error(call, object->context);
}

}  // namespace roced::lib

// If a rule fails this call, sets errno and returns `result`, which may use `error`.
#define ROCED_MAY_FAIL(call, object, result)                                                \
  if (const int error = roced::lib::injected_error(roced::ipc::call_number(#call), object)) \
  return roced::lib::fail(error, (result))
