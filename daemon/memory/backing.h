#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "daemon/memory/atomic_locks.h"
#include "daemon/memory/copy.h"
#include "daemon/memory/file_mapping.h"
#include "daemon/memory/kernel_copy.h"
#include "daemon/memory/transfer.h"
#include "ipc/region_state.h"

namespace roced::memory {

struct AtomicOperation {
  enum Kind { kCompareSwap, kFetchAdd, kSwap } kind;
  uint64_t operand, compare;

  // Returns the value before.
  uint64_t change(uint64_t& target) const {
    const std::atomic_ref word(target);
    if (kind == kFetchAdd) return word.fetch_add(operand);
    if (kind == kSwap) return word.exchange(operand);
    uint64_t before = compare;
    word.compare_exchange_strong(before, operand);
    return before;
  }
};

// The bytes behind a region, addressed by offset. It checks no key: callers come with a grant from the key table.
// An access fails when the client has unmapped the memory, truncated its file, or exited.
class Backing {
 public:
  // How system calls reach a region's memory.
  struct Owner {
    ProcessAccess process{};
    ipc::RegionState* state = nullptr;  // with none, the region follows addresses
    uint64_t address = 0;               // of the region
    bool may_be_shared = false;         // what is copied may be another process's memory too
  };

  // A stretch that is reached in one way. It has `host`, or `owner`, or for the moment both; with neither it is gone.
  struct Part {
    uint8_t* host;
    const Owner* owner;
    uint64_t address;  // in the client
    size_t bytes;
    bool null = false;  // it has neither, but reads as zeros and takes any write
  };

  void reserve(size_t segments) { segments_.reserve(segments); }
  void clear();
  // Due before any of the next four that needs system calls.
  void set_owner(const Owner& owner) { owner_ = owner; }
  // Memory that is the client's alone, and that the daemon has mapped for good.
  void append_mapped(uint8_t* host, uint64_t length);
  // The same for as long as the owner's state says so; after that it is at `address`.
  void append_moved(uint8_t* host, uint64_t address, uint64_t length);
  // Part of a file, which other processes may have too.
  void append_file(const FileMapping& file, uint64_t offset, uint64_t length);
  // Memory reached by system calls.
  void append_copied(uint64_t address, uint64_t length);
  void append_null(uint64_t length);
  // Part of another backing, which must outlive its use here.
  void append_part(const Backing& whole, uint64_t offset, uint64_t length);

  uint64_t length() const { return segments_.empty() ? 0 : segments_.back().end; }
  uint64_t mapped_bytes() const;

  // The daemon's address for a range that lies wholly in one mapped segment, or null. After using it, ask is_intact.
  uint8_t* mapped_at(uint64_t offset, uint64_t length) const {
    if (offset >= main_.start && offset + length <= main_.end) [[likely]]
      return main_.is_mapped() ? main_.host + (offset - main_.start) : nullptr;
    return segments_.size() > 1 ? mapped_elsewhere(offset, length) : nullptr;
  }
  // False if what was read or written through a mapping may not have reached the client's pages.
  bool is_intact() const {
    return FileMapping::broken_count.load(std::memory_order_acquire) == 0 || !has_broken_file();
  }
  // The longest part that starts at `offset`, up to `most` bytes.
  Part part_at(uint64_t offset, size_t most) const;
  // How many bytes before `offset` must be written together with those from there on, for words to land whole.
  static constexpr size_t kMostHeldBack = kCloseBytes;
  size_t bytes_to_hold_back(uint64_t offset) const;

  // Whether bytes that the library copied out of the region, or will copy into it, may stand for the region's own.
  bool allows_library_copies() const { return library_copies_.load(std::memory_order_acquire); }
  void allow_library_copies(bool allowed) { library_copies_ = allowed; }

  bool read(uint64_t offset, uint8_t* out, size_t length) const {
    const uint8_t* host = mapped_at(offset, length);
    if (host == nullptr) return read_parts(offset, out, length);
    copy(out, host, length);
    return is_intact();
  }

  // Changes eight bytes, atomically with respect to every worker, and returns their value before.
  std::optional<uint64_t> apply(uint64_t offset, const AtomicOperation& operation) const {
    const bool in_main = offset >= main_.start && offset + kWordBytes <= main_.end;
    uint8_t* host = in_main && main_.is_mapped() ? main_.host + (offset - main_.start) : nullptr;
    if (host == nullptr || reinterpret_cast<uintptr_t>(host) % kWordBytes != 0 || main_.has_aliases())
      return apply_with_locks(offset, operation);
    const uint64_t before = operation.change(*reinterpret_cast<uint64_t*>(host));
    return is_intact() ? std::optional(before) : std::nullopt;
  }

 private:
  static inline const std::atomic<uint32_t> kAlwaysMapped = 0;

  struct Segment {
    enum Kind : uint8_t { kMapped, kMoved, kFile, kCopied, kPart, kNull };

    bool is_mapped() const { return unmapped->load(std::memory_order_acquire) == 0; }
    bool has_aliases() const { return locks != nullptr && locks->has_aliases(); }

    uint64_t start = 0, end = 0;  // offsets in this backing
    uint8_t* host = nullptr;
    const std::atomic<uint32_t>* unmapped = &kAlwaysMapped;  // not zero once `host` alone will not do
    AtomicLocks* locks = nullptr;                            // of `host`
    const Backing* whole = nullptr;
    uint64_t position = 0;  // the offset in `whole`, or else the client's address
    Kind kind = kMapped;
  };

  void append(Segment segment, uint64_t length);
  AtomicLocks* process_locks() const;
  const Segment& segment_at(uint64_t offset) const;
  uint8_t* mapped_elsewhere(uint64_t offset, uint64_t length) const;
  bool has_broken_file() const;
  bool read_parts(uint64_t offset, uint8_t* out, size_t length) const;
  bool write_word(uint64_t offset, uint64_t word) const;
  [[gnu::noinline]] std::optional<uint64_t> apply_with_locks(uint64_t offset, const AtomicOperation& operation) const;

  Segment main_{};  // the longest that is mapped
  std::atomic<bool> library_copies_ = false;
  std::vector<Segment> segments_;
  Owner owner_;
};

}  // namespace roced::memory
