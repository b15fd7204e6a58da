#include "lib/memory/region_memory.h"

#include <sys/mman.h>
#include <valgrind/memcheck.h>

#include <map>

#include "ipc/access.h"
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

// Goes through a region's mappings, and has the daemon map those that it can.
class RegionMemory::Survey {
 public:
  explicit Survey(RegionMemory& memory) : memory_(memory), range_(memory.range_) {}

  // Returns whether there are pieces.
  bool run() {
    VmaFinder finder;
    if (!finder) {
      tell_user("memory cannot be registered without /proc; mount it");
      ipc::throw_errno("/proc/thread-self/maps");
    }
    const uintptr_t end = range_.address + range_.length;
    std::optional<Vma> vma;
    for (uintptr_t at = range_.address; at < end && (vma = finder.find(at, end)); at = vma->end) {
      const Vma part = vma->clipped(at, end);
      const CopyReason reason = vma->shared ? send_shared(*vma, part) : why_private(part);
      if (reason == CopyReason::kNone) continue;
      range_.copied = true;
      memory_.copies_shared_memory_ |= vma->shared;
      // The reason for the most bytes is the one to show.
      if (part.bytes() > most_copied_) first_reason_ = reason;
      most_copied_ = std::max(most_copied_, part.bytes());
    }
    memory_.reason_ = first_reason_;
    return sent_;
  }

 private:
  CopyReason why_private(const Vma& part) const {
    if (memory_.reason_ == CopyReason::kAskedFor) return memory_.reason_;
    if (!part.plain || part.protection != (PROT_READ | PROT_WRITE))
      return overlaps_own_thread(part.start, part.end) ? CopyReason::kStack : CopyReason::kNotAnonymous;
    const bool has_whole_page = page_ceiling(part.start) < page_floor(part.end);
    return has_whole_page && memory_.reason_ != CopyReason::kNone ? memory_.reason_ : CopyReason::kPartialPage;
  }

  CopyReason send_shared(const Vma& vma, const Vma& part) {
    if (const std::optional<PageLedger::Found> extent = memory_.ledger_->find_extent(part)) {
      const auto kind = extent->kind == Extent::kMoved ? ipc::PieceKind::kMoved : ipc::PieceKind::kAllocated;
      if (extent->fd >= 0 && part.end <= extent->end &&
          send(part, kind, extent->offset, extent->end - extent->start, extent->fd)) {
        return CopyReason::kNone;
      }
      memory_.ledger_->note_alias(range_, CopyReason::kMappingLimit);
      return CopyReason::kMappingLimit;
    }
    if (memory_.reason_ == CopyReason::kAskedFor) return memory_.reason_;
    if ((vma.protection & PROT_WRITE) == 0) return CopyReason::kNotAnonymous;
    const int fd = files_.find(vma);
    if (fd < 0) return CopyReason::kNoDescriptor;
    return send(part, ipc::PieceKind::kSharedFile, vma.offset, vma.bytes(), fd) ? CopyReason::kNone
                                                                                : CopyReason::kMappingLimit;
  }

  bool send(const Vma& part, ipc::PieceKind kind, uint64_t extent_start, uint64_t extent_length, int fd) {
    const uint64_t start = part.start - range_.address;
    const ipc::AddPiece piece{{},           sent_ ? 0U : 1U, kind,          start,
                              part.bytes(), extent_start,    extent_length, part.offset - extent_start,
                              part.device,  part.inode};
    try {
      if (range_.link->daemon().call(piece, std::array{fd}).value == 0) return false;
    } catch (const ipc::Error& error) {
      // Another thread may have closed the program's descriptor, or have another file under its number.
      if (kind != ipc::PieceKind::kSharedFile || error.code() == ipc::kDaemonGone) throw;
      return false;
    }
    if (part.bytes() > range_.mapped_end - range_.mapped_start) {
      range_.mapped_start = start;
      range_.mapped_end = start + part.bytes();
    }
    return sent_ = true;
  }

  RegionMemory& memory_;
  RegisteredRange& range_;
  SharedFiles files_;
  bool sent_ = false;
  size_t most_copied_ = 0;
  CopyReason first_reason_ = CopyReason::kNone;
};

RegionMemory::RegionMemory(DeviceLink& link, void* address, size_t length, uint32_t access) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  range_.link = &link;
  range_.address = start;
  range_.length = length;
  range_.on_demand = (access & IBV_ACCESS_ON_DEMAND) != 0;
  if (length == 0) return;
  ipc::require(start + length > start && page_ceiling(start + length) > start, EINVAL,
               "the range wraps around the address space");
  // valgrind cannot see the daemon write, and would call all that arrives uninitialised.
  if (ipc::is_writable(access) && !range_.on_demand) VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(address, length);
  range_.start = page_floor(start);
  range_.end = page_ceiling(start + length);
  PageLedger& ledger = PageLedger::get();
  // A library that is not told of munmap and mprotect must not touch the pages itself.
  if (!ledger.is_watched()) range_.early.flags = ipc::RegionState::kNoLibraryCopies;
  if (!range_.on_demand) require_accessible(range_.start, range_.end, ipc::is_writable(access));
  reason_ = ledger.add(range_);
  ledger_ = &ledger;
}

RegionMemory::~RegionMemory() {
  if (ledger_ != nullptr && ledger_ == PageLedger::find()) ledger_->remove(range_);
}

ipc::Range RegionMemory::send_pieces(uint64_t iova) {
  const bool has_pieces = ledger_ != nullptr && !range_.on_demand && Survey(*this).run();
  return {range_.address, iova, range_.length, has_pieces ? 1U : 0U, copies_shared_memory_ ? 1U : 0U, reason_};
}

void RegionMemory::activate(std::shared_ptr<uint8_t> state, std::optional<uint32_t> key, uint64_t base) {
  if (ledger_ == nullptr) return;
  state_ = std::move(state);
  range_.key = key.value_or(0);
  range_.base = base;
  ledger_->activate(range_, reinterpret_cast<ipc::RegionState*>(state_.get()), key && !copies_shared_memory_);
}

void RegionMemory::stop_staging() {
  if (ledger_ != nullptr && ledger_ == PageLedger::find()) ledger_->stop_staging(range_);
}

void* allocate_shared(size_t bytes) {
  ipc::require(bytes != 0, EINVAL, "the size is 0");
  std::map<void*, size_t>& all = allocations();
  void* address = PageLedger::get().allocate(bytes);
  ipc::require(address != nullptr, ENOMEM, "there is no shared memory for an allocation of this size");
  const std::lock_guard lock(allocations_mutex);
  all[address] = bytes;
  return address;
}

void free_shared(void* address) {
  std::map<void*, size_t>& all = allocations();
  std::unique_lock lock(allocations_mutex);
  const auto allocation = all.extract(address);
  lock.unlock();
  ipc::require(!allocation.empty(), EINVAL, "the address did not come from roced_alloc");
  // In this order, so that no new allocation has the address while this one is still known by it.
  if (PageLedger* ledger = PageLedger::find()) ledger->free(address);
  munmap(address, allocation.mapped());
}

}  // namespace roced::lib
