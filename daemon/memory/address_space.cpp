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
constexpr AddressSpace::Usage kTotalLimit{20480, 64ULL << 40};
// Page tables are filled ahead for this much of an extent: more would hold up other clients' requests.
constexpr size_t kPrefaultBytes = 16 << 20;

bool is_on(int fd, long file_system) {
  struct statfs info {};
  return fstatfs(fd, &info) == 0 && info.f_type == file_system;
}

// Anything else could block a worker, or have it write with the daemon's privileges.
bool is_process_file(int fd, const char* name) {
  std::error_code error;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd), error).filename() == name &&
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

AddressSpace::AddressSpace(ClientFiles files, Usage& total, uint64_t most_bytes)
    : process_(std::make_shared<ClientProcess>(std::move(files.memory), std::move(files.maps))),
      arena_(std::move(files.arena)),
      most_bytes_(most_bytes),
      total_(total) {
  const ipc::Fd &memory = process_->memory, &maps = process_->maps;
  require(!memory || is_process_file(memory.get(), "mem"), EINVAL, "the memory descriptor is not a /proc/PID/mem");
  require(!maps || is_process_file(maps.get(), "maps"), EINVAL, "the maps descriptor is not a /proc/PID/maps");
  process_->guard_page = files.guard_page;
  process_->user = std::move(files.user);
  if (files.guard_page != 0 && may_use_process_ids()) process_->pid = files.pid;
  if (!arena_) return;
  struct stat status {};
  require(is_sealed_memory(arena_.get()) && fstat(arena_.get(), &status) == 0, EINVAL,
          "the arena is not a memfd sealed against shrinking");
  arena_bytes_ = status.st_size;
}

std::unique_ptr<Attachment> AddressSpace::attach(const ipc::Range& range, bool on_demand) {
  require(!on_demand || process_->maps, EPERM, "on-demand paging needs /proc/self/maps, which the program cannot open");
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
      require(static_cast<bool>(process_->memory), EPERM,
              "this memory must be copied, and the program cannot open /proc/self/mem; use roced_alloc");
      ProcessMemory process(process_->memory.get());
      process.client = process_.get();
      if (on_demand) process.maps_fd = process_->maps.get();
      attachment->backing.append_copied(process, address, piece.length);
      if (range.aliased != 0 || piece.extent_length != 0) attachment->aliasing.emplace();
    }
    address += piece.length;
  }
  return attachment;
}

std::shared_ptr<const ipc::Mapping> AddressSpace::map_extent(uint64_t start, uint64_t length) {
  const std::pair place(start, length);
  if (const auto known = extents_.find(place); known != extents_.end()) return known->second.lock();
  if (length > most_bytes_ - own_.bytes) {
    throw ipc::Error(
        ENOMEM, "this context has reached its limit of " + std::to_string(most_bytes_) + " bytes of mapped memory");
  }
  if (own_.extents == ipc::kMaxExtents || !fits(total_, length, kTotalLimit)) return nullptr;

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
