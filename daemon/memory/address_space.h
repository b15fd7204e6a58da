#pragma once

#include <map>
#include <memory>
#include <vector>

#include "daemon/memory/backing.h"
#include "daemon/memory/client_process.h"
#include "ipc/messages.h"
#include "ipc/quotas.h"
#include "ipc/support/mapping.h"

namespace roced::memory {

// A region's backing, with the mappings that it points into.
struct Attachment {
  Backing backing;
  std::vector<std::shared_ptr<const ipc::Mapping>> extents;
  std::optional<Aliasing> aliasing;
};

// What a client passes when it opens a device. Any may be empty.
struct ClientFiles {
  ipc::Fd memory, arena, maps;
  pid_t pid = 0;
  uint64_t guard_page = 0;  // see ProcessMemory
  std::shared_ptr<ClientUser> user = nullptr;
};

// One client's memory as the daemon reaches it. For the control thread; it must outlive its attachments.
class AddressSpace {
 public:
  // What all clients together have mapped.
  struct Usage {
    size_t extents = 0;
    uint64_t bytes = 0;
  };

  // Throws ipc::Error if a descriptor is not what it should be.
  AddressSpace(ClientFiles files, Usage& total, uint64_t most_bytes = ipc::Quotas{}.mapped_bytes);
  AddressSpace(const AddressSpace&) = delete;
  AddressSpace& operator=(const AddressSpace&) = delete;

  // Throws ipc::Error, with ENOMEM if the client would have more than `most_bytes` mapped. A piece that meets any
  // other limit is copied instead.
  std::unique_ptr<Attachment> attach(const ipc::Range& range, bool on_demand = false);

  const std::shared_ptr<ClientProcess>& process() const { return process_; }

 private:
  std::shared_ptr<const ipc::Mapping> map_extent(uint64_t start, uint64_t length);

  std::shared_ptr<ClientProcess> process_;
  ipc::Fd arena_;
  uint64_t arena_bytes_ = 0, most_bytes_;
  Usage own_;
  Usage& total_;
  std::map<std::pair<uint64_t, uint64_t>, std::weak_ptr<const ipc::Mapping>> extents_;
};

}  // namespace roced::memory
