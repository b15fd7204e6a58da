#pragma once

#include <cstddef>
#include <cstdint>

namespace roced::memory {

class ClientProcess;

// A client's address space, as system calls reach it.
//
// The descriptor always works, and stays tied to the address space that opened it. process_vm_readv and
// process_vm_writev can be twice as fast, but go by process id, which an exec or a new process can take over. So
// every such call begins with a byte of the client's guard page, at a random address that no other address space
// has: if that fails, the call moves nothing. A client could still arrange to have that page in a set-user-id
// program, so a daemon with any privilege uses only the descriptor.
struct ProcessMemory {
  ProcessMemory(int descriptor = -1) : memory_fd(descriptor) {}

  int memory_fd;
  int maps_fd = -1;  // if set, page protection is checked at each access
  ClientProcess* client = nullptr;

  bool read(uint64_t address, uint8_t* out, size_t bytes) const;
  bool write(uint64_t address, const uint8_t* in, size_t bytes) const;
};

// Whether this daemon may reach clients of its own user by process id.
bool may_use_process_ids();

// One transfer between the daemon's memory and a client's.
struct Transfer {
  ProcessMemory process;
  uint64_t address;
  uint8_t* own;
  size_t bytes;
  bool writing;

  // It waits for the client's page faults, which nothing can interrupt.
  bool run() const;
};

// Runs a thread's transfers for it, and fails one that takes too long.
class TransferRunner {
 public:
  // Of the calling thread. With none, the thread runs its transfers itself.
  static inline thread_local TransferRunner* current = nullptr;

  // It may return on another thread.
  virtual bool run(const Transfer& transfer) = 0;

 protected:
  ~TransferRunner() = default;
};

}  // namespace roced::memory
