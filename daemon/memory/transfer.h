// The system calls that move bytes between the daemon's memory and a client's.
#pragma once

#include <boost/container/static_vector.hpp>
#include <cstddef>
#include <cstdint>

namespace roced::memory {

class ClientProcess;

// How system calls reach a client's address space.
//
// The descriptor always works, and stays tied to the address space that opened it. process_vm_readv and
// process_vm_writev can be twice as fast, but go by process id, which an exec or a new process can take over. So
// every such call begins with a byte of the client's guard page, at a random address that no other address space
// has: if that fails, the call moves nothing. A client could still arrange to have that page in a set-user-id
// program, so a daemon with any privilege uses only the descriptor.
struct ProcessAccess {
  int memory_fd = -1;
  int maps_fd = -1;  // if set, page protection is checked at each access
  ClientProcess* client = nullptr;

  bool operator==(const ProcessAccess&) const = default;

  // How many bytes before `address` a write must start for the words there to land whole. See kernel_copy.h.
  size_t lead_needed(uint64_t address) const;
  // For a write that could not start so early, to words that the program may be watching.
  void report_torn_write() const;
};

// Whether this daemon may reach clients of its own user by process id.
bool may_use_process_ids();

// Any number of stretches of one client's memory, all read or all written, in order.
struct Transfer {
  static constexpr size_t kMaxBytes = 65536, kMaxPieces = 128;

  struct Piece {
    uint64_t address;
    uint8_t* own;
    size_t bytes;
  };

  // Adds a write in parts that keep words whole. There must be room for kPiecesOfOneWrite. With `may_join`, the first
  // part may become part of the piece before. Returns false if it starts where words cannot be kept whole.
  static constexpr size_t kPiecesOfOneWrite = 6;
  bool add_write(const Piece& piece, bool last_word_alone, bool may_join = false);

  // Returns how many pieces were moved before the first that could not be. The calling worker may be on another thread
  // afterwards. Bytes that wait in the client's scatter rings are placed first.
  size_t run() const;
  bool run_whole() const { return run() == pieces.size(); }
  // The same, whatever waits there.
  size_t run_now() const;
  // The system calls themselves. They wait for the client's page faults, which nothing can interrupt. With no pieces
  // it is a short sleep, for a worker that must wait for the client.
  size_t call_kernel() const;

  ProcessAccess process;
  bool writing = false;
  boost::container::static_vector<Piece, kMaxPieces> pieces{};
};

// Runs a thread's transfers for it, and fails one that takes too long.
class TransferRunner {
 public:
  // Of the calling thread. With none, the thread runs its transfers itself.
  static inline thread_local TransferRunner* current = nullptr;

  // As Transfer::call_kernel, but it may return on another thread.
  virtual size_t run(const Transfer& transfer) = 0;

 protected:
  ~TransferRunner() = default;
};

}  // namespace roced::memory
