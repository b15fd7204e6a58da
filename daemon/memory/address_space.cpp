#include "daemon/memory/address_space.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <limits>
#include <utility>

#include "ipc/support/error.h"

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

bool AddressSpace::add_piece(const ipc::AddPiece& piece, int fd) {
  if (piece.first != 0) pieces_.clear();
  const struct stat status = check_file(fd, piece);
  // Another thread of the client may have closed the descriptor, and opened another file under its number.
  if (status.st_ino != piece.inode || status.st_dev != piece.device || pieces_.size() == ipc::kMaxExtents) return false;
  auto file = map_extent({status.st_dev, status.st_ino, piece.extent_start, piece.extent_length}, piece, fd);
  if (file) pieces_.push_back({piece, file});
  return file != nullptr;
}

std::unique_ptr<Attachment> AddressSpace::attach(const ipc::Range& range, transport::CopyEngine* engine) {
  std::vector<MappedPiece> pieces = std::exchange(pieces_, {});
  if (range.has_pieces == 0) pieces.clear();
  require(lies_within(range.address, range.length, kEndOfAddresses), EINVAL,
          "the region runs past the end of the address space");

  auto attachment = std::make_unique<Attachment>();
  attachment->copy_reason = range.reason < CopyReason::kCount ? range.reason : CopyReason::kNone;
  Backing& backing = attachment->backing;
  const auto copy_up_to = [&](uint64_t end) {
    if (end == backing.length()) return;
    require(engine != nullptr, EINVAL, "this memory must be copied, and the context has no copy engine");
    backing.append_copied(*engine, range.region, range.address + backing.length(), end - backing.length());
  };
  for (MappedPiece& piece : pieces) {
    require(piece.start >= backing.length() && lies_within(piece.start, piece.length, range.length), EINVAL,
            "the pieces are not in order within the region");
    copy_up_to(piece.start);
    attachment->mapped_kind = piece.kind;
    backing.append_mapped(piece.file->data() + piece.offset, piece.length,
                          piece.kind == PieceKind::kSharedFile ? piece.file.get() : nullptr);
    attachment->files.push_back(std::move(piece.file));
  }
  copy_up_to(range.length);
  return attachment;
}

std::shared_ptr<const FileMapping> AddressSpace::map_extent(const Extent& extent, const ipc::AddPiece& piece, int fd) {
  const auto after = extents_.upper_bound(extent);
  if (after != extents_.begin() && std::prev(after)->first == extent) {
    if (auto known = std::prev(after)->second.lock(); known->broken() == 0) return known;
  }
  const uint64_t length = piece.extent_length;
  const bool over_quota = !lies_within(mapped_bytes_, length, most_bytes_);
  if (over_quota && piece.kind != PieceKind::kSharedFile) {
    throw ipc::Error(
        ENOMEM, "this context has reached its limit of " + std::to_string(most_bytes_) + " bytes of mapped memory");
  }
  if (over_quota || extents_.size() == ipc::kMaxExtents || length > kMostBytesInAll - total_) return nullptr;

  std::unique_ptr<FileMapping> mapping;
  try {
    mapping = std::make_unique<FileMapping>(fd, piece.extent_start, length);
  } catch (const ipc::Error&) {
    return nullptr;
  }
  const uint64_t into_page = piece.offset % sysconf(_SC_PAGESIZE);
  madvise(mapping->data() + piece.offset - into_page, std::min<size_t>(into_page + piece.length, kPrefaultBytes),
          MADV_POPULATE_READ);
  return keep(extent, std::move(mapping));
}

std::shared_ptr<const FileMapping> AddressSpace::keep(const Extent& extent, std::unique_ptr<FileMapping> mapping) {
  const uint64_t length = std::get<3>(extent);
  const auto entry = extents_.emplace(extent, std::weak_ptr<const FileMapping>());
  mapped_bytes_ += length;
  total_ += length;
  std::shared_ptr<const FileMapping> shared(mapping.release(), [this, entry, length](const FileMapping* last) {
    mapped_bytes_ -= length;
    total_ -= length;
    extents_.erase(entry);
    delete last;
  });
  entry->second = shared;
  return shared;
}

AddressSpace::Carried AddressSpace::carry_outline(state::Image& image) {
  Carried carried;
  const size_t count = image.pass(extents_.size());
  if (image.is_loading()) {
    while (carried.files.size() != count) {
      const auto [extent, fd] = image.get<std::pair<Extent, ipc::Fd>>();
      carried.files.push_back(
          keep(extent, std::make_unique<FileMapping>(fd.get(), std::get<2>(extent), std::get<3>(extent))));
    }
  } else {
    for (const auto& [extent, known] : extents_) {
      const FileMapping* mapping = known.lock().get();
      require(static_cast<bool>(mapping->file()), EMFILE,
              "the running daemon had too few descriptors to keep one for each file that it maps; start it with a "
              "higher `ulimit -n`");
      carried.numbers.emplace(mapping, carried.numbers.size());
      image.put(extent, mapping->file());
    }
  }
  pieces_.resize(image.pass(pieces_.size()));
  for (MappedPiece& piece : pieces_) {
    image.carry(static_cast<ipc::AddPiece&>(piece));
    image.is_loading() ? void(piece.file = carried.files.at(image.get<uint32_t>()))
                       : image.put(carried.numbers.at(piece.file.get()));
  }
  return carried;
}

void AddressSpace::carry(state::Image& image, const Carried& mappings, Attachment& attachment,
                         transport::CopyEngine& engine) {
  struct Stretch {
    enum { kNull, kCopied, kMapped, kMayBreak } way;
    uint32_t number;  // of the mapping, or the engine's for the region
    uint64_t start, length;
  };
  Backing& backing = attachment.backing;
  image.carry(attachment.copy_reason, attachment.mapped_kind);
  const size_t count = image.pass(backing.segments().size());
  if (!image.is_loading()) {
    auto file = attachment.files.begin();
    for (const Backing::Segment& segment : backing.segments()) {
      const uint64_t length = segment.end - segment.start;
      if (segment.host == nullptr) {
        image.put(Stretch{segment.engine != nullptr ? Stretch::kCopied : Stretch::kNull, segment.region,
                          segment.position, length});
        continue;
      }
      const FileMapping& mapping = **file++;
      image.put(Stretch{segment.file != nullptr ? Stretch::kMayBreak : Stretch::kMapped, mappings.numbers.at(&mapping),
                        static_cast<uint64_t>(segment.host - mapping.data()), length});
    }
  }
  while (backing.segments().size() != count) {
    const auto [way, number, start, length] = image.get<Stretch>();
    if (way == Stretch::kNull) {
      backing.append_null(length);
    } else if (way == Stretch::kCopied) {
      backing.append_copied(engine, number, start, length);
    } else {
      const FileMapping& mapping = *attachment.files.emplace_back(mappings.files.at(number));
      backing.append_mapped(mapping.data() + start, length, way == Stretch::kMayBreak ? &mapping : nullptr);
    }
  }
}

void AddressSpace::carry_progress(state::Image& image) const {
  if (!image.pass(FileMapping::any_broken())) return;
  for (const auto& [extent, known] : extents_) {
    const std::shared_ptr mapping = known.lock();
    if (image.pass(mapping->broken() != 0) && image.is_loading()) mapping->break_off();
  }
}

}  // namespace roced::memory
