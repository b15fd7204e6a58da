#include "lib/memory/sharing.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/random.h>

#include <mutex>
#include <string_view>

#include "ipc/access.h"
#include "ipc/support/uncancellable.h"
#include "lib/memory/fork_snapshot.h"
#include "lib/memory/page_ledger.h"
#include "lib/system/diagnostics.h"

namespace roced::lib {
namespace {

struct Allocation {
  size_t bytes;
  RegionMemory region_memory;
};

// Nothing here has a destructor that runs at exit, when other threads may still be using verbs.
std::mutex mutex;
PageLedger* current_ledger = nullptr;
uint64_t forks = 0;  // a hold from before the last fork refers to the parent's ledger
uint64_t guard = 0;
ForkSnapshot* snapshot = nullptr;
alignas(ForkSnapshot) std::array<std::byte, sizeof(ForkSnapshot)> snapshot_storage;

std::map<void*, Allocation>& allocations() {
  static auto* const all = new std::map<void*, Allocation>;
  return *all;
}

MemoryMode mode_from_environment() {
  const char* value = secure_getenv("ROCED_MEMORY");
  const std::string_view mode = value != nullptr ? value : "";
  if (mode.empty() || mode == "auto") return MemoryMode::kAuto;
  if (mode == "copy") return MemoryMode::kCopy;
  if (mode == "move") return MemoryMode::kMove;
  throw ipc::Error(EINVAL, "ROCED_MEMORY is '" + std::string(mode) + "', but must be auto, copy or move");
}

// Call with the mutex held.
PageLedger& ledger() {
  if (current_ledger == nullptr) current_ledger = new PageLedger(mode_from_environment());
  return *current_ledger;
}

void before_fork() {
  mutex.lock();
  if (current_ledger == nullptr || !current_ledger->shares_pages()) return;
  try {
    snapshot = new (snapshot_storage.data()) ForkSnapshot(*current_ledger->arena());
  } catch (const std::exception& error) {
    tell_user(std::string("the child of this fork will share registered memory with its parent: ") + error.what());
  }
}

void after_fork_in_parent() {
  if (snapshot != nullptr) std::destroy_at(std::exchange(snapshot, nullptr));
  mutex.unlock();
}

void after_fork_in_child() {
  if (snapshot != nullptr) snapshot->adopt();
  delete std::exchange(current_ledger, nullptr);
  forks++;
  guard = 0;
  after_fork_in_parent();
}

// Registered at load, so that the snapshot is taken after the program's own handlers, and adopted before them.
[[gnu::constructor]] void watch_forks() { pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child); }

}  // namespace

struct RegionMemory::State {
  Claim claim;
  uint64_t forks;
};

RegionMemory::RegionMemory() = default;
RegionMemory::RegionMemory(RegionMemory&& other) noexcept = default;

RegionMemory& RegionMemory::operator=(RegionMemory&& other) noexcept {
  std::swap(state_, other.state_);
  return *this;
}

RegionMemory::RegionMemory(void* address, size_t length, uint32_t access, ipc::Range& range) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  range.address = start;
  range.piece_count = 0;
  if (length == 0) return;
  ipc::require(start + length > start && page_ceiling(start + length) > start, EINVAL,
               "the range wraps around the address space");
  const ipc::Uncancellable whole;
  const std::lock_guard lock(mutex);
  const bool on_demand = (access & IBV_ACCESS_ON_DEMAND) != 0;
  if (!on_demand) require_accessible(page_floor(start), page_ceiling(start + length), ipc::is_writable(access));
  state_ = std::make_unique<State>(State{ledger().claim(start, start + length, on_demand, range), forks});
}

RegionMemory::~RegionMemory() {
  if (!state_) return;
  const ipc::Uncancellable whole;
  const std::lock_guard lock(mutex);
  try {
    if (state_->forks == forks) ledger().release(state_->claim);
  } catch (const std::exception& error) {
    debug(std::string("some deregistered pages stay shared: ") + error.what());
  }
}

int arena_fd() {
  const std::lock_guard lock(mutex);
  return ledger().arena() != nullptr ? ledger().arena()->fd() : -1;
}

ipc::Fd open_own_memory() { return ipc::Fd(open("/proc/thread-self/mem", O_RDWR | O_CLOEXEC)); }

ipc::Fd open_own_maps() { return ipc::Fd(open("/proc/self/maps", O_RDONLY | O_CLOEXEC)); }

uint64_t guard_page() {
  // Between where programs and where libraries are usually loaded.
  constexpr uint64_t kLowest = 1ULL << 44, kSpan = 1ULL << 45;
  const std::lock_guard lock(mutex);
  uint64_t bits = 0;
  if (guard != 0 || getrandom(&bits, sizeof bits, 0) != sizeof bits) return guard;
  void* wanted = reinterpret_cast<void*>(page_floor(kLowest + bits % kSpan));
  void* page = mmap(wanted, page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == wanted && madvise(page, page_size(), MADV_DONTFORK) == 0) return guard = reinterpret_cast<uint64_t>(page);
  if (page != MAP_FAILED) munmap(page, page_size());
  return 0;
}

void* allocate_shared(size_t bytes) {
  const std::lock_guard lock(mutex);
  auto [address, claim] = ledger().allocate(bytes);
  Allocation& allocation = allocations()[address];
  allocation.bytes = bytes;
  allocation.region_memory.state_ = std::make_unique<RegionMemory::State>(RegionMemory::State{std::move(claim), forks});
  return address;
}

void free_shared(void* address) {
  std::unique_lock lock(mutex);
  const auto allocation = allocations().extract(address);
  lock.unlock();
  ipc::require(!allocation.empty(), EINVAL, "the address did not come from roced_alloc");
  munmap(address, allocation.mapped().bytes);
}

}  // namespace roced::lib
