#include "daemon/memory/transfer.h"

#include <linux/capability.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <span>
#include <thread>
#include <vector>

#include "daemon/memory/client_process.h"
#include "daemon/memory/copy.h"
#include "daemon/memory/kernel_copy.h"
#include "daemon/memory/protection.h"

namespace roced::memory {
namespace {

using Pieces = std::span<const Transfer::Piece>;
using Vectors = boost::container::static_vector<iovec, 2 * Transfer::kMaxPieces>;

// How many of the pieces lie within their first `bytes`.
size_t pieces_within(Pieces pieces, ssize_t bytes) {
  size_t count = 0;
  while (count < pieces.size() && (bytes -= static_cast<ssize_t>(pieces[count].bytes)) >= 0) count++;
  return count;
}

bool is_bytewise_by_id(uint64_t address, const uint8_t* own, bool writing) {
  const auto ours = reinterpret_cast<uint64_t>(own);
  return writing ? is_copied_bytewise(address, ours) : is_copied_bytewise(ours, address);
}

// Memory that stands in for a piece's own, where the kernel would copy that byte by byte.
class Detour {
 public:
  Detour(const Transfer::Piece& piece, bool writing) : piece_(&piece), memory_(piece.bytes + kCloseBytes) {
    offset_ = is_bytewise_by_id(piece.address, memory_.data(), writing) ? kCloseBytes : 0;
    if (writing) std::memcpy(data(), piece.own, piece.bytes);
  }
  uint8_t* data() { return &memory_[offset_]; }
  void finish_reading() { std::memcpy(piece_->own, data(), piece_->bytes); }

 private:
  const Transfer::Piece* piece_;
  std::vector<uint8_t> memory_;
  size_t offset_;
};

// The kernel finds the client's pages once for each remote vector, and copies once for each local one. So neighbours
// share the first cost, and still land one after the other.
size_t by_process_id(ClientProcess& client, Pieces pieces, bool writing) {
  const pid_t pid = client.pid.load(std::memory_order_relaxed);
  if (pid == 0) return 0;
  uint8_t ignored = 0;
  Vectors local{{&ignored, 1}}, remote{{reinterpret_cast<void*>(client.guard_page), 1}};
  uint64_t end = UINT64_MAX;
  std::vector<Detour> detours;
  for (const Transfer::Piece& piece : pieces) {
    if (writing && kernel_copy_flaws.when_short && piece.bytes == sizeof(uint32_t)) break;
    const bool direct = !is_bytewise_by_id(piece.address, piece.own, writing);
    local.push_back({direct ? piece.own : detours.emplace_back(piece, writing).data(), piece.bytes});
    if (piece.address != end) remote.push_back({reinterpret_cast<void*>(piece.address), 0});
    remote.back().iov_len += piece.bytes;
    end = piece.address + piece.bytes;
  }
  const ssize_t moved = (writing ? process_vm_writev : process_vm_readv)(pid, local.data(), local.size(), remote.data(),
                                                                         remote.size(), 0);
  if (moved < 0) {  // it is not allowed, or is no longer the client
    client.has_exited = errno == ESRCH || errno == EFAULT;
    client.pid = 0;
  }
  if (!writing) std::ranges::for_each(detours, &Detour::finish_reading);
  return pieces_within(pieces, moved - 1);
}

// For a piece that starts so near the end of a page that the descriptor would give it byte by byte.
bool read_from_earlier(int memory_fd, const Transfer::Piece& piece) {
  std::array<uint8_t, 2 * kCloseBytes> early{};
  const size_t head = std::min(piece.bytes, -piece.address % kCopyPageBytes);
  const std::array<iovec, 2> parts{{{early.data(), kCloseBytes + head}, {piece.own + head, piece.bytes - head}}};
  const ssize_t moved = preadv(memory_fd, parts.data(), parts.size(), static_cast<off_t>(piece.address - kCloseBytes));
  std::memcpy(piece.own, &early[kCloseBytes], head);
  return moved == static_cast<ssize_t>(kCloseBytes + piece.bytes);
}

// The kernel copies each vector apart, so a write that starts badly can go on well from a second one.
size_t by_descriptor(const ProcessAccess& process, Pieces pieces, bool writing) {
  AccessibleRange known;
  const auto is_allowed = [&](const Transfer::Piece& piece) {
    return process.maps_fd < 0 || known.covers(process.maps_fd, piece.address, piece.address + piece.bytes, writing);
  };
  const auto needs_earlier_start = [&](const Transfer::Piece& piece) {
    return !writing && is_copied_bytewise(0, piece.address);
  };
  for (size_t done = 0; done < pieces.size();) {
    if (needs_earlier_start(pieces[done])) {
      if (!is_allowed(pieces[done]) || !read_from_earlier(process.memory_fd, pieces[done])) return done;
      done++;
      continue;
    }
    const uint64_t start = pieces[done].address;
    uint64_t end = start;
    size_t count = 0;
    Vectors local;
    for (const Transfer::Piece& piece : pieces.subspan(done)) {
      if (piece.address != end || needs_earlier_start(piece) || !is_allowed(piece)) break;
      const bool starts_badly = writing && is_copied_bytewise(end, 0);
      const size_t head = starts_badly ? std::min(piece.bytes, -end % kCloseBytes) : piece.bytes;
      local.push_back({piece.own, head});
      if (head != piece.bytes) local.push_back({piece.own + head, piece.bytes - head});
      end += piece.bytes;
      count++;
    }
    if (count == 0) return done;
    const ssize_t moved = (writing ? pwritev : preadv)(process.memory_fd, local.data(), static_cast<int>(local.size()),
                                                       static_cast<off_t>(start));
    if (moved != static_cast<ssize_t>(end - start)) return done + pieces_within(pieces.subspan(done), moved);
    done += count;
  }
  return pieces.size();
}

}  // namespace

// Without privileges, the kernel lets the daemon reach only processes that its user could debug anyway.
bool may_use_process_ids() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  return getuid() != 0 && geteuid() != 0 && syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].permitted | sets[1].permitted) == 0;
}

