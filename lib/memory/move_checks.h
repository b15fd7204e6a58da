// Whether a program could tell if its pages were moved, or moved back, just now. Nothing here allocates.
#pragma once

#include "ipc/region_state.h"
#include "lib/memory/process_maps.h"

namespace roced::lib {

struct ProcessStatus {
  bool single_threaded = false;
  bool has_pinned_pages = false;  // a device holds some of the present physical pages
  uint64_t resident_bytes = 0;
};

ProcessStatus read_process_status();

// Whether anything but the program's own page tables may refer to its pages, or watch them: io_uring, asynchronous
// I/O, a userfaultfd, a device. With more than `most_descriptors` to look through, that is assumed.
bool may_have_pins(const ProcessStatus& status, size_t most_descriptors);

// What a private mapping may have, and still be moved.
struct MappingFlags {
  bool dont_fork = false;
};

// Nothing if the mapping has a lock, advice or policy beyond those. This walks the page tables of every mapping below.
std::optional<MappingFlags> read_mapping_flags(const Vma& vma);

// Whether the range holds what the calling thread cannot avoid writing: its stack or its thread-local storage.
bool overlaps_own_thread(uintptr_t start, uintptr_t end);

}  // namespace roced::lib
