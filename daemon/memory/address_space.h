#pragma once

#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "daemon/memory/backing.h"
#include "daemon/memory/client_process.h"
#include "ipc/messages.h"
#include "ipc/quotas.h"

namespace roced::memory {

// A region's backing, with the mappings that it points into.
struct Attachment {
  // Why whatever is not mapped is copied.
  ipc::CopyReason copy_reason() const;

  Backing backing;
  std::vector<std::shared_ptr<const FileMapping>> files;
  std::optional<AtomicLocks::Alias> process_alias, shared_alias;
  const ipc::RegionState* state = nullptr;
  ipc::CopyReason first_reason = ipc::CopyReason::kNone;
  ipc::PieceKind mapped_kind{};  // of the last piece that is mapped
};

// What a client passes when it opens a device. Any may be empty.
struct ClientFiles {
  ipc::Fd memory, maps;
  pid_t pid = 0;
  bool may_use_pid = false;
  uint64_t guard_page = 0;  // see ProcessAccess
  std::shared_ptr<ClientUser> user = nullptr;
};

// One client's memory as the daemon reaches it. For the control thread; it must outlive its attachments.
class AddressSpace {
 public:
  // Of all clients together.
  struct Usage {
    uint64_t bytes = 0;  // mapped
    std::map<pid_t, std::weak_ptr<AtomicLocks>> locks;
  };

  // Throws ipc::Error if a descriptor is not what it should be.
  AddressSpace(ClientFiles files, Usage& total, uint64_t most_bytes = ipc::Quotas{}.mapped_bytes);
  AddressSpace(const AddressSpace&) = delete;
  AddressSpace& operator=(const AddressSpace&) = delete;

  // Maps a piece for the next `attach`. Returns false if it must be copied instead. Throws ipc::Error, with ENOMEM if
  // the client would have more than `most_bytes` of the library's own memory mapped.
  bool add_piece(const ipc::AddPiece& piece, int fd);
  // `state` is null for an on-demand range, and otherwise outlives the attachment. Throws ipc::Error.
  std::unique_ptr<Attachment> attach(const ipc::Range& range, ipc::RegionState* state);

  const std::shared_ptr<ClientProcess>& process() const { return process_; }

 private:
  using Extent = std::tuple<dev_t, ino_t, uint64_t, uint64_t>;  // a file, a start and a length

  struct MappedPiece : ipc::AddPiece {
    std::shared_ptr<const FileMapping> file;
  };

  std::shared_ptr<const FileMapping> map_extent(const Extent& extent, const ipc::AddPiece& piece, int fd);

  std::shared_ptr<ClientProcess> process_;
  uint64_t most_bytes_, mapped_bytes_ = 0;
  Usage& total_;
  std::multimap<Extent, std::weak_ptr<const FileMapping>> extents_;  // all but the last of a kind are broken
  std::vector<MappedPiece> pieces_;
};

}  // namespace roced::memory
