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
  explicit Side(std::vector<ipc::Fd> fds) {
    struct stat status {};
    const int seals = fds.size() >= 2 && fds.size() <= 1 + ipc::kMaxWorkers ? fcntl(fds[0].get(), F_GET_SEALS) : -1;
    ipc::require(seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && fstat(fds[0].get(), &status) == 0 &&
                     static_cast<size_t>(status.st_size) == (fds.size() - 1) * sizeof(Inbox),
                 EPROTO, "the peer's rings are not as expected");
    memory = ipc::Mapping::shared(fds[0].get(), status.st_size);
    for (size_t i = 1; i < fds.size(); i++) fcntl(wake_fds.emplace_back(std::move(fds[i])).get(), F_SETFL, O_NONBLOCK);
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
  SharedQueue(uint32_t worker, std::shared_ptr<const Side> ours, std::shared_ptr<const Side> theirs, rte_mempool* pool)
      : worker_(worker), ours_(std::move(ours)), theirs_(std::move(theirs)), pool_(pool) {
    wake_fds = {ours_->wake_fds[worker].get()};
    for (uint32_t peer = 0; peer < theirs_->workers(); peer++) {
      in_.push_back({&ours_->inbox(worker).from[peer]});
      out_.push_back({{&theirs_->inbox(peer).from[worker]}});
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
    uint32_t count = 0, written = 0;  // the second has a bit for each of the peer's workers
    for (; count < frames.size(); count++) {
      const std::span<const uint8_t> frame = bytes_in(frames[count]);
      const uint32_t peer = out_.size() == 1 ? 0 : owner_of(past_tag(frame), out_.size()).value_or(0);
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
      theirs_->inbox(peer).wake_flag.ring(theirs_->wake_fds[peer]);
    }
    rte_pktmbuf_free_bulk(frames.data(), count);
    return count;
  }

  Duration prepare_to_sleep() override {
    ours_->inbox(worker_).wake_flag.arm(ours_->wake_fds[worker_]);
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
  std::shared_ptr<const Side> ours_, theirs_;
  std::vector<RingEnd> in_;  // both by the peer's worker
  std::vector<SendingEnd> out_;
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

std::vector<std::unique_ptr<DriverQueue>> open_shared_queues(std::vector<ipc::Fd> ours, std::vector<ipc::Fd> theirs,
                                                             rte_mempool* pool) {
  const auto our_side = std::make_shared<const Side>(std::move(ours)),
             their_side = std::make_shared<const Side>(std::move(theirs));
  std::vector<std::unique_ptr<DriverQueue>> queues;
  for (uint32_t worker = 0; worker < our_side->workers(); worker++)
    queues.push_back(std::make_unique<SharedQueue>(worker, our_side, their_side, pool));
  return queues;
}

}  // namespace roced::net
