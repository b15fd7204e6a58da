#include "daemon/net/shared_memory/shared_rings.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/net/queues/buffers.h"
#include "daemon/net/queues/wake_flag.h"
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
  alignas(ipc::kIsolated) WakeFlag wake_flag;
  std::array<Slot, kSlots> slots;
};

// Each side keeps its own count, and trusts the other's only to say how far to go.
struct RingEnd {
  std::shared_ptr<ipc::Mapping> memory;
  SharedRing* ring;
  ipc::Fd bell_fd;
  uint32_t count = 0;
};

std::vector<RingEnd> map_rings(std::vector<ipc::Fd> fds) {
  struct stat status {};
  const int seals = fds.size() >= 2 ? fcntl(fds[0].get(), F_GET_SEALS) : -1;
  ipc::require(seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && fstat(fds[0].get(), &status) == 0 &&
                   static_cast<size_t>(status.st_size) == (fds.size() - 1) * sizeof(SharedRing),
               EPROTO, "the peer's rings are not as expected");
  const auto memory = std::make_shared<ipc::Mapping>(ipc::Mapping::shared(fds[0].get(), status.st_size));
  std::vector<RingEnd> ends;
  for (size_t i = 1; i < fds.size(); i++) {
    fcntl(fds[i].get(), F_SETFL, O_NONBLOCK);
    ends.push_back({memory, reinterpret_cast<SharedRing*>(memory->data()) + (i - 1), std::move(fds[i])});
  }
  return ends;
}

class SharedQueue : public DriverQueue {
 public:
  SharedQueue(RingEnd out, std::vector<RingEnd> in, rte_mempool* pool)
      : out_(std::move(out)), in_(std::move(in)), pool_(pool) {
    for (const RingEnd& end : in_) wake_fds.push_back(end.bell_fd.get());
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
    SharedRing& ring = *out_.ring;
    const uint32_t used = std::min(out_.count - ring.read.load(std::memory_order_acquire), SharedRing::kSlots);
    const uint32_t count = std::min<size_t>(frames.size(), SharedRing::kSlots - used);
    if (count == 0) return 0;
    for (rte_mbuf* frame : frames.first(count)) {
      SharedRing::Slot& slot = ring.slots[out_.count++ % SharedRing::kSlots];
      slot.length.store(frame->data_len, std::memory_order_relaxed);
      memory::copy(slot.bytes.data(), bytes_in(frame).data(), frame->data_len);
    }
    ring.written.store(out_.count, std::memory_order_release);
    ring.wake_flag.ring(out_.bell_fd);
    rte_pktmbuf_free_bulk(frames.data(), count);
    return count;
  }

  Duration prepare_to_sleep() override {
    for (RingEnd& end : in_) {
      end.ring->wake_flag.arm(end.bell_fd);
      if (end.ring->written.load(std::memory_order_relaxed) != end.count) return {};
    }
    return kForever;
  }

 private:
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

  RingEnd out_;
  std::vector<RingEnd> in_;
  size_t next_ = 0;
  rte_mempool* pool_;
};

}  // namespace

std::vector<ipc::Fd> make_shared_rings(uint32_t workers) {
  std::vector<ipc::Fd> fds;
  fds.push_back(ipc::make_sealed_memory("roced-link", workers * sizeof(SharedRing)));
  while (fds.size() <= workers) fds.push_back(ipc::make_eventfd());
  return fds;
}

std::vector<std::unique_ptr<DriverQueue>> open_shared_queues(std::vector<ipc::Fd> ours, std::vector<ipc::Fd> theirs,
                                                             rte_mempool* pool) {
  std::vector<RingEnd> out = map_rings(std::move(ours)), in = map_rings(std::move(theirs));
  std::vector<std::unique_ptr<DriverQueue>> queues;
  for (size_t worker = 0; worker < out.size(); worker++) {
    std::vector<RingEnd> share;
    for (size_t i = worker; i < in.size(); i += out.size()) share.push_back(std::move(in[i]));
    queues.push_back(std::make_unique<SharedQueue>(std::move(out[worker]), std::move(share), pool));
  }
  return queues;
}

}  // namespace roced::net
