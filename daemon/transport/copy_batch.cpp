#include "daemon/transport/copy_batch.h"

#include <algorithm>
#include <utility>

namespace roced::transport {

const uint8_t* CopyBatch::read_ahead(const memory::Backing& backing, uint64_t offset, size_t bytes, uint64_t granted) {
  if (ahead_ != &backing || offset != start_ + used_ || bytes > size_ - used_) {
    start_ = offset;
    size_ = std::min<uint64_t>({granted, budget_, buffer_.size()});
    used_ = 0;
    // Where part of the range is bad, the packets before that part must still go.
    ahead_ = size_ > bytes && backing.read(offset, buffer_.data(), size_) ? &backing : nullptr;
    if (ahead_ == nullptr) return nullptr;
  }
  return &buffer_[std::exchange(used_, used_ + bytes)];
}

bool CopyBatch::write_behind(const memory::Backing& backing, uint64_t offset, std::span<const uint8_t> in,
                             keys::Generation& message, bool more) {
  const bool mapped = backing.mapped_at(offset, in.size()) != nullptr;
  if (mapped || behind_ != &backing || message_ != &message || offset != start_ + size_ ||
      in.size() > buffer_.size() - size_)
    flush();
  if (message == keys::Generation::kNever) return false;
  if (behind_ == nullptr) {
    if (mapped || !more) return backing.write(offset, in.data(), in.size());
    ahead_ = nullptr;
    behind_ = &backing;
    message_ = &message;
    start_ = offset;
    size_ = 0;
  }
  memory::copy(&buffer_[size_], in.data(), in.size());
  size_ += in.size();
  if (!more) write_out();
  return message != keys::Generation::kNever;
}

void CopyBatch::write_out() {
  if (!std::exchange(behind_, nullptr)->write(start_, buffer_.data(), size_)) *message_ = keys::Generation::kNever;
}

}  // namespace roced::transport
