#include "daemon/memory/scatter_rings.h"

#include "daemon/memory/client_process.h"
#include "daemon/memory/copy.h"

namespace roced::memory {

using ipc::ScatterRing;

bool ScatterRings::append(uint32_t worker, uint64_t address, std::span<const uint8_t> bytes) {
  if (worker >= rings_.size() || bytes.size() > ScatterRing::kLargestEntry) return false;
  ScatterRing& ring = rings_[worker];
  Writer& writer = writers_[worker];
  const uint32_t position = writer.appended.load(std::memory_order_relaxed);
  const uint32_t end = position + ScatterRing::room_for(bytes.size());
  if (end - writer.placed > ScatterRing::kBytes) {
    writer.placed = ring.placed.load(std::memory_order_acquire);
    if (end - writer.placed > ScatterRing::kBytes) return false;
  }
  if (!used_.load(std::memory_order_relaxed)) used_ = true;
  ScatterRing::Entry& entry = ring.at(position);
  entry = {address, bytes.size()};
  copy(reinterpret_cast<uint8_t*>(&entry + 1), bytes.data(), bytes.size());
  writer.appended.store(end, std::memory_order_release);
  ring.appended.store(end, std::memory_order_release);
  return true;
}

bool ScatterRings::has_waiting(size_t worker) const {
  return rings_[worker].placed.load(std::memory_order_acquire) !=
         writers_[worker].appended.load(std::memory_order_acquire);
}

template <class Visit>
void ScatterRings::for_each_waiting(size_t worker, Visit visit) const {
  ScatterRing& ring = rings_[worker];
  uint32_t position = ring.placed.load(std::memory_order_acquire);
  const uint32_t end = writers_[worker].appended.load(std::memory_order_acquire);
  while (position != end && end - position <= ScatterRing::kBytes) {
    ScatterRing::Entry& entry = ring.at(position);
    const size_t bytes = std::clamp<uint64_t>(std::atomic_ref(entry.bytes).load(), 1, ScatterRing::kLargestEntry);
    position += ScatterRing::room_for(bytes);
    if (!visit(Transfer::Piece{entry.address, reinterpret_cast<uint8_t*>(&entry + 1), bytes}, position)) return;
  }
}

// What cannot be placed stays for the library, so that no completion is seen without its bytes.
ScatterRings::Attempt ScatterRings::try_to_place(size_t worker) {
  ScatterRing& ring = rings_[worker];
  if (!ring.try_lock()) return Attempt::kHeld;
  Transfer transfer{{client_.memory.get(), -1, &client_}, true};
  size_t bytes = 0;
  uint32_t end = 0;
  const auto place = [&] {
    if (transfer.run_now() != transfer.pieces.size()) return false;
    ring.placed.store(end, std::memory_order_release);
    transfer.pieces.clear();
    bytes = 0;
    return true;
  };
  bool failed = false;
  for_each_waiting(worker, [&](const Transfer::Piece& piece, uint32_t after) {
    if (transfer.pieces.size() == Transfer::kMaxPieces || bytes + piece.bytes > Transfer::kMaxBytes) failed = !place();
    if (failed) return false;
    transfer.pieces.push_back(piece);
    bytes += piece.bytes;
    end = after;
    return true;
  });
  failed = failed || (!transfer.pieces.empty() && !place());
  ring.unlock();
  return failed ? Attempt::kFailed : Attempt::kPlaced;
}

void ScatterRings::place_waiting() {
  for (size_t worker = 0; worker < rings_.size(); worker++) {
    if (has_waiting(worker)) try_to_place(worker);
  }
}

bool ScatterRings::overlaps(size_t worker, const Transfer& transfer) const {
  bool found = false;
  for_each_waiting(worker, [&](const Transfer::Piece& waiting, uint32_t /*after*/) {
    found = std::ranges::any_of(transfer.pieces, [&](const Transfer::Piece& piece) {
      return piece.address < waiting.address + waiting.bytes && waiting.address < piece.address + piece.bytes;
    });
    return !found;
  });
  return found;
}

bool ScatterRings::make_way_for(const Transfer& transfer) {
  constexpr uint32_t kSpins = 200;
  if (!used_.load(std::memory_order_acquire)) return true;
  for (size_t worker = 0; worker < rings_.size(); worker++) {
    for (bool spun = false; has_waiting(worker); spun = true) {
      const Attempt attempt = try_to_place(worker);
      if (attempt == Attempt::kPlaced || !overlaps(worker, transfer)) break;
      if (attempt == Attempt::kFailed || client_.has_timed_out()) return false;
      if (spun) Transfer{transfer.process}.run_now();
      for (uint32_t spin = 0; spin < kSpins && rings_[worker].placing.load(std::memory_order_relaxed) != 0; spin++)
        ipc::relax();
    }
  }
  return true;
}

}  // namespace roced::memory
