#include "daemon/net/shared_memory/shared_rings.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/net/queues/buffers.h"
#include "daemon/net/queues/port_queue.h"
#include "daemon/wire/layout.h"
#include "ipc/support/mapping.h"

namespace roced::net {
namespace {

struct SharedRing {
  static constexpr uint32_t kSlots = 128;

  struct alignas(64) Slot {
    std::atomic<uint32_t> length;
    std::array<uint8_t, wire::kMaxFrame + 4> bytes;  // with room for a VLAN tag
  };

  alignas(ipc::kIsolated) std::atomic<uint32_t> written;
  alignas(ipc::kIsolated) std::atomic<uint32_t> read;
  std::array<Slot, kSlots> slots;
};

// What one worker receives on. Only the rings that are used take memory.
struct Inbox {
  alignas(ipc::kIsolated) WakeFlag wake_flag;
  std::array<SharedRing, ipc::kMaxWorkers> from;
};

// One daemon's inboxes.
struct Side {
  explicit Side(std::span<const ipc::Fd> fds) {
    struct stat status {};
    const int seals = fds.size() >= 2 && fds.size() <= 1 + ipc::kMaxWorkers ? fcntl(fds[0].get(), F_GET_SEALS) : -1;
    ipc::require(seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && fstat(fds[0].get(), &status) == 0 &&
                     static_cast<size_t>(status.st_size) == (fds.size() - 1) * sizeof(Inbox),
                 EPROTO, "the peer's rings are not as expected");
    memory = ipc::Mapping::shared(fds[0].get(), status.st_size);
    for (size_t i = 1; i < fds.size(); i++) fcntl(wake_fds.emplace_back(fds[i].duplicate()).get(), F_SETFL, O_NONBLOCK);
  }

  uint32_t workers() const { return wake_fds.size(); }
  Inbox& inbox(uint32_t worker) const { return reinterpret_cast<Inbox*>(memory.data())[worker]; }

  ipc::Mapping memory;
  std::vector<ipc::Fd> wake_fds;
};

// Each side keeps its own count, and trusts the other's only to say how far to go.
struct RingEnd {
  SharedRing* ring;
  uint32_t count = 0;
};

struct SendingEnd : RingEnd {
  uint32_t read = 0;  // as last seen
  // It runs out before the port's own, which would give up on the frames for the peer's other workers too.
  StallTimer stall{PortQueue::kLongestStall - std::chrono::milliseconds(10)};

  bool has_room() {
    if (count - read < SharedRing::kSlots) return true;
    read = ring->read.load(std::memory_order_acquire);
    if (count - read >= SharedRing::kSlots) return false;
    stall.note_progress();
    return true;
  }
};

class SharedQueue : public DriverQueue {
 public:
  struct Sides {
    Side ours, theirs;
  };

  SharedQueue(uint32_t worker, uint32_t workers, std::shared_ptr<const Sides> sides, PortQueue& relay,
              rte_mempool* pool)
      : worker_(worker), sides_(std::move(sides)), relay_(relay), pool_(pool) {
    for (uint32_t own = worker; own < ours_.workers(); own += workers) {
      inboxes_.push_back(own);
      wake_fds.push_back(ours_.wake_fds[own].get());
      for (SharedRing& ring : std::span(ours_.inbox(own).from).first(theirs_.workers()))
        in_.push_back({&ring, ring.read});
    }
    for (uint32_t peer = 0; !inboxes_.empty() && peer < theirs_.workers(); peer++) {
      SharedRing& ring = theirs_.inbox(peer).from[worker];
      out_.push_back({{&ring, ring.written}, ring.read});
    }
  }

  uint32_t receive(std::span<rte_mbuf*, kBurst> frames) override {
    uint32_t count = 0;
    for (size_t i = 0; i < in_.size() && count < kBurst; i++) {
      count += receive_from(in_[next_], frames.subspan(count));
      if (++next_ == in_.size()) next_ = 0;
    }
    return count;
  }

