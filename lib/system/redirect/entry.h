// libroced-redirect.so is preloaded into every program under `roce run`, and defines each function that our libibverbs
// and librdmacm do. So the program loads its own rdma-core, from wherever it likes, and its calls come to us first. Our
// libraries are loaded only by programs that use verbs, and this one needs nothing but libc.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "lib/system/loaded.h"

namespace roced::redirect {

// No function of either library has more than six arguments, and all are integers or pointers.
using Word = uintptr_t;
using Function = Word (*)(Word, Word, Word, Word, Word, Word);

struct Entry {
  const lib::Library* library;
  const char* name;
  Function function;
  std::atomic<Function> target = nullptr;
};

// The script `list-entries` defines this, and the functions.
std::span<Entry* const> entries();
// Null if there is none.
const Entry* find_entry(const char* name);

// Our library's handle. It is loaded if need be; if that fails, the user is told and this is the program's own.
void* serving_library(const lib::Library& library);
Function resolve(Entry& entry);

}  // namespace roced::redirect

// `own_NAME` is this very function, even where another library has taken over the name.
#define ROCED_ENTRY(library, name)                                                                              \
  extern Entry entry_##name;                                                                                    \
  extern "C" __attribute__((visibility("default"))) Word name(Word a, Word b, Word c, Word d, Word e, Word f) { \
    const Function known = entry_##name.target.load(std::memory_order_acquire);                                 \
    return (known != nullptr ? known : resolve(entry_##name))(a, b, c, d, e, f);                                \
  }                                                                                                             \
  extern "C" Word own_##name(Word, Word, Word, Word, Word, Word) __attribute__((alias(#name)));                 \
  constinit Entry entry_##name{&lib::library, #name, own_##name};
