#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "ipc/support/fd.h"

namespace roced::memory {

// The daemon's mapping of part of a client's file. The client can truncate the file, or its file system can run out of
// pages. A worker that touches it then gets SIGBUS, whose handler marks the mapping as broken and puts blank memory
// in its place. So the copy finishes, and whoever made it must ask afterwards whether it counts.
class FileMapping {
 public:
  // With the rings, this keeps the daemon inside the default vm.max_map_count.
  static constexpr size_t kMost = 20480;
  static inline std::atomic<uint32_t> broken_count = 0;
  static bool any_broken() { return broken_count.load(std::memory_order_acquire) != 0; }

  // What the signal handler can find. It outlasts the mapping.
  struct Slot {
    std::atomic<uint8_t*> data;
    std::atomic<size_t> bytes;
    std::atomic<uint32_t> broken;
  };

  // For the control thread. Throws ipc::Error.
  FileMapping(int fd, uint64_t offset, size_t bytes);
  FileMapping(const FileMapping&) = delete;
  FileMapping& operator=(const FileMapping&) = delete;
  ~FileMapping();

  uint8_t* data() const { return slot_->data; }
  // Zero until it breaks.
  const std::atomic<uint32_t>& broken() const { return slot_->broken; }
  // As the signal would.
  void break_off() const;
  // For the next daemon to map. Mappings keep no more than a sixteenth of the descriptors, and then this is empty.
  const ipc::Fd& file() const { return file_; }

 private:
  Slot* slot_;
  ipc::Fd file_;
};

}  // namespace roced::memory
