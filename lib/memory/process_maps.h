// What the kernel says about this process's mappings.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ipc/support/fd.h"

namespace roced::lib {

size_t page_size();
inline uintptr_t page_floor(uintptr_t address) { return address & ~(page_size() - 1); }
inline uintptr_t page_ceiling(uintptr_t address) { return page_floor(address + page_size() - 1); }

struct Vma {
  uintptr_t start, end;
  int protection;
  bool shared;
  bool plain;  // private anonymous memory that is not the main stack, and has no name of the program's
  uint64_t offset;
  dev_t device;
  ino_t inode;

  size_t bytes() const { return end - start; }
  void* address() const { return reinterpret_cast<void*>(start); }
  // The part within [from, to), which must overlap this.
  Vma clipped(uintptr_t from, uintptr_t to) const;
  bool operator==(const Vma&) const = default;
};

// A line of /proc/self/maps. Its name is left in `line`.
Vma parse_vma(std::string_view& line);

// Finds mappings in rising order, without allocating. They may be changed between two calls.
class VmaFinder {
 public:
  // Before Linux 6.11 there is only the file's text, which is slower; `by_text` uses that anyway.
  explicit VmaFinder(bool by_text = false);

  // False if /proc cannot be read.
  explicit operator bool() const { return static_cast<bool>(maps_); }
  // The whole of the first mapping that ends after `address` and starts before `end`.
  std::optional<Vma> find(uintptr_t address, uintptr_t end);

 private:
  ipc::Fd maps_;
  bool by_text_;
};

// Calls visit(mapping), clipped to the range, until it returns false.
template <class Visit>
void for_each_vma(uintptr_t start, uintptr_t end, Visit visit, bool by_text = false) {
  VmaFinder finder(by_text);
  for (std::optional<Vma> vma; start < end && (vma = finder.find(start, end)) && visit(vma->clipped(start, end));)
    start = vma->end;
}

std::vector<Vma> find_vmas(uintptr_t start, uintptr_t end, bool by_text = false);
// The name of the file that is mapped at `address`, or an empty string.
std::string mapped_path(uintptr_t address);

// Faults whole pages in, as pinning them would, and throws ipc::Error with EFAULT unless they allow the access.
void require_accessible(uintptr_t start, uintptr_t end, bool writable);
// The same, with no exception.
bool is_accessible(uintptr_t start, uintptr_t end, bool writable);

}  // namespace roced::lib
