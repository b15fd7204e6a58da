#pragma once

#include <atomic>
#include <cstdint>

namespace roced::test {

// Where one soak client meets its peer and keeps its score, in shared memory. It may be killed at any instruction.
struct Seat {
  std::atomic<uint64_t> session = 0;  // names the next four, or is 0 if they are not to be used
  std::atomic<uint64_t> partner = 0;  // the peer's session that this one is connected to
  std::atomic<uint64_t> address = 0;
  std::atomic<uint32_t> qpn = 0, key = 0;

  std::atomic<uint64_t> sessions = 0, operations = 0, bytes_checked = 0;
  std::atomic<uint64_t> wrong = 0;   // messages with a wrong byte, length or order
  std::atomic<uint64_t> failed = 0;  // requests that failed while the peer was there
};

// Runs checked traffic with whoever has the other seat, and starts again when that changes. It never returns.
[[noreturn]] void run_soak_client(int device, Seat& own, const Seat& peer, uint64_t seed);

}  // namespace roced::test
