#include "daemon/memory/address_space.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <filesystem>
#include <limits>
#include <span>

namespace roced::memory {
namespace {

using ipc::require;

// With the rings, these keep the daemon inside the default vm.max_map_count and a 47-bit address space.
constexpr AddressSpace::Usage kClientLimit{ipc::kMaxExtents, 4ULL << 40}, kTotalLimit{20480, 64ULL << 40};
// Page tables are filled ahead for this much of an extent: more would hold up other clients' requests.
constexpr size_t kPrefaultBytes = 16 << 20;

bool is_on(int fd, long file_system) {
  struct statfs info {};
  return fstatfs(fd, &info) == 0 && info.f_type == file_system;
}

// Anything else could block a worker, or have it write with the daemon's privileges.
bool is_process_memory(int fd) {
  std::error_code error;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd), error).filename() == "mem" &&
         is_on(fd, PROC_SUPER_MAGIC);
}

// A file that can shrink, or that runs out of huge pages, would raise SIGBUS in a worker.
bool is_sealed_memory(int fd) {
  const int seals = fcntl(fd, F_GET_SEALS);
  return seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && is_on(fd, TMPFS_MAGIC);
}

bool fits(const AddressSpace::Usage& used, uint64_t bytes, const AddressSpace::Usage& limit) {
  return used.extents < limit.extents && bytes <= limit.bytes - used.bytes;
}

bool lies_within(uint64_t start, uint64_t length, uint64_t size) { return length <= size && start <= size - length; }

}  // namespace

AddressSpace::AddressSpace(ipc::Fd memory, ipc::Fd arena, Usage& total)
    : memory_(std::move(memory)), arena_(std::move(arena)), total_(total) {
  require(!memory_ || is_process_memory(memory_.get()), EINVAL, "the memory descriptor is not a /proc/PID/mem");
  if (!arena_) return;
  struct stat status {};
  require(is_sealed_memory(arena_.get()) && fstat(arena_.get(), &status) == 0, EINVAL,
          "the arena is not a memfd sealed against shrinking");
  arena_bytes_ = status.st_size;
}

std::unique_ptr<Attachment> AddressSpace::attach(const ipc::Range& range) {
  require(range.piece_count <= range.pieces.size(), EINVAL, "the region has too many pieces");
  auto attachment = std::make_unique<Attachment>();
  attachment->backing.reserve(range.piece_count);
  uint64_t address = range.address;
  for (const ipc::Piece& piece : std::span(range.pieces).first(range.piece_count)) {
    require(lies_within(address, piece.length, std::numeric_limits<off_t>::max()), EINVAL,
            "the region runs past the end of the address space");
    std::shared_ptr<const ipc::Mapping> extent;
    if (piece.extent_length != 0) {
      require(lies_within(piece.extent_start, piece.extent_length, arena_bytes_) &&
                  lies_within(piece.offset, piece.length, piece.extent_length),
              EINVAL, "a piece of the region lies outside the arena");
      extent = map_extent(piece.extent_start, piece.extent_length);
    }
    if (extent) {
      attachment->backing.append_mapped(extent->data() + piece.offset, piece.length);
      attachment->extents.push_back(std::move(extent));
    } else {
      require(static_cast<bool>(memory_), EPERM,
              "this memory must be copied, and the program cannot open /proc/self/mem; use roced_alloc");
      attachment->backing.append_copied(memory_.get(), address, piece.length);
    }
    address += piece.length;
  }
  return attachment;
}

std::shared_ptr<const ipc::Mapping> AddressSpace::map_extent(uint64_t start, uint64_t length) {
  const std::pair place(start, length);
  if (const auto known = extents_.find(place); known != extents_.end()) return known->second.lock();
  if (!fits(own_, length, kClientLimit) || !fits(total_, length, kTotalLimit)) return nullptr;

  ipc::Mapping mapping;
  try {
    mapping = ipc::Mapping::shared(arena_.get(), length, start);
  } catch (const ipc::Error&) {
    return nullptr;
  }
  madvise(mapping.data(), std::min<size_t>(length, kPrefaultBytes), MADV_POPULATE_READ);
  madvise(mapping.data(), length, MADV_DONTDUMP);
  for (Usage* usage : {&own_, &total_}) *usage = {usage->extents + 1, usage->bytes + length};
  std::shared_ptr<const ipc::Mapping> extent(new ipc::Mapping(std::move(mapping)), [this, place](auto* last) {
    for (Usage* usage : {&own_, &total_}) *usage = {usage->extents - 1, usage->bytes - place.second};
    extents_.erase(place);
    delete last;
  });
  extents_.emplace(place, extent);
  return extent;
}

}  // namespace roced::memory
