// What a daemon needs to reach this process by system calls.
#pragma once

#include <cstdint>

#include "ipc/support/fd.h"

namespace roced::lib {

// Each is empty if the process may not open it.
ipc::Fd open_own_memory();
ipc::Fd open_own_maps();
// A page at a random address, by which a daemon can tell this address space from any other; or 0.
uint64_t guard_page();

}  // namespace roced::lib
