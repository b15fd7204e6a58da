// The process's regions and windows, by their keys.
#pragma once

#include "lib/check/request.h"
#include "lib/objects/regions.h"

namespace roced::lib::check {

struct Region {
  Range range() const { return {memory->address, memory->address + memory->length}; }
  bool is_pinned() const { return memory != nullptr && memory->detached != nullptr; }
  // Whether the program has left the pages where they were.
  bool has_pages(const Range& part) const { return is_attached(*memory, part.start, part.bytes()); }

  const Context* context;
  uint32_t lkey, rkey;
  const Stack* made;
  uint64_t base;                        // the address by which requests name its first byte
  const EngineRegion* memory;           // null for a fast or an imported region
  std::vector<ipc::Sge> segments = {};  // of a fast region, as last posted
};

class Keys {
 public:
  Keys(const ipc::check::Settings& settings, Reporter& reporter) : settings_(settings), reporter_(reporter) {}

  // Sets the lkey. Null if there is nothing to remember.
  const Region* add(Mr& mr, const Stack* stack);
  void remove(const Region& region) {
    forget_tag(*region.context, region.rkey);
    regions_.erase({region.context, index_of(region.rkey)});
  }
  // For a new window or fast region.
  void allocate(const Context& context, uint32_t key, const Stack* stack);
  void forget_tag(const Context& context, uint32_t key) { tags_.erase({&context, index_of(key)}); }

  // Turns a key that the program gave as an lkey into the daemon's.
  void translate(const Context& context, const Request& request, uint32_t& lkey, const Range& addresses);
  // Adds the memory of a translated SGE, if that is known.
  void resolve(const Context& context, const ipc::Sge& sge, Request& request) const;
  void check_rkey(const Request& request, uint32_t rkey, const Range& addresses);

  // The stack that made a region over these bytes, or null. It looks at every region.
  const Stack* registration_of(const Range& bytes) const;

  // For a bind or a fast registration.
  void rebind(const Context& context, Request& request, uint32_t index, uint32_t key);
  void set_segments(const Context& context, uint32_t index, uint32_t key, uint64_t base,
                    std::vector<ipc::Sge> segments);
  // It may not have run.
  void undo_rebind(const Context& context, const Request& request) { tags_.erase({&context, request.binds}); }

 private:
  using Name = std::pair<const Context*, uint32_t>;  // with the key's index
  struct Tag {
    uint32_t key;
    const Stack* given;
  };

  const ipc::check::Settings& settings_;
  Reporter& reporter_;
  std::map<Name, Region> regions_;
  std::map<Name, Tag> tags_;
};

}  // namespace roced::lib::check
