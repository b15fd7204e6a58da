// The kernel's side of a program: pages, threads, pins, and system calls that go round libc.
#pragma once

#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <set>
#include <span>

#include "tests/system/ordinary/case.h"

namespace roced::ordinary {

using Bytes = std::span<uint8_t>;
constexpr size_t kPage = 4096, kSize = 32 * kPage;
constexpr int kReadWrite = PROT_READ | PROT_WRITE, kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;

inline uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
inline Bytes pages_of(Bytes bytes, size_t first, size_t count) { return bytes.subspan(first * kPage, count * kPage); }
Bytes fill(Bytes bytes, uint8_t value);
bool all_are(Bytes bytes, uint8_t value);
bool none_is(Bytes bytes, uint8_t value);

// Addresses far from those that the kernel hands out, so that a hole made there stays one. As many again after them
// are unused too.
Bytes unused_range(size_t size);
// Private pages, where nothing is mapped.
Bytes map_at(Bytes range, uint8_t value);
inline Bytes private_pages(size_t size, uint8_t value) { return map_at(unused_range(size), value); }
int mapping_count();
bool is_mapped(const uint8_t* page);
// The VmFlags of the mapping that holds an address.
std::set<std::string> flags_at(const void* address);

// Both give -1 and set errno on failure. The second uses the instruction itself, which no library can see.
using SystemCall = long (*)(long number, long, long, long, long, long);
long through_libc(long number, long a, long b, long c, long d, long e);
long by_instruction(long number, long a, long b, long c, long d, long e);
inline SystemCall system_call_for(const Run& run) {
  return run.variant.find("instruction") != std::string::npos ? by_instruction : through_libc;
}

void start_idle_thread();
bool readable(int fd, int milliseconds);
double seconds_now();

// An io_uring with one fixed buffer, whose pages the kernel pins.
class Ring {
 public:
  explicit Ring(SystemCall call);
  void pin(Bytes buffer);
  void unpin();
  // These go to and from the pinned pages, whatever is mapped at their addresses by now.
  void store(Bytes part, const std::vector<uint8_t>& data) const;
  void store(Bytes part, uint8_t value) const { store(part, std::vector(part.size(), value)); }
  std::vector<uint8_t> load(Bytes part) const;

 private:
  void transfer(uint8_t opcode, Bytes part) const;

  SystemCall call_;
  io_uring_params parameters_{};
  int fd_, file_;
  uint8_t* queues_;
  io_uring_sqe* request_;
};

}  // namespace roced::ordinary
