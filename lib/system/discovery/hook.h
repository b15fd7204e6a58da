// This library is preloaded into every program under `roce run`, shells included, so it uses nothing but libc, and
// nothing on the way to an ordinary path allocates or takes a lock.
#pragma once

#include <dlfcn.h>

#include <array>
#include <atomic>

namespace roced::discovery {

using PathBuffer = std::array<char, 512>;

// Writes the name of a file in the daemon's device tree. Returns false if there is no daemon, or no room.
bool tree_path(const char* name, PathBuffer& out);

}  // namespace roced::discovery

// Starts the definition of libc's `name`, under a C++ name of its own so that libc's headers have no say in it.
#define ROCED_HOOK(Result, name, parameters)                                                      \
  extern "C" __attribute__((visibility("default"))) Result hook_##name parameters __asm__(#name); \
  Result hook_##name parameters

// The definition that it hides.
#define ROCED_NEXT(name)                                          \
  ([] {                                                           \
    static std::atomic<void*> next = nullptr;                     \
    if (next == nullptr) next = dlsym(RTLD_NEXT, #name);          \
    return reinterpret_cast<decltype(&hook_##name)>(next.load()); \
  }())
