#include "lib/memory/device_link.h"

#include <sys/stat.h>

#include <thread>

namespace roced::lib {
namespace {

ino_t inode_of(int fd) {
  struct stat status {};
  return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

// Waits until `done`, or until `give_up`, which is asked only after a while.
template <class Done, class GiveUp>
void await(Done done, GiveUp give_up) {
  constexpr uint32_t kSpins = 200, kYields = 200;
  for (uint32_t tries = 0; !done(); tries++) {
    if (tries < kSpins) {
      ipc::relax();
    } else if (tries < kSpins + kYields) {
      std::this_thread::yield();
    } else if (give_up()) {
      return;
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
}

}  // namespace

std::array<DeviceLink::Readers, 16> DeviceLink::readers;

void DeviceLink::open(ipc::Connection& daemon, ipc::Doorbell* doorbells, std::vector<int> wake_fds,
                      ipc::ScatterRing* rings) {
  // A child must not take what waits for its parent.
  static std::atomic<pid_t> process = 0;
  if (const pid_t before = process.exchange(getpid()); before != 0 && before != getpid()) {
    scattering = 0;
    for (std::atomic<DeviceLink*>& link : scatterers) link = nullptr;
    for (Readers& lane : readers) lane.count = 0;
  }
  process_ = getpid();
  sources_ = ipc::Mapping::anonymous(sizeof(std::array<RegisteredRange*, kSlots>));
  daemon_ = &daemon;
  socket_inode_ = inode_of(daemon.fd());
  doorbells_ = {doorbells, wake_fds.size()};
  rings_ = {rings, wake_fds.size()};
  wake_fds_ = std::move(wake_fds);
}

void DeviceLink::close() {
  closed_ = true;
  const uint32_t bit = scattering_bit_.exchange(0);
  if (bit == 0 || process_ != getpid()) return;
  scattering &= ~bit;
  scatterers[std::countr_zero(bit)] = nullptr;
  await_readers();
}

bool DeviceLink::start_scattering() {
  for (uint32_t i = 0; i < kMostScattering && scattering_bit_ == 0 && !closed_; i++) {
    if (DeviceLink* none = nullptr; scatterers[i].compare_exchange_strong(none, this))
      scattering |= scattering_bit_ = 1U << i;
  }
  return scattering_bit_ != 0;
}

void DeviceLink::place_of_all(uint32_t lane) {
  std::atomic<uint32_t>& count = readers[lane % readers.size()].count;
  count++;
  for (uint32_t devices = scattering; devices != 0; devices &= devices - 1) {
    if (DeviceLink* link = scatterers[std::countr_zero(devices)]) link->place_scattered();
  }
  count.fetch_sub(1, std::memory_order_release);
}

// A program may have closed all its descriptors, and have files of its own under their numbers.
bool DeviceLink::is_connected() const {
  return !closed_ && inode_of(daemon_->fd()) == socket_inode_ && !daemon_->daemon_gone();
}

void DeviceLink::place_scattered(ipc::ScatterRing& ring) {
  await([&] { return ring.try_lock(); }, [&] { return !is_connected(); });
  uint32_t position = ring.placed.load(std::memory_order_relaxed);
  for (const uint32_t end = ring.appended.load(std::memory_order_acquire); position != end;) {
    const ipc::ScatterRing::Entry& entry = ring.at(position);
    std::memcpy(reinterpret_cast<void*>(entry.address), &entry + 1, entry.bytes);
    position += ipc::ScatterRing::room_for(entry.bytes);
  }
  ring.placed.store(position, std::memory_order_release);
  ring.unlock();
}

void DeviceLink::synchronise() {
  if (is_connected()) {
    for (size_t worker = 0; worker < doorbells_.size(); worker++) {
      if (doorbells_[worker].ask_for_barrier()) eventfd_write(wake_fds_[worker], 1);
    }
    for (const ipc::Doorbell& doorbell : doorbells_)
      await([&] { return doorbell.has_passed_barrier(); }, [&] { return !is_connected(); });
  }
  await_readers();
  place_scattered();
}

void DeviceLink::await_readers() {
  ipc::full_fence();
  for (const Readers& lane : readers) await([&] { return lane.count == 0; }, [] { return false; });
}

void DeviceLink::add_copied(RegisteredRange& region) {
  if (!region.may_be_staged) return;
  if (!start_scattering()) region.state->flags |= ipc::RegionState::kNoLibraryCopies;
  if (slot(region.key, 0) == &region || slot(region.key, 1) == &region) return;
  if (std::atomic<RegisteredRange*>& place = slot(region.key, slot(region.key, 0) == nullptr ? 0 : 1); place == nullptr)
    place = &region;
}

void DeviceLink::remove_source(RegisteredRange& region) {
  for (const uint32_t way : {0, 1}) {
    if (slot(region.key, way) != &region) continue;
    slot(region.key, way) = nullptr;
    await_readers();
  }
}

bool DeviceLink::copy_sources(std::span<const ipc::Sge> sges, uint8_t* out, uint32_t lane) {
  const auto copy_one = [&](const ipc::Sge& sge) {
    if (sge.length == 0) return true;
    const RegisteredRange* region = slot(sge.key, 0);
    if (region == nullptr || region->key != sge.key) region = slot(sge.key, 1);
    if (region == nullptr || region->key != sge.key) return false;
    const uint64_t offset = sge.address - region->base;
    if (offset > region->length || sge.length > region->length - offset || region->state->flags != 0) return false;
    if (sges.size() == 1 && offset >= region->mapped_start && offset + sge.length <= region->mapped_end &&
        region->state->phase == ipc::RegionState::kMapped) {
      return false;
    }
    std::memcpy(std::exchange(out, out + sge.length), reinterpret_cast<void*>(region->address + offset), sge.length);
    return true;
  };
  std::atomic<uint32_t>& count = readers[lane % readers.size()].count;
  count++;
  const bool copied = std::ranges::all_of(sges, copy_one);
  count.fetch_sub(1, std::memory_order_release);
  return copied;
}

}  // namespace roced::lib
