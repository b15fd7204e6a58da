// glibc unmaps memory by calls to its own functions, which no preloaded library can stand in front of: when it frees a
// large block, trims a heap, drops a thread's stack or closes a library. So those calls are changed in place.
//
// UCX, libfabric and Open MPI overwrite the start of the functions themselves. Changing only the callers leaves that
// undisturbed, whichever comes first.
#pragma once

#include <span>

namespace roced::lib {

struct Redirection {
  const void* function;  // of libc
  const void* replacement;
};

// Has libc's calls to each function go to its replacement, and likewise the loader's calls to its own copy of munmap,
// which must be the first. Other threads may be running. Returns false if some could not be changed.
bool redirect_libc_calls(std::span<const Redirection> redirections);

// The same for the calls that any loaded object makes to itself. replacement_for(target) gives null for one that is to
// stay.
bool redirect_own_calls(const void* in_object, const void* (*replacement_for)(const void* target));

}  // namespace roced::lib
