#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "daemon/memory/backing.h"
#include "daemon/state/image.h"
#include "ipc/messages.h"
#include "ipc/quotas.h"

namespace roced::memory {

// A region's backing, with the mappings that it points into.
struct Attachment {
  Backing backing;
  std::vector<std::shared_ptr<const FileMapping>> files;
  ipc::CopyReason copy_reason{};  // for whatever is not mapped
  ipc::PieceKind mapped_kind{};   // of the last piece that is mapped
};

// The daemon's mappings of one client's memory. For the control thread; it must outlive its attachments.
class AddressSpace {
 public:
  // `total` counts the bytes that all clients have mapped.
  explicit AddressSpace(uint64_t& total, uint64_t most_bytes = ipc::Quotas{}.mapped_bytes)
      : most_bytes_(most_bytes), total_(total) {}
  AddressSpace(const AddressSpace&) = delete;
  AddressSpace& operator=(const AddressSpace&) = delete;

  // Maps a piece for the next `attach`. Returns false if it must be copied instead. Throws ipc::Error, with ENOMEM if
  // the client would have more than `most_bytes` of the library's own memory mapped.
  bool add_piece(const ipc::AddPiece& piece, int fd);
  // `engine` is null if the client has not started one. Throws ipc::Error.
  std::unique_ptr<Attachment> attach(const ipc::Range& range, transport::CopyEngine* engine);

  // The mappings, by the numbers that attachments name them by while they are carried.
  struct Carried {
    std::vector<std::shared_ptr<const FileMapping>> files;
    std::map<const FileMapping*, uint32_t> numbers;
  };
  // These throw ipc::Error.
  Carried carry_outline(state::Image& image);
  static void carry(state::Image& image, const Carried& mappings, Attachment& attachment,
                    transport::CopyEngine& engine);
  void carry_progress(state::Image& image) const;

 private:
  using Extent = std::tuple<dev_t, ino_t, uint64_t, uint64_t>;  // a file, a start and a length

  struct MappedPiece : ipc::AddPiece {
    std::shared_ptr<const FileMapping> file;
  };

  std::shared_ptr<const FileMapping> map_extent(const Extent& extent, const ipc::AddPiece& piece, int fd);
  std::shared_ptr<const FileMapping> keep(const Extent& extent, std::unique_ptr<FileMapping> mapping);

  uint64_t most_bytes_, mapped_bytes_ = 0;
  uint64_t& total_;
  std::multimap<Extent, std::weak_ptr<const FileMapping>> extents_;  // all but the last of a kind are broken
  std::vector<MappedPiece> pieces_;
};

}  // namespace roced::memory
