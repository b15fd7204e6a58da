#pragma once

#include <array>
#include <span>

#include "daemon/memory/transfer.h"
#include "ipc/scatter_ring.h"

namespace roced::memory {

// The workers' side of one client's ipc::ScatterRings. The client can write anything to them, and thereby have bytes
// put only in its own memory.
class ScatterRings {
 public:
  explicit ScatterRings(ClientProcess& client) : client_(client) {}

  // One for each worker. Call it before any worker knows the client.
  void attach(std::span<ipc::ScatterRing> rings) { rings_ = rings; }

  // Leaves bytes for the library to place. Returns false if there is no room.
  bool append(uint32_t worker, uint64_t address, std::span<const uint8_t> bytes);
  // Places what the library has not, unless it is at work on that now.
  void place_waiting();
  // Due before a transfer, which must not overtake bytes that wait for the same addresses. If the library is placing
  // those just now, this waits as for a page fault. Returns false if those bytes cannot be placed.
  bool make_way_for(const Transfer& transfer);

 private:
  enum class Attempt { kPlaced, kHeld, kFailed };

  struct alignas(ipc::kIsolated) Writer {
    std::atomic<uint32_t> appended = 0;
    uint32_t placed = 0;  // as last read
  };

  // Calls visit(piece, position after it) for each entry that waits, until it returns false.
  template <class Visit>
  void for_each_waiting(size_t worker, Visit visit) const;
  bool has_waiting(size_t worker) const;
  Attempt try_to_place(size_t worker);
  bool overlaps(size_t worker, const Transfer& transfer) const;

  ClientProcess& client_;
  std::span<ipc::ScatterRing> rings_;
  std::atomic<bool> used_ = false;
  std::array<Writer, ipc::kMaxWorkers> writers_;
};

}  // namespace roced::memory
