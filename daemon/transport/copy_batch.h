#pragma once

#include <array>
#include <span>

#include "daemon/keys/table.h"
#include "daemon/memory/backing.h"
#include "daemon/wire/numbers.h"

namespace roced::transport {

struct Context;
struct QueuePair;

// Lets one system call serve many packets on the copied path. Mapped memory goes straight through.
// Every packet still has its key checked, and the batch holds nothing once its worker has finished a burst or a turn.
class CopyBatch {
 public:
  static constexpr size_t kBytes = memory::Transfer::kMaxBytes;

  // Whom a write is for, and so whom to tell if it fails after it was put off.
  struct Writer {
    QueuePair* qp;
    // With this, the next packet of the message goes on from here. A failure spoils it, so that packet is refused.
    keys::Generation* message;
    // With this, the packet is a whole WRITE with no completion. A failure ends the connection at `psn`.
    const keys::Access* whole = nullptr;
    wire::Psn psn{};
    bool more = false;
    bool watched = false;  // the program may read the bytes as they land

    bool may_wait() const { return more || whole != nullptr; }
  };

  // Has the batch use other memory from now on. What it holds is lost.
  void use_buffer(std::span<uint8_t, kBytes> buffer) { buffer_ = buffer; }

  // Forgets what was read ahead, and allows up to `bytes` for the new turn.
  void begin_turn(size_t bytes) {
    ahead_.clear();
    next_ahead_ = 0;
    budget_ = bytes;
  }

  // Where the bytes of one packet lie until the next call, if they are mapped or worth reading ahead; or else null.
  // `granted` is how many bytes of the message, from `offset` on, the grant covers. Ask Backing::is_intact afterwards.
  const uint8_t* view(const memory::Backing& backing, uint64_t offset, size_t bytes, uint64_t granted) {
    const uint8_t* host = backing.mapped_at(offset, bytes);
    return host != nullptr ? host : view_copied(backing, offset, bytes, granted);
  }
  bool read(const memory::Backing& backing, uint64_t offset, std::span<uint8_t> out, uint64_t granted) {
    const uint8_t* host = view(backing, offset, out.size(), granted);
    if (host == nullptr) return backing.read(offset, out.data(), out.size());
    memory::copy(out.data(), host, out.size());
    return backing.is_intact();
  }

  struct Stretch {
    const memory::Backing* backing;
    uint64_t offset;
    size_t bytes;
  };
  static constexpr size_t kMostStretches = 32;
  // Reads the sources of the next few messages with one call, for `view` to find. They must be viewed in this order.
  void read_ahead(std::span<const Stretch> stretches);
  bool has_read_ahead() const { return next_ahead_ < ahead_.size(); }

  // Each aligned word lands whole, and unless `writer.more` the last word lands last. Unless the writer may wait, all
  // of the message so far is written on return.
  bool write(Context& context, const memory::Backing& backing, uint64_t offset, std::span<const uint8_t> in,
             const Writer& writer) {
    uint8_t* host = backing.mapped_at(offset, in.size());
    if (host == nullptr || holds_writes()) return write_parts(context, backing, offset, in, writer);
    memory::place(host, in.data(), in.size(), !writer.more);
    return backing.is_intact();
  }

  bool holds_writes() const { return !waiting_.empty(); }
  // Finishes what was put off. Due before a completion, an invalidation, a request of another kind, or the end of a
  // burst.
  void flush(Context& context) {
    if (holds_writes()) [[unlikely]]
      write_out(context);
  }

 private:
  struct Waiting {
    Writer writer;
    keys::Access whole;  // what writer.whole pointed to
    size_t end;          // of its pieces
  };

  [[gnu::noinline]] const uint8_t* view_copied(const memory::Backing& backing, uint64_t offset, size_t bytes,
                                               uint64_t granted);
  [[gnu::noinline]] bool write_parts(Context& context, const memory::Backing& backing, uint64_t offset,
                                     std::span<const uint8_t> in, const Writer& writer);
  [[gnu::noinline]] void write_out(Context& context);

  // The buffer holds either what `waiting_` is to write, or what was read ahead.
  boost::container::static_vector<Waiting, memory::Transfer::kMaxPieces> waiting_;
  boost::container::static_vector<Stretch, kMostStretches> ahead_;  // each is cut down as it is used
  size_t next_ahead_ = 0, used_ = 0, budget_ = 0;
  std::span<uint8_t, kBytes> buffer_{own_};
  memory::Transfer writes_{.process = {}, .writing = true};
  alignas(64) std::array<uint8_t, kBytes> own_;
};

}  // namespace roced::transport
