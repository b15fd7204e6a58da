// The "system" librdmacm: the one that the program loaded, or for a program that is linked with ours, the system's own
// under an alias. It serves real devices, rsocket and rdma_getaddrinfo. Its calls to its own exports reach ours, so
// every function that we define must be ready to pass its objects back.
#pragma once

#include <rdma/rdma_cma.h>

#include "lib/system/faults.h"

namespace roced::rdmacm {

using lib::errno_of;

// Ends the program with a message if the symbol is missing, as the dynamic loader would.
void* system_symbol(const char* name);
void* system_symbol_if_any(const char* name);

// While one lives, the channels and ids that this thread makes are the system's: it is the system that is asking.
class InSystem {
 public:
  InSystem() { depth_++; }
  InSystem(const InSystem&) = delete;
  InSystem& operator=(const InSystem&) = delete;
  ~InSystem() { depth_--; }
  static bool active() { return depth_ != 0; }

 private:
  static inline thread_local int depth_ = 0;
};

// One lives during each call of the program's. Rules then pass over the calls that are made for it.
class InCall {
 public:
  InCall() { ibv_roced_nest_calls(1); }
  InCall(const InCall&) = delete;
  InCall& operator=(const InCall&) = delete;
  ~InCall() { ibv_roced_nest_calls(-1); }
};

// The id may be null.
inline int injected_error(uint32_t call, const rdma_cm_id* id) {
  if (InSystem::active()) return 0;
  return ibv_roced_injected_error(call, id != nullptr && id->verbs != nullptr ? id->verbs->device : nullptr,
                                  id != nullptr ? id->qp : nullptr);
}

// Runs `body`, and returns as most of librdmacm does: 0, or -1 with errno set.
template <class Body>
int status_of(Body body) {
  return errno_of(body) == 0 ? 0 : -1;
}

// For the result of a call to the system's library, and of a verb.
inline void check_status(int status, const char* what) {
  if (status != 0) ipc::throw_errno(what);
}
inline void check_verb(int error, const char* what) {
  if (error != 0) throw ipc::Error(error, std::string(what) + " failed");
}

}  // namespace roced::rdmacm

// The system's version of a function.
#define ROCED_CM_SYMBOL(function)                                                                                 \
  ([] {                                                                                                           \
    static const auto pointer = reinterpret_cast<decltype(&(function))>(roced::rdmacm::system_symbol(#function)); \
    return pointer;                                                                                               \
  }())

// Calls it, for objects that are the system's.
#define ROCED_CM_SYSTEM(function, ...) (roced::rdmacm::InSystem(), ROCED_CM_SYMBOL(function)(__VA_ARGS__))

// Returns the system's answer if the first argument is not ours.
#define ROCED_CM_FORWARD(function, object, ...) \
  if (!roced::rdmacm::is_ours(object)) return ROCED_CM_SYSTEM(function, object __VA_OPT__(, ) __VA_ARGS__)

// If a rule fails this call, sets errno and returns `result`.
#define ROCED_CM_MAY_FAIL(call, id, result)                                                \
  if (const int error = roced::rdmacm::injected_error(roced::ipc::call_number(#call), id)) \
    return roced::lib::fail(error, (result));                                              \
  const roced::rdmacm::InCall in_call
