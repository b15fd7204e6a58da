// Checks of our own invariants. They are on wherever tests are built, and cost nothing in a release build.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace roced::ipc {

#ifdef ROCED_ASSERTIONS
constexpr bool kAssertions = true;
#else
constexpr bool kAssertions = false;
#endif

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_assertion(const char* file, int line, const char* condition) {
  std::fprintf(stderr, "%s:%d: assertion failed: %s\n", file, line, condition);
  std::abort();
}

}  // namespace roced::ipc

// Ends the process unless the condition holds. The condition is always compiled, but runs only if assertions are on,
// so it must have no effects. Never assert what a client or a peer controls: that needs an error or a counted drop.
#define ROCED_ASSERT(...)                                       \
  (!::roced::ipc::kAssertions || static_cast<bool>(__VA_ARGS__) \
       ? void()                                                 \
       : ::roced::ipc::fail_assertion(__FILE__, __LINE__, #__VA_ARGS__))
