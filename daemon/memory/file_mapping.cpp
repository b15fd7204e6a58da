#include "daemon/memory/file_mapping.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <array>
#include <csignal>
#include <vector>

#include "ipc/support/error.h"

namespace roced::memory {
namespace {

std::array<FileMapping::Slot, FileMapping::kMost> slots;
size_t slots_used = 0;
std::vector<FileMapping::Slot*> free_slots;
struct sigaction earlier_action {};

bool replace_with_blank(FileMapping::Slot& slot) {
  // Counted first, so that no other worker can find the blank memory and no sign of it.
  FileMapping::broken_count++;
  if (slot.broken.exchange(1) != 0) FileMapping::broken_count--;
  constexpr int kFlags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  return mmap(slot.data, slot.bytes, PROT_READ | PROT_WRITE, kFlags, -1, 0) != MAP_FAILED;
}

void on_bus_error(int signal, siginfo_t* info, void* /*context*/) {
  const int saved_errno = errno;
  for (FileMapping::Slot& slot : slots) {
    uint8_t* data = slot.data;
    const size_t bytes = slot.bytes;
    if (data == nullptr || data != slot.data || info->si_code <= 0) continue;
    if (reinterpret_cast<uintptr_t>(info->si_addr) - reinterpret_cast<uintptr_t>(data) >= bytes) continue;
    if (!replace_with_blank(slot)) break;
    errno = saved_errno;
    return;
  }
  sigaction(signal, &earlier_action, nullptr);
  raise(signal);
}

// DPDK and test frameworks set handlers of their own, so ours is set again for each mapping.
void catch_bus_errors() {
  struct sigaction action {};
  struct sigaction before {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &before);
  if (before.sa_sigaction != on_bus_error) earlier_action = before;
}

}  // namespace

FileMapping::FileMapping(int fd, uint64_t offset, size_t bytes) {
  ipc::require(!free_slots.empty() || slots_used < kMost, ENOMEM, "the daemon has its limit of mappings");
  free_slots.reserve(kMost);
  catch_bus_errors();
  // The client has reserved whatever huge pages it needs.
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, static_cast<off_t>(offset));
  if (data == MAP_FAILED) ipc::throw_errno("mmap");
  madvise(data, bytes, MADV_DONTDUMP);
  if (free_slots.empty()) free_slots.push_back(&slots[slots_used++]);
  slot_ = free_slots.back();
  free_slots.pop_back();
  slot_->bytes = bytes;
  slot_->data = static_cast<uint8_t*>(data);
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0 && slots_used - free_slots.size() <= limit.rlim_cur / 16)
    file_ = ipc::Fd(fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

void FileMapping::break_off() const {
  if (!replace_with_blank(*slot_)) ipc::throw_errno("mmap");
}

FileMapping::~FileMapping() {
  munmap(slot_->data.exchange(nullptr), slot_->bytes);
  if (slot_->broken.exchange(0) != 0) broken_count--;
  free_slots.push_back(slot_);
}

}  // namespace roced::memory
