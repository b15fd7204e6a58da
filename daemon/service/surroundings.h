#pragma once

#include "ipc/support/fd.h"

namespace roced::service {

// Raises the limits on descriptors and file size as far as they go. Then throws ipc::Error if the daemon lacks
// something without which DPDK would fail obscurely, or abort.
void prepare_surroundings();

// Goes on in a new process, with no parent or terminal. The first exits with 0 once a byte is written to the result, or
// with 1 if that is closed. Due before any thread starts. Throws ipc::Error.
ipc::Fd detach();

// For a daemon that has been taken over. Whichever thread ends last frees its memory, which takes long, and must not
// keep the new workers from their cores.
void give_way();

}  // namespace roced::service
