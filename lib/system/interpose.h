// Standing in front of a function of libc.
#pragma once

#include <dlfcn.h>

#include <atomic>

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