  uint32_t transmit(std::span<rte_mbuf*> frames) override {
    if (out_.empty()) return relay_.send_for(worker_, frames);
    const auto by_number = [this](wire::Qpn qpn) { return ipc::qp_owner(value(qpn), out_.size()); };
    uint32_t count = 0, written = 0;  // the second has a bit for each of the peer's workers
    for (; count < frames.size(); count++) {
      const std::span<const uint8_t> frame = bytes_in(frames[count]);
      const uint32_t peer = out_.size() == 1 ? 0 : owner_of(past_tag(frame), by_number).value_or(0);
      SendingEnd& end = out_[peer];
      if (!end.has_room()) {
        if (!end.stall.has_run_out(monotonic_time())) break;
        lost_.add();
        continue;
      }
      SharedRing::Slot& slot = end.ring->slots[end.count++ % SharedRing::kSlots];
      slot.length.store(frame.size(), std::memory_order_relaxed);
      memory::copy(slot.bytes.data(), frame.data(), frame.size());
      written |= 1U << peer;
    }
    for (; written != 0; written &= written - 1) {
      const uint32_t peer = std::countr_zero(written);
      out_[peer].ring->written.store(out_[peer].count, std::memory_order_release);
      theirs_.inbox(peer).wake_flag.ring(theirs_.wake_fds[peer]);
    }
    rte_pktmbuf_free_bulk(frames.data(), count);
    return count;
  }

  Duration prepare_to_sleep() override {
    for (const uint32_t own : inboxes_) ours_.inbox(own).wake_flag.arm(ours_.wake_fds[own]);
    const auto has_frames = [](const RingEnd& end) {
      return end.ring->written.load(std::memory_order_relaxed) != end.count;
    };
    return std::ranges::any_of(in_, has_frames) ? Duration{} : kForever;
  }
  uint64_t send_errors() override { return lost_.read(); }

 private:
  // The frame, or as much of a tagged one as puts its headers where they would be without the tag.
  static std::span<const uint8_t> past_tag(std::span<const uint8_t> frame) {
    return frame.subspan(wire::header_at<wire::Ethernet>(frame.data()).type == kEtherTypeVlan ? 4 : 0);
  }

  // Frames are copied out, so that the peer cannot change one after its ICRC has been checked.
  uint32_t receive_from(RingEnd& end, std::span<rte_mbuf*> frames) {
    const uint32_t count =
        std::min<size_t>(end.ring->written.load(std::memory_order_acquire) - end.count, frames.size());
    if (count == 0 || rte_pktmbuf_alloc_bulk(pool_, frames.data(), count) != 0) return 0;
    for (rte_mbuf* frame : frames.first(count)) {
      const SharedRing::Slot& slot = end.ring->slots[end.count++ % SharedRing::kSlots];
      fill(frame,
           {slot.bytes.data(), std::min<size_t>(slot.length.load(std::memory_order_relaxed), slot.bytes.size())});
    }
    end.ring->read.store(end.count, std::memory_order_release);
    return count;
  }

  uint32_t worker_;
  std::shared_ptr<const Sides> sides_;
  const Side &ours_ = sides_->ours, &theirs_ = sides_->theirs;
  PortQueue& relay_;
  std::vector<uint32_t> inboxes_;
  std::vector<RingEnd> in_;
  std::vector<SendingEnd> out_;  // by the peer's worker
  SharedCounter lost_;
  size_t next_ = 0;
  rte_mempool* pool_;
};

}  // namespace

std::vector<ipc::Fd> make_shared_rings(uint32_t workers) {
  std::vector<ipc::Fd> fds;
  fds.push_back(ipc::make_sealed_memory("roced-link", workers * sizeof(Inbox)));
  while (fds.size() <= workers) fds.push_back(ipc::make_eventfd());
  return fds;
}

std::vector<std::unique_ptr<DriverQueue>> open_shared_queues(std::span<const ipc::Fd> ours,
                                                             std::span<const ipc::Fd> theirs, uint32_t workers,
                                                             PortQueue& relay, rte_mempool* pool) {
  const auto sides = std::make_shared<const SharedQueue::Sides>(SharedQueue::Sides{Side(ours), Side(theirs)});
  std::vector<std::unique_ptr<DriverQueue>> queues;
  queues.reserve(workers);
  for (uint32_t worker = 0; worker < workers; worker++)
    queues.push_back(std::make_unique<SharedQueue>(worker, workers, sides, relay, pool));
  return queues;
}

}  // namespace roced::net
