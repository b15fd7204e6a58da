// How failures leave the library: as an errno, never as an exception, with the reason on standard error if wanted.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <new>
#include <string>

#include "ipc/support/error.h"
#include "lib/system/uninstrumented.h"

#define ROCED_EXPORT extern "C" __attribute__((visibility("default")))

namespace roced::lib {

inline void tell_user(const std::string& message) { std::fprintf(stderr, "roced: %s\n", message.c_str()); }

// Programs probe for limits by failing calls, so the reasons for those are printed only with ROCED_DEBUG set.
inline void debug(const std::string& message) {
  if (secure_getenv("ROCED_DEBUG") != nullptr) tell_user(message);
}

// Runs `body`, and returns 0 or the errno, which it also sets.
template <class Body>
int errno_of(Body body, void (*report)(const std::string&) = debug) {
  const Uninstrumented scope;
  try {
    body();
    return 0;
  } catch (const ipc::Error& error) {
    report(error.what());
    return errno = error.code();
  } catch (const std::bad_alloc&) {
    return errno = ENOMEM;
  }
}

// Returns the pointer that `body` gives, or null with errno set.
template <class Body>
auto or_null(Body body, void (*report)(const std::string&) = debug) {
  decltype(body()) result = nullptr;
  errno_of([&] { result = body(); }, report);
  return result;
}

// Sets errno, and returns it or the value that this verb fails with.
inline int fail(int error) { return errno = error; }
template <class Result>
Result fail(int error, Result result) {
  errno = error;
  return result;
}

}  // namespace roced::lib
