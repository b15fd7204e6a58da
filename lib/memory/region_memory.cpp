#include "lib/memory/region_memory.h"

#include <sys/mman.h>
#include <valgrind/memcheck.h>

#include <map>

#include "ipc/access.h"
#include "lib/memory/blocked_signals.h"
#include "lib/memory/page_ledger.h"
#include "lib/memory/shared_files.h"
#include "lib/system/diagnostics.h"

namespace roced::lib {
namespace {

using ipc::CopyReason;

std::mutex allocations_mutex;

// Their sizes. A forked child has private copies, and may free them too.
std::map<void*, size_t>& allocations() {
  static auto* const all = [] {
    const auto unlock = [] { allocations_mutex.unlock(); };
    pthread_atfork([] { allocations_mutex.lock(); }, unlock, unlock);
    return new std::map<void*, size_t>;
  }();
  return *all;
}

}  // namespace

RegionMemory::RegionMemory(CopyEngine& engine, void* address, size_t length, uint32_t access) : engine_(engine) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  range_.memory.address = start;
  range_.memory.length = length;
  range_.on_demand = (access & IBV_ACCESS_ON_DEMAND) != 0;
  range_.memory.relaxed = (access & IBV_ACCESS_RELAXED_ORDERING) != 0;
  if (length == 0) return;
  ipc::require(start + length > start && page_ceiling(start + length) > start, EINVAL,
               "the range wraps around the address space");
  range_.start = page_floor(start);
  range_.end = page_ceiling(start + length);
  PageLedger& ledger = PageLedger::get();
  if (!range_.on_demand) {
    require_accessible(range_.start, range_.end, ipc::is_writable(access));
    // valgrind sees neither the daemon nor the engine write, and would call all that arrives uninitialised.
    if (ipc::is_writable(access) && !engine.has_runner()) VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(address, length);
    bitmap_.reset(std::calloc(range_.memory.page_of(start + length - 1) / 64 + 1, sizeof(uint64_t)));
    if (!bitmap_) throw std::bad_alloc();
    range_.memory.detached = static_cast<std::atomic<uint64_t>*>(bitmap_.get());
  }
  ledger.add(range_);
  ledger_ = &ledger;
}

RegionMemory::~RegionMemory() {
  if (ledger_ == nullptr || ledger_ != PageLedger::find()) return;
  if (number_ != 0) engine_.remove(number_);
  ledger_->remove(range_);
}

bool RegionMemory::send_piece(const Vma& part, ipc::PieceKind kind, uint64_t extent_start, uint64_t extent_length,
                              int fd) {
  const ipc::AddPiece piece{{},
                            has_pieces_ ? 0U : 1U,
                            kind,
                            part.start - range_.memory.address,
                            part.bytes(),
                            extent_start,
                            extent_length,
                            part.offset - extent_start,
                            part.device,
                            part.inode};
  try {
    if (engine_.daemon().call(piece, std::array{fd}).value == 0) return false;
  } catch (const ipc::Error& error) {
    // Another thread may have closed the program's descriptor, or have another file under its number.
    if (kind != ipc::PieceKind::kSharedFile || error.code() == ipc::kDaemonGone) throw;
    return false;
  }
  return has_pieces_ = true;
}

CopyReason RegionMemory::send_shared(const Vma& vma, const Vma& part, SharedFiles& files) {
  const auto unless_sent = [](bool sent) { return sent ? CopyReason::kNone : CopyReason::kMappingLimit; };
  if (const std::optional<PageLedger::Found> extent = ledger_->find_extent(part)) {
    const auto kind = extent->kind == Extent::kMoved ? ipc::PieceKind::kMoved : ipc::PieceKind::kAllocated;
    return unless_sent(extent->fd >= 0 && part.end <= extent->end &&
                       send_piece(part, kind, extent->offset, extent->end - extent->start, extent->fd));
  }
  if (ledger_->mode() == MemoryMode::kCopy) return CopyReason::kAskedFor;
  if ((vma.protection & PROT_WRITE) == 0) return CopyReason::kReadOnly;
  const int fd = files.find(vma);
  if (fd < 0) return CopyReason::kNoDescriptor;
  return unless_sent(send_piece(part, ipc::PieceKind::kSharedFile, vma.offset, vma.bytes(), fd));
}

// The reason for the most bytes is the one to show.
CopyReason RegionMemory::send_mappings() {
  VmaFinder finder;
  if (!finder) {
    tell_user("memory cannot be registered without /proc; mount it");
    ipc::throw_errno("/proc/thread-self/maps");
  }
  const CopyReason of_private = ledger_->mode() == MemoryMode::kMove ? CopyReason::kNotMovable : CopyReason::kPrivate;
  SharedFiles files;
  CopyReason shown = CopyReason::kNone;
  size_t most_copied = 0;
  const uintptr_t end = range_.memory.address + range_.memory.length;
  std::optional<Vma> vma;
  for (uintptr_t at = range_.memory.address; at < end && (vma = finder.find(at, end)); at = vma->end) {
    const Vma part = vma->clipped(at, end);
    const CopyReason reason = vma->shared ? send_shared(*vma, part, files) : of_private;
    if (reason == CopyReason::kNone || part.bytes() <= most_copied) continue;
    shown = reason;
    most_copied = part.bytes();
  }
  return shown;
}

ipc::Range RegionMemory::publish(uint64_t iova) {
  const CopyReason reason = ledger_ == nullptr     ? CopyReason::kNone
                            : range_.on_demand     ? CopyReason::kOnDemand
                            : engine_.has_runner() ? CopyReason::kAskedFor
                                                   : send_mappings();
  if (reason != CopyReason::kNone) {
    range_.engine = &engine_;
    number_ = engine_.add(range_.memory);
  }
  return {range_.memory.address, iova, range_.memory.length, has_pieces_ ? 1U : 0U, number_, reason};
}

void* allocate_shared(size_t bytes) {
  ipc::require(bytes != 0, EINVAL, "the size is 0");
  std::map<void*, size_t>& all = allocations();
  void* address = PageLedger::get().allocate(bytes);
  ipc::require(address != nullptr, ENOMEM, "there is no shared memory for an allocation of this size");
  const BlockedSignals blocked;
  const std::lock_guard lock(allocations_mutex);
  all[address] = bytes;
  return address;
}

void free_shared(void* address) {
  std::map<void*, size_t>& all = allocations();
  const BlockedSignals blocked;
  std::unique_lock lock(allocations_mutex);
  const auto allocation = all.extract(address);
  lock.unlock();
  ipc::require(!allocation.empty(), EINVAL, "the address did not come from roced_alloc");
  // In this order, so that no new allocation has the address while this one is still known by it.
  if (PageLedger* ledger = PageLedger::find()) ledger->free(address);
  munmap(address, allocation.mapped());
}

}  // namespace roced::lib
