#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "daemon/control/quota.h"
#include "daemon/state/image.h"
#include "ipc/messages.h"
#include "ipc/support/mapping.h"

namespace roced::control {

// Zeroed memory for one context's queues, resident only where it is touched. Blocks of like size share a mapping,
// because a process may have only about 65,000 mappings. It must outlive its blocks. Failures throw ipc::Error.
class BlockPool {
  struct Chunk;

 public:
  class Block {
   public:
    Block(Block&& other) noexcept = default;
    Block& operator=(Block&&) = delete;
    ~Block();

    uint8_t* data() const;
    template <class Layout>
    Layout& as() const {
      return *reinterpret_cast<Layout*>(data());
    }
    // Where a client finds it.
    ipc::Block place() const;
    // Of a shared pool, whose `load` loads it.
    void save(state::Image& image) const;

   private:
    friend BlockPool;
    Block(std::shared_ptr<Chunk> chunk, uint32_t slot, Quota::Charge charge)
        : chunk_(std::move(chunk)), slot_(slot), charge_(std::move(charge)) {}

    std::shared_ptr<Chunk> chunk_;
    uint32_t slot_;
    Quota::Charge charge_;
  };

  enum Sharing { kPrivate, kShared };

  BlockPool(Sharing sharing, Quota& bytes, Quota& mappings);
  // Loads a shared pool that `save` has saved. It changes none of the memory until `claim`, which is due once all its
  // blocks have been loaded.
  BlockPool(state::Image& image, Quota& bytes, Quota& mappings);
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;
  ~BlockPool();

  // The file of a shared pool, and where in it the client finds its ipc::FreedRanges.
  const ipc::Fd& file() const { return file_; }
  ipc::Block freed_ranges() const { return freed_->place(); }
  Block take(size_t bytes) { return take(bytes, bytes); }
  // For what a context has at most one of, and cannot do without. It does not count against the quota of bytes.
  Block take_fixed(size_t bytes) { return take(bytes, 0); }
  // For the end of a context: blocks are no longer zeroed, so the client can still read what was in its queues.
  void leave_intact() { intact_ = true; }

  void save(state::Image& image) const;
  Block load(state::Image& image);
  void claim();

 private:
  struct SizeClass {
    std::set<Chunk*> with_room;
    size_t blocks = 0;
  };

  Block take(size_t bytes, size_t charged);
  std::shared_ptr<Chunk> add_chunk(size_t stride);
  uint64_t take_file_range(size_t bytes);

  Quota &bytes_, &mappings_;
  ipc::Fd file_;
  bool intact_ = false;
  uint64_t file_bytes_ = 0, file_used_ = 0;
  std::multimap<size_t, uint64_t> unused_ranges_;  // of the file: starts by size
  std::map<size_t, SizeClass> classes_;            // by stride
  std::set<const Chunk*> chunks_;
  std::map<uint64_t, std::shared_ptr<Chunk>> loaded_;  // by start
  std::optional<Block> freed_;
};

}  // namespace roced::control
