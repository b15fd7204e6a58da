#pragma once

#include <fcntl.h>

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "ipc/freed_ranges.h"
#include "ipc/messages.h"
#include "ipc/support/mapping.h"

namespace roced::lib {

// A block of a context's ring file, which keeps its chunk mapped.
using Block = std::shared_ptr<uint8_t>;

// The file in which the daemon puts a context's rings. Thread-safe.
class RingFile {
 public:
  // These all throw ipc::Error.
  void open(ipc::Fd file, const ipc::Block& freed_ranges) {
    file_ = std::move(file);
    freed_ = map(freed_ranges);
  }
  int fd() const { return file_.get(); }

  Block map(const ipc::Block& block) {
    const std::lock_guard lock(mutex_);
    std::weak_ptr<ipc::Mapping>& known = chunks_[{block.chunk_start, block.chunk_bytes}];
    std::shared_ptr<ipc::Mapping> chunk = known.lock();
    if (!chunk)
      known = chunk =
          std::make_shared<ipc::Mapping>(ipc::Mapping::shared(file_.get(), block.chunk_bytes, block.chunk_start));
    return {chunk, chunk->data() + block.offset};
  }

  // Due after each reply, before the next request.
  void zero_freed() const {
    auto& freed = *reinterpret_cast<ipc::FreedRanges*>(freed_.get());
    if (freed.count == 0) return;
    const size_t count = std::min<size_t>(std::exchange(freed.count, 0), freed.ranges.size());
    for (const auto& [start, bytes] : std::span(freed.ranges).first(count)) {
      if (TEMP_FAILURE_RETRY(fallocate(fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, bytes)) != 0)
        std::memset(ipc::Mapping::shared(fd(), bytes, start).data(), 0, bytes);
    }
  }

 private:
  ipc::Fd file_;
  Block freed_;
  std::mutex mutex_;
  std::map<std::pair<uint64_t, uint64_t>, std::weak_ptr<ipc::Mapping>> chunks_;
};

}  // namespace roced::lib
