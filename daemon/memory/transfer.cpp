#include "daemon/memory/transfer.h"

#include <linux/capability.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <array>
#include <span>
#include <thread>

#include "daemon/memory/client_process.h"
#include "daemon/memory/copy.h"
#include "daemon/memory/protection.h"

namespace roced::memory {
namespace {

using Pieces = std::span<const Transfer::Piece>;
using Vectors = boost::container::static_vector<iovec, Transfer::kMaxPieces + 1>;

// How many of the pieces lie within their first `bytes`.
size_t pieces_within(Pieces pieces, ssize_t bytes) {
  size_t count = 0;
  while (count < pieces.size() && (bytes -= static_cast<ssize_t>(pieces[count].bytes)) >= 0) count++;
  return count;
}

// On a processor without fast short strings, the kernel's copy to another process moves a few bytes one by one. Its
// copy through the descriptor does not.
bool would_tear(const Transfer::Piece& piece) {
#if defined(__x86_64__)
  static const bool bytewise = [] {
    constexpr unsigned kFastShortStrings = 1U << 4;
    unsigned unused = 0, features = 0;
    __get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
    return (features & kFastShortStrings) == 0;
  }();
  return bytewise && piece.bytes == sizeof(uint32_t);
#else
  return false;
#endif
}

// The kernel finds the client's pages once for each remote vector, and copies once for each local one. So neighbours
// share the first cost, and still land one after the other.
size_t by_process_id(ClientProcess& client, Pieces pieces, bool writing) {
  const pid_t pid = client.pid.load(std::memory_order_relaxed);
  if (pid == 0) return 0;
  uint8_t ignored = 0;
  Vectors local{{&ignored, 1}}, remote{{reinterpret_cast<void*>(client.guard_page), 1}};
  uint64_t end = UINT64_MAX;
  for (const Transfer::Piece& piece : pieces) {
    if (writing && would_tear(piece)) break;
    local.push_back({piece.own, piece.bytes});
    if (piece.address != end) remote.push_back({reinterpret_cast<void*>(piece.address), 0});
    remote.back().iov_len += piece.bytes;
    end = piece.address + piece.bytes;
  }
  const ssize_t moved = (writing ? process_vm_writev : process_vm_readv)(pid, local.data(), local.size(), remote.data(),
                                                                         remote.size(), 0);
  if (moved < 0) client.pid = 0;  // it is not allowed, or is no longer the client
  return pieces_within(pieces, moved - 1);
}

size_t by_descriptor(const ProcessAccess& process, Pieces pieces, bool writing) {
  AccessibleRange known;
  for (size_t done = 0; done < pieces.size();) {
    const uint64_t start = pieces[done].address;
    uint64_t end = start;
    Vectors local;
    for (const Transfer::Piece& piece : pieces.subspan(done)) {
      if (piece.address != end) break;
      if (process.maps_fd >= 0 && !known.covers(process.maps_fd, end, end + piece.bytes, writing)) break;
      local.push_back({piece.own, piece.bytes});
      end += piece.bytes;
    }
    if (local.empty()) return done;
    const ssize_t moved = (writing ? pwritev : preadv)(process.memory_fd, local.data(), static_cast<int>(local.size()),
                                                       static_cast<off_t>(start));
    if (moved != static_cast<ssize_t>(end - start)) return done + pieces_within(pieces.subspan(done), moved);
    done += local.size();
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

void Transfer::add_write(const Piece& piece, bool last_word_alone, bool may_join) {
  split_at_words(piece.address, piece.bytes, last_word_alone, [&](size_t at, size_t bytes) {
    Piece* before = !may_join || at != 0 || bytes <= kWordBytes ? nullptr : &pieces.back();
    if (before != nullptr && before->bytes > kWordBytes && before->address + before->bytes == piece.address + at &&
        before->own + before->bytes == piece.own + at) {
      before->bytes += bytes;
    } else {
      pieces.push_back({piece.address + at, piece.own + at, bytes});
    }
  });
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
