#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "ipc/support/fd.h"

namespace roced::ipc {

// A memfd whose size can never change, so that neither side can make the other fault. Throws Error.
Fd make_sealed_memory(const char* name, uint64_t bytes);

// Owns a readable, writable mapping. The factories throw Error.
class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept : data_(std::exchange(other.data_, nullptr)), size_(other.size_) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  static Mapping shared(int fd, size_t bytes, uint64_t offset = 0);
  // Zeroed, and resident only where it is touched.
  static Mapping anonymous(size_t bytes);

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }
  // Gives up ownership without unmapping.
  uint8_t* release() { return std::exchange(data_, nullptr); }

 private:
  Mapping(size_t bytes, int flags, int fd, uint64_t offset);

  uint8_t* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace roced::ipc