size_t ProcessAccess::lead_needed(uint64_t address) const {
  return is_copied_bytewise(address, 0) && (client == nullptr || client->pid == 0) ? address % kCloseBytes : 0;
}

void ProcessAccess::report_torn_write() const {
  if (client != nullptr && !client->has_exited && client->on_torn_write) client->on_torn_write();
}

bool Transfer::add_write(const Piece& piece, bool last_word_alone, bool may_join) {
  bool whole = true;
  split_at_words(piece.address, piece.bytes, last_word_alone, [&](size_t at, size_t bytes) {
    // The bytes that lead up to it are then written a second time.
    if (const size_t lead = bytes >= sizeof(uint32_t) ? process.lead_needed(piece.address + at) : 0; lead <= at) {
      at -= lead;
      bytes += lead;
    } else {
      whole = false;
    }
    Piece* before = !may_join || at != 0 || bytes <= kWordBytes ? nullptr : &pieces.back();
    if (before != nullptr && before->bytes > kWordBytes && before->address + before->bytes == piece.address + at &&
        before->own + before->bytes == piece.own + at) {
      before->bytes += bytes;
    } else {
      pieces.push_back({piece.address + at, piece.own + at, bytes});
    }
  });
  return whole;
}

size_t Transfer::run() const {
  return process.client == nullptr || process.client->scatter_rings.make_way_for(*this) ? run_now() : 0;
}

// Not inlined, so that no caller keeps the address of a thread's variable across a change of thread.
[[gnu::noinline]] size_t Transfer::run_now() const {
  if (process.client == nullptr || TransferRunner::current == nullptr) return call_kernel();
  return process.client->admits_call() ? TransferRunner::current->run(*this) : 0;
}

size_t Transfer::call_kernel() const {
  if (pieces.empty()) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
    return 0;
  }
  const Pieces all(pieces.data(), pieces.size());
  // The descriptor also reaches pages that the program has protected since it registered them, as a NIC does.
  const size_t done = process.client != nullptr ? by_process_id(*process.client, all, writing) : 0;
  return done + by_descriptor(process, all.subspan(done), writing);
}

}  // namespace roced::memory
