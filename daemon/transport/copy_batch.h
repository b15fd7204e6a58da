#pragma once

#include <array>
#include <span>

#include "daemon/keys/key.h"
#include "daemon/memory/backing.h"

namespace roced::transport {

// Lets one system call serve several packets of a message on the copied path. Mapped memory goes straight through.
// Every packet still has its key checked, and the batch holds nothing once its worker has finished a burst or a turn.
class CopyBatch {
 public:
  static constexpr size_t kBytes = 65536;

  // Has the batch use other memory from now on. What it holds is lost.
  void use_buffer(std::span<uint8_t, kBytes> buffer) { buffer_ = buffer; }

  // Forgets what was read ahead, and allows up to `bytes` for the new turn.
  void begin_turn(size_t bytes) {
    ahead_ = nullptr;
    budget_ = bytes;
  }

  // Where the bytes of one packet lie until the next call, if they are mapped or worth reading ahead; or else null.
  // `granted` is how many bytes of the message, from `offset` on, the grant covers.
  const uint8_t* view(const memory::Backing& backing, uint64_t offset, size_t bytes, uint64_t granted) {
    const uint8_t* host = backing.mapped_at(offset, bytes);
    return host != nullptr ? host : read_ahead(backing, offset, bytes, granted);
  }
  bool read(const memory::Backing& backing, uint64_t offset, std::span<uint8_t> out, uint64_t granted) {
    const uint8_t* host = view(backing, offset, out.size(), granted);
    if (host == nullptr) return backing.read(offset, out.data(), out.size());
    memory::copy(out.data(), host, out.size());
    return true;
  }

  // With `more`, the next packet of the message goes on from here, and the write may be put off. If it then fails,
  // `message` is spoiled, so that the next packet is refused. Without, all of the message so far is written.
  bool write(const memory::Backing& backing, uint64_t offset, std::span<const uint8_t> in, keys::Generation& message,
             bool more) {
    uint8_t* host = backing.mapped_at(offset, in.size());
    if (host == nullptr || behind_ != nullptr) return write_behind(backing, offset, in, message, more);
    memory::copy(host, in.data(), in.size());
    return true;
  }

  // Finishes what was put off. Due before a completion, an invalidation, or the end of a burst.
  void flush() {
    if (behind_ != nullptr) [[unlikely]]
      write_out();
  }

 private:
  const uint8_t* read_ahead(const memory::Backing& backing, uint64_t offset, size_t bytes, uint64_t granted);
  bool write_behind(const memory::Backing& backing, uint64_t offset, std::span<const uint8_t> in,
                    keys::Generation& message, bool more);
  void write_out();

  // The buffer holds [start_, start_ + size_) of one of these. Of what was read ahead, `used_` bytes are spent.
  const memory::Backing *ahead_ = nullptr, *behind_ = nullptr;
  keys::Generation* message_ = nullptr;
  uint64_t start_ = 0;
  size_t size_ = 0, used_ = 0, budget_ = 0;
  alignas(64) std::array<uint8_t, kBytes> own_;
  std::span<uint8_t, kBytes> buffer_{own_};
};

}  // namespace roced::transport
