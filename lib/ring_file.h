#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "ipc/mapping.h"
#include "ipc/messages.h"

namespace roced::lib {

// A block of a context's ring file, which keeps its chunk mapped.
using Block = std::shared_ptr<uint8_t>;

// The file in which the daemon puts a context's rings. Thread-safe.
class RingFile {
 public:
  void open(ipc::Fd file) { file_ = std::move(file); }
  int fd() const { return file_.get(); }

  // Throws ipc::Error.
  Block map(const ipc::Block& block) {
    const std::lock_guard lock(mutex_);
    std::weak_ptr<ipc::Mapping>& known = chunks_[{block.chunk_start, block.chunk_bytes}];
    std::shared_ptr<ipc::Mapping> chunk = known.lock();
    if (!chunk)
      known = chunk =
          std::make_shared<ipc::Mapping>(ipc::Mapping::shared(file_.get(), block.chunk_bytes, block.chunk_start));
    return {chunk, chunk->data() + block.offset};
  }

 private:
  ipc::Fd file_;
  std::mutex mutex_;
  std::map<std::pair<uint64_t, uint64_t>, std::weak_ptr<ipc::Mapping>> chunks_;
};

}  // namespace roced::lib
