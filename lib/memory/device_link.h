#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "ipc/connection.h"
#include "ipc/scatter_ring.h"
#include "ipc/support/mapping.h"
#include "lib/memory/registered_range.h"

namespace roced::lib {

// One open device's part in reaching this process's memory: the library's own copies into and out of regions that the
// daemon has not mapped, and the means to be sure that every such access has ended. Thread-safe. Once it is open,
// nothing here allocates.
class DeviceLink {
 public:
  // All of these must outlive it. There is one of each of the last three for every worker.
  void open(ipc::Connection& daemon, ipc::Doorbell* doorbells, std::vector<int> wake_fds, ipc::ScatterRing* rings);
  // The daemon has let go of everything.
  void close();
  ipc::Connection& daemon() const { return *daemon_; }

  // Due after taking completions and before showing them. A completion on one device can say that a message has reached
  // another, so this serves every device of the process.
  void place_all_scattered(uint32_t lane) {
    const uint32_t devices = scattering.load(std::memory_order_acquire);
    if (devices == 0) return;
    devices == scattering_bit_.load(std::memory_order_relaxed) ? place_scattered() : place_of_all(lane);
  }
  // Due after any reply of the daemon.
  void place_scattered() {
    for (ipc::ScatterRing& ring : rings_) {
      if (!ring.is_empty()) [[unlikely]]
        place_scattered(ring);
    }
  }
  // Returns once no worker and no thread still acts on what a RegionState said before.
  void synchronise();

  // These two are for the page ledger. The first lets the library copy to and from a region, as far as there is room.
  void add_copied(RegisteredRange& region);
  void remove_source(RegisteredRange& region);
  // False if copy_sources would surely fail.
  bool may_have_source(uint32_t key) const {
    return slot(key, 0).load(std::memory_order_relaxed) != nullptr ||
           slot(key, 1).load(std::memory_order_relaxed) != nullptr;
  }
  // Copies a message if that spares the daemon a system call, and is safe. `lane` spreads threads over cache lines.
  bool copy_sources(std::span<const ipc::Sge> sges, uint8_t* out, uint32_t lane);

  // Held across the requests that make, change or free a region.
  std::mutex registering;
  bool wants_synchronising = false;  // for the page ledger

 private:
  static constexpr uint32_t kSlots = 8192;
  static constexpr uint32_t kMostScattering = 16;  // devices of one process, since each poll looks at them all

  struct alignas(64) Readers {
    std::atomic<uint32_t> count = 0;
  };

  std::atomic<RegisteredRange*>& slot(uint32_t key, uint32_t way) const {
    return reinterpret_cast<std::atomic<RegisteredRange*>*>(sources_.data())[(key >> 8 ^ way) % kSlots];
  }
  void place_scattered(ipc::ScatterRing& ring);
  bool is_connected() const;
  void place_of_all(uint32_t lane);
  bool start_scattering();
  static void await_readers();

  static inline std::atomic<uint32_t> scattering = 0;  // a bit for each of these
  static inline std::array<std::atomic<DeviceLink*>, kMostScattering> scatterers;
  static std::array<Readers, 16> readers;  // threads that may be using a source or another device's rings

  ipc::Connection* daemon_ = nullptr;
  pid_t process_ = 0;
  ino_t socket_inode_ = 0;
  std::atomic<bool> closed_ = false;
  std::span<ipc::Doorbell> doorbells_;
  std::vector<int> wake_fds_;
  std::span<ipc::ScatterRing> rings_;
  ipc::Mapping sources_;
  std::atomic<uint32_t> scattering_bit_ = 0;
};

}  // namespace roced::lib
