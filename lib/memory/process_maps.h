// What the kernel says about this process's memory. Failures throw ipc::Error.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

namespace roced::lib {

size_t page_size();
inline uintptr_t page_floor(uintptr_t address) { return address & ~(page_size() - 1); }
inline uintptr_t page_ceiling(uintptr_t address) { return page_floor(address + page_size() - 1); }

struct Vma {
  uintptr_t start, end;
  int protection;
  bool shared;
  bool plain;  // private anonymous memory that is not the main stack
  uint64_t offset;
  dev_t device;
  ino_t inode;

  size_t bytes() const { return end - start; }
  void* address() const { return reinterpret_cast<void*>(start); }
  // The part within [from, to), which must overlap this.
  Vma clipped(uintptr_t from, uintptr_t to) const;
  bool operator==(const Vma&) const = default;
};

// The mappings within a range, clipped to it.
std::vector<Vma> find_vmas(uintptr_t start, uintptr_t end);
// The same from the text of /proc/self/maps, which is slower, and all that kernels before 6.11 offer.
std::vector<Vma> read_vmas(uintptr_t start, uintptr_t end);

// Faults whole pages in, as pinning them would, and throws EFAULT unless they allow the access.
void require_accessible(uintptr_t start, uintptr_t end, bool writable);

struct ProcessStatus {
  bool single_threaded;
  bool has_pinned_pages;  // a device or io_uring holds some of the present physical pages
};

ProcessStatus read_process_status();

}  // namespace roced::lib
