#include "daemon/memory/address_space.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <filesystem>
#include <limits>

namespace roced::memory {
namespace {

using ipc::CopyReason;
using ipc::PieceKind;
using ipc::require;

// With the rings, this keeps the daemon inside a 47-bit address space.
constexpr uint64_t kMostBytesInAll = 64ULL << 40;
// Page tables are filled ahead for this much of a piece: more would hold up other clients' requests.
constexpr size_t kPrefaultBytes = 16 << 20;
constexpr uint64_t kEndOfAddresses = std::numeric_limits<off_t>::max();

// Anything else could block a worker, or have it write with the daemon's privileges.
bool is_process_file(int fd, const char* name) {
  std::error_code error;
  struct statfs info {};
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd), error).filename() == name &&
         fstatfs(fd, &info) == 0 && info.f_type == PROC_SUPER_MAGIC;
}

bool lies_within(uint64_t start, uint64_t length, uint64_t size) { return length <= size && start <= size - length; }

// Only tmpfs and hugetlbfs have seals, and only their page faults never wait for a disk or another program. The
// library's own file needs no check after each copy, because it cannot shrink or run out of huge pages.
struct stat check_file(int fd, const ipc::AddPiece& piece) {
  const int seals = fcntl(fd, F_GET_SEALS);
  struct stat status {};
  struct statfs system {};
  require(seals >= 0 && fstat(fd, &status) == 0 && fstatfs(fd, &system) == 0, EINVAL,
          "the descriptor is not of a file in memory");
  require(piece.kind <= PieceKind::kSharedFile && piece.length != 0 &&
              lies_within(piece.offset, piece.length, piece.extent_length) &&
              piece.extent_start % system.f_bsize == 0 && piece.extent_length % system.f_bsize == 0,
          EINVAL, "a piece of the region lies outside its extent");
  require(
      piece.kind == PieceKind::kSharedFile || ((seals & F_SEAL_SHRINK) != 0 && system.f_type == TMPFS_MAGIC &&
                                               lies_within(piece.extent_start, piece.extent_length, status.st_size)),
      EINVAL, "a piece of the region lies outside a memfd that is sealed against shrinking");
  return status;
}

}  // namespace

CopyReason Attachment::copy_reason() const {
  const CopyReason later = state != nullptr ? state->reason.load() : CopyReason::kNone;
  return later != CopyReason::kNone && later < CopyReason::kCount ? later : first_reason;
}

AddressSpace::AddressSpace(ClientFiles files, Usage& total, uint64_t most_bytes)
    : process_(std::make_shared<ClientProcess>(std::move(files.memory), std::move(files.maps))),
      most_bytes_(most_bytes),
      total_(total) {
  const ipc::Fd &memory = process_->memory, &maps = process_->maps;
  require(!memory || is_process_file(memory.get(), "mem"), EINVAL, "the memory descriptor is not a /proc/PID/mem");
  require(!maps || is_process_file(maps.get(), "maps"), EINVAL, "the maps descriptor is not a /proc/PID/maps");
  process_->guard_page = files.guard_page;
  process_->user = std::move(files.user);
  if (files.may_use_pid && files.guard_page != 0 && may_use_process_ids()) process_->pid = files.pid;

  std::erase_if(total_.locks, [](const auto& item) { return item.second.expired(); });
  std::weak_ptr<AtomicLocks>& known = total_.locks[files.pid];
  if (std::shared_ptr<AtomicLocks> locks = known.lock()) process_->atomic_locks = std::move(locks);
  known = process_->atomic_locks;
}

bool AddressSpace::add_piece(const ipc::AddPiece& piece, int fd) {
  if (piece.first != 0) pieces_.clear();
  const struct stat status = check_file(fd, piece);
  // Another thread of the client may have closed the descriptor, and opened another file under its number.
  if (status.st_ino != piece.inode || status.st_dev != piece.device || pieces_.size() == ipc::kMaxExtents) return false;
  auto file = map_extent({status.st_dev, status.st_ino, piece.extent_start, piece.extent_length}, piece, fd);
  if (file) pieces_.push_back({piece, file});
  return file != nullptr;
}

