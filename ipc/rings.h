// Layouts of the memory that a client shares with the workers. Each side computes them from the same shape.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "ipc/bounds.h"
#include "ipc/work.h"

namespace roced::ipc {

// Two cache lines, because processors fetch lines in pairs.
constexpr size_t kIsolated = 128;

constexpr uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

// Orders an earlier store before a later load. Each sleep handshake needs one on both sides.
inline void full_fence() {
#if defined(__x86_64__)
  asm volatile("lock orl $0, -8(%%rsp)" ::: "memory", "cc");
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

// The same, after a sequentially consistent store or exchange. On x86 that was a full fence already.
inline void finish_fence() {
#if !defined(__x86_64__)
  full_fence();
#endif
}

// For spin loops: leaves the core's resources to its other hardware thread.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Takes a cache line from another core ahead of a store. Stores leave in order, so each miss would hold up all of them.
inline void prefetch_for_write(const void* address) {
#if defined(__x86_64__)
  asm volatile("prefetchw (%0)" : : "r"(address));  // the builtin needs a target flag to emit this
#else
  __builtin_prefetch(address, 1);
#endif
}

template <class Entry>
bool is_ready(Entry& entry, uint32_t index) {
  return std::atomic_ref(entry.sequence).load(std::memory_order_acquire) == index + 1;
}

template <class Entry>
void publish(Entry& entry, uint32_t index) {
  std::atomic_ref(entry.sequence).store(index + 1, std::memory_order_release);
}

// Copies the entries [first, end) to a new, zeroed ring. `bytes` is the size of an entry with its body.
template <class View>
void copy_entries(const View& from, const View& to, uint32_t first, uint32_t end, size_t bytes) {
  to.at(UINT32_MAX).sequence = first;  // zero would say that this entry is ready
  for (uint32_t index = first; index != end; index++) std::memcpy(&to.at(index), &from.at(index), bytes);
}

struct QueueHeader {
  alignas(kIsolated) std::atomic<uint32_t> completed;  // slots below this index may be reused
  alignas(kIsolated) std::atomic<uint32_t> unwatched;  // set: the worker soon stops polling, so ring the doorbell
  // For fault rules, in a send queue.
  std::atomic<uint32_t> released;  // held requests below this index may start
  std::atomic<uint32_t> nth_qp;    // of its process, from 1
};

template <class Wqe>
struct QueueView {
  QueueHeader* header;
  uint8_t* slots;
  uint32_t depth;  // a power of two
  uint32_t stride;

  Wqe& at(uint32_t index) const { return *reinterpret_cast<Wqe*>(slots + size_t{index & (depth - 1)} * stride); }
  uint8_t* body(uint32_t index) const { return reinterpret_cast<uint8_t*>(&at(index) + 1); }
};

struct SegmentRing {
  Sge* entries;
  uint32_t size;  // a power of two

  Sge& at(uint32_t index) const { return entries[index & (size - 1)]; }
};

// The slots of a QP's own receive queue, or of an SRQ.
struct ReceiveShape {
  uint32_t depth, sges;

  uint32_t stride() const { return round_up(sizeof(ReceiveWqe) + sges * sizeof(Sge), 64); }
  size_t bytes() const { return size_t{depth} * stride(); }
  QueueView<ReceiveWqe> view(uint8_t* header, uint8_t* slots) const {
    return {reinterpret_cast<QueueHeader*>(header), slots, depth, stride()};
  }
};

// A QP's memory: two queue headers, the send slots, the receive slots, the segment ring.
struct QpShape {
  uint32_t send_depth, receive_depth, send_sges, receive_sges, max_inline;

  // The smallest shape that holds what was asked for. The caller has checked the limits.
  QpShape rounded() const {
    QpShape shape{std::bit_ceil(send_depth), std::bit_ceil(receive_depth), std::max(send_sges, 1U),
                  std::max(receive_sges, 1U), max_inline};
    shape.max_inline = std::min<uint32_t>(shape.send_stride() - sizeof(SendWqe), kMaxInline);
    return shape;
  }

  uint32_t send_stride() const {
    return round_up(sizeof(SendWqe) + std::max<size_t>(send_sges * sizeof(Sge), max_inline), 64);
  }
  uint32_t segment_ring_size() const { return std::max(8 * kMaxFastSegments, 4 * send_depth); }
  size_t bytes() const { return segments_offset() + segment_ring_size() * sizeof(Sge); }

  QueueView<SendWqe> send_queue(uint8_t* base) const {
    return {reinterpret_cast<QueueHeader*>(base), base + kSendOffset, send_depth, send_stride()};
  }
  QueueView<ReceiveWqe> receive_queue(uint8_t* base) const {
    return receives().view(base + sizeof(QueueHeader), base + receive_offset());
  }
  SegmentRing segment_ring(uint8_t* base) const {
    return {reinterpret_cast<Sge*>(base + segments_offset()), segment_ring_size()};
  }

 private:
  static constexpr size_t kSendOffset = 2 * sizeof(QueueHeader);
  ReceiveShape receives() const { return {receive_depth, receive_sges}; }
  size_t receive_offset() const { return kSendOffset + size_t{send_depth} * send_stride(); }
  size_t segments_offset() const { return receive_offset() + receives().bytes(); }
};

enum Arm : uint32_t { kArmSolicited = 1, kArmAny = 2 };

struct CqHeader {
  alignas(kIsolated) std::atomic<uint32_t> armed;        // Arm bits; the worker that clears them sends the event
  alignas(kIsolated) std::atomic<uint32_t> exact_depth;  // if the client sets it, a lane overflows beyond this
  std::atomic<uint32_t> overflowed;
};

struct LaneHeader {
  alignas(kIsolated) std::atomic<uint32_t> consumed;
};

struct LaneView {
  LaneHeader* header;
  Cqe* entries;
  uint32_t depth;  // a power of two

  Cqe& at(uint32_t index) const { return entries[index & (depth - 1)]; }
};

// A CQ has one full-size lane for each worker, so that no two workers ever write to one ring.
// Its header lies apart, and so stays put when the CQ is resized; an SRQ's does too.
struct CqShape {
  uint32_t depth, lanes;

  size_t bytes() const { return lane_offset(lanes); }
  LaneView lane(uint8_t* base, uint32_t worker) const {
    auto* header = reinterpret_cast<LaneHeader*>(base + lane_offset(worker));
    return {header, reinterpret_cast<Cqe*>(header + 1), depth};
  }

 private:
  size_t lane_offset(uint32_t lane) const {
    return lane * round_up(sizeof(LaneHeader) + depth * sizeof(Cqe), kIsolated);
  }
};

// QPs are numbered so that the low bits name a slot in the daemon; a doorbell has one bit for each.
constexpr uint32_t kQpSlots = 1U << 17;
constexpr uint32_t qp_slot(uint32_t qpn) { return qpn % kQpSlots; }
// The lowest bits nearly always name the worker, so a sender can keep workers' frames apart without knowing how many
// there are.
constexpr uint32_t kQpClasses = 16;
constexpr uint32_t qp_owner(uint32_t qpn, uint32_t workers) { return qpn % kQpClasses % workers; }

// How one client tells one worker which QPs have new work. An idle client costs the worker one cached load.
struct Doorbell {
  static constexpr uint32_t kWordsPerGroup = kQpSlots / 64 / 64;
  using Slots = std::array<std::atomic<uint64_t>, kQpSlots / 64>;  // a bit for each

  alignas(kIsolated) std::atomic<uint64_t> groups;
  std::atomic<uint32_t> worker_asleep;
  alignas(kIsolated) Slots words;

  // Returns whether the worker must also be woken.
  bool ring(uint32_t slot) {
    words[slot / 64].fetch_or(1ULL << (slot % 64));
    groups.fetch_or(1ULL << (slot / 64 / kWordsPerGroup));
    return must_wake();
  }
  // The same, after anything else that the worker polls. A full fence must lie between.
  bool must_wake() { return worker_asleep.load() != 0 && worker_asleep.exchange(0) != 0; }

  bool rung() const { return groups.load(std::memory_order_relaxed) != 0; }

  // Slots that are not the client's `own` are ignored.
  template <class Visit>
  void drain(const Slots& own, Visit visit) {
    for (uint64_t pending = groups.exchange(0); pending != 0; pending &= pending - 1) {
      const uint32_t first = std::countr_zero(pending) * kWordsPerGroup;
      for (uint32_t word = first; word < first + kWordsPerGroup; word++) {
        if (words[word].load() == 0) continue;
        for (uint64_t bits = words[word].exchange(0) & own[word].load(); bits != 0; bits &= bits - 1) {
          visit(word * 64 + std::countr_zero(bits));
        }
      }
    }
  }
};

}  // namespace roced::ipc
