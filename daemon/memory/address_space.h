#pragma once

#include <map>
#include <memory>
#include <vector>

#include "daemon/memory/backing.h"
#include "ipc/fd.h"
#include "ipc/mapping.h"
#include "ipc/messages.h"

namespace roced::memory {

// A region's backing, with the mappings that it points into.
struct Attachment {
  Backing backing;
  std::vector<std::shared_ptr<const ipc::Mapping>> extents;
};

// One client's memory as the daemon reaches it. For the control thread; it must outlive its attachments.
class AddressSpace {
 public:
  // What all clients together have mapped.
  struct Usage {
    size_t extents = 0;
    uint64_t bytes = 0;
  };

  // Either descriptor may be empty. Throws ipc::Error if one is not what it should be.
  AddressSpace(ipc::Fd memory, ipc::Fd arena, Usage& total);
  AddressSpace(const AddressSpace&) = delete;
  AddressSpace& operator=(const AddressSpace&) = delete;

  // A piece that cannot be mapped within the limits is copied instead. Throws ipc::Error.
  std::unique_ptr<Attachment> attach(const ipc::Range& range);

 private:
  std::shared_ptr<const ipc::Mapping> map_extent(uint64_t start, uint64_t length);

  ipc::Fd memory_, arena_;
  uint64_t arena_bytes_ = 0;
  Usage own_;
  Usage& total_;
  std::map<std::pair<uint64_t, uint64_t>, std::weak_ptr<const ipc::Mapping>> extents_;
};

}  // namespace roced::memory