std::unique_ptr<Attachment> AddressSpace::attach(const ipc::Range& range, ipc::RegionState* state) {
  std::vector<MappedPiece> pieces = std::exchange(pieces_, {});
  if (range.has_pieces == 0) pieces.clear();
  const bool on_demand = state == nullptr;
  require(!on_demand || process_->maps, EPERM, "on-demand paging needs /proc/self/maps, which the program cannot open");
  require(!on_demand || pieces.empty(), EINVAL, "an on-demand region has no pieces");
  require(lies_within(range.address, range.length, kEndOfAddresses), EINVAL,
          "the region runs past the end of the address space");

  auto attachment = std::make_unique<Attachment>();
  attachment->state = state;
  attachment->first_reason = range.reason < CopyReason::kCount ? range.reason : CopyReason::kNone;
  Backing& backing = attachment->backing;
  const bool may_be_shared = on_demand || range.copies_shared_memory != 0;
  backing.set_owner({{process_->memory.get(), on_demand ? process_->maps.get() : -1, process_.get()},
                     state,
                     range.address,
                     may_be_shared});
  backing.allow_library_copies(!may_be_shared);
  const auto copy_up_to = [&](uint64_t end) {
    require(end == backing.length() || static_cast<bool>(process_->memory), EPERM,
            "this memory must be copied, and the program cannot open /proc/self/mem; use roced_alloc");
    backing.append_copied(range.address + backing.length(), end - backing.length());
  };
  for (MappedPiece& piece : pieces) {
    require(piece.start >= backing.length() && lies_within(piece.start, piece.length, range.length), EINVAL,
            "the pieces are not in order within the region");
    copy_up_to(piece.start);
    uint8_t* host = piece.file->data() + piece.offset;
    switch (attachment->mapped_kind = piece.kind) {
      case PieceKind::kMoved: backing.append_moved(host, range.address + piece.start, piece.length); break;
      case PieceKind::kAllocated: backing.append_mapped(host, piece.length); break;
      case PieceKind::kSharedFile: backing.append_file(*piece.file, piece.offset, piece.length);
    }
    attachment->files.push_back(std::move(piece.file));
  }
  copy_up_to(range.length);
  if (may_be_shared) {
    attachment->process_alias.emplace(*process_->atomic_locks);
    attachment->shared_alias.emplace(AtomicLocks::of_shared_memory());
  }
  return attachment;
}

std::shared_ptr<const FileMapping> AddressSpace::map_extent(const Extent& extent, const ipc::AddPiece& piece, int fd) {
  const auto after = extents_.upper_bound(extent);
  if (after != extents_.begin() && std::prev(after)->first == extent) {
    if (auto known = std::prev(after)->second.lock(); known->broken() == 0) return known;
  }
  const uint64_t length = piece.extent_length;
  const bool over_quota = length > most_bytes_ - mapped_bytes_;
  if (over_quota && piece.kind != PieceKind::kSharedFile) {
    throw ipc::Error(
        ENOMEM, "this context has reached its limit of " + std::to_string(most_bytes_) + " bytes of mapped memory");
  }
  if (over_quota || extents_.size() == ipc::kMaxExtents || length > kMostBytesInAll - total_.bytes) return nullptr;

  std::unique_ptr<FileMapping> mapping;
  try {
    mapping = std::make_unique<FileMapping>(fd, piece.extent_start, length);
  } catch (const ipc::Error&) {
    return nullptr;
  }
  const uint64_t into_page = piece.offset % sysconf(_SC_PAGESIZE);
  madvise(mapping->data() + piece.offset - into_page, std::min<size_t>(into_page + piece.length, kPrefaultBytes),
          MADV_POPULATE_READ);
  const auto entry = extents_.emplace_hint(after, extent, std::weak_ptr<const FileMapping>());
  mapped_bytes_ += length;
  total_.bytes += length;
  std::shared_ptr<const FileMapping> shared(mapping.release(), [this, entry, length](const FileMapping* last) {
    mapped_bytes_ -= length;
    total_.bytes -= length;
    extents_.erase(entry);
    delete last;
  });
  entry->second = shared;
  return shared;
}

}  // namespace roced::memory
