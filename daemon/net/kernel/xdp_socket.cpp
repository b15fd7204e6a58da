#include "daemon/net/kernel/xdp_socket.h"

#include <sys/socket.h>
#include <xdp/libxdp.h>
#include <xdp/xsk.h>

#include <thread>

#include "daemon/net/kernel/packet_socket.h"
#include "daemon/net/queues/buffers.h"
#include "ipc/support/assert.h"
#include "ipc/support/mapping.h"

namespace roced::net {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kChunkBytes = 4096, kSendChunks = 256;

// One socket with memory of its own: the first kSendChunks chunks are for sending, and the rest for receiving.
class XdpSocket {
 public:
  XdpSocket(const KernelLink& link, uint32_t queue) {
    const uint32_t receive_chunks = link.receive_queues <= 8 ? 2048 : 512;
    memory_ = ipc::Mapping::anonymous(size_t{kSendChunks + receive_chunks} * kChunkBytes);
    // The kernel shows a frame before it shows that it took the frame's chunk from the fill ring. A ring of just one
    // place for each chunk can therefore look full when a chunk is to go back.
    const xsk_umem_config layout{2 * receive_chunks, kSendChunks, kChunkBytes, 0, 0};
    xsk_umem* umem = nullptr;
    check(xsk_umem__create(&umem, memory_.data(), memory_.size(), &fill_, &done_, &layout), "locking AF_XDP's memory");
    umem_.reset(umem);

    // Without XDP_COPY a driver would receive all the host's traffic into our memory, and stall it whenever we stall.
    const xsk_socket_config rings{receive_chunks, kSendChunks, {XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD}, 0, XDP_COPY};
    xsk_socket* socket = nullptr;
    check(xsk_socket__create(&socket, link.name.c_str(), queue, umem, &in_, &out_, &rings), "binding an AF_XDP socket");
    socket_.reset(socket);

    uint32_t index = 0;
    xsk_ring_prod__reserve(&fill_, receive_chunks, &index);
    for (uint64_t i = 0; i < receive_chunks; i++) {
      *xsk_ring_prod__fill_addr(&fill_, index + i) = (kSendChunks + i) * kChunkBytes;
    }
    xsk_ring_prod__submit(&fill_, receive_chunks);
    for (uint64_t i = 0; i < kSendChunks; i++) free_[i] = i * kChunkBytes;
  }

  int fd() const { return xsk_socket__fd(socket_.get()); }

  uint32_t receive(std::span<rte_mbuf*> frames, rte_mempool* pool) {
    uint32_t from = 0, to = 0;
    const uint32_t count = xsk_ring_cons__peek(&in_, frames.size(), &from);
    if (count == 0) return 0;
    if (rte_pktmbuf_alloc_bulk(pool, frames.data(), count) != 0) {
      xsk_ring_cons__cancel(&in_, count);
      return 0;
    }
    [[maybe_unused]] const uint32_t places = xsk_ring_prod__reserve(&fill_, count, &to);
    ROCED_ASSERT(places == count);
    for (uint32_t i = 0; i < count; i++) {
      const xdp_desc& frame = *xsk_ring_cons__rx_desc(&in_, from + i);
      fill(frames[i], {memory_.data() + frame.addr, frame.len});
      *xsk_ring_prod__fill_addr(&fill_, to + i) = frame.addr / kChunkBytes * kChunkBytes;
    }
    xsk_ring_cons__release(&in_, count);
    xsk_ring_prod__submit(&fill_, count);
    return count;
  }

  uint32_t transmit(std::span<rte_mbuf*> frames) {
    uint32_t index = 0;
    const uint32_t finished = xsk_ring_cons__peek(&done_, kSendChunks, &index);
    for (uint32_t i = 0; i < finished; i++) free_[free_count_++] = *xsk_ring_cons__comp_addr(&done_, index + i);
    xsk_ring_cons__release(&done_, finished);

    const uint32_t count = std::min<size_t>(frames.size(), free_count_);
    for (rte_mbuf* frame : frames.first(count)) {
      if (frame->data_len > kChunkBytes || xsk_ring_prod__reserve(&out_, 1, &index) != 1) {
        errors.add();
        continue;
      }
      const uint64_t chunk = free_[--free_count_];
      memory::copy(memory_.data() + chunk, bytes_in(frame).data(), frame->data_len);
      *xsk_ring_prod__tx_desc(&out_, index) = {chunk, frame->data_len, 0};
      xsk_ring_prod__submit(&out_, 1);
    }
    rte_pktmbuf_free_bulk(frames.data(), count);
    kick();
    return count;
  }

  // The kernel sends only when asked, and stops at the first frame that the interface refuses.
  void kick() {
    const int error = sendto(fd(), nullptr, 0, MSG_DONTWAIT, nullptr, 0) < 0 ? errno : 0;
    if (error == EBUSY) errors.add();
    // Other errors mean that the interface is down. What is queued then waits for the next frame.
    unfinished = (error == 0 || error == EAGAIN || error == EBUSY || error == ENOBUFS) &&
                 xsk_prod_nb_free(&out_, kSendChunks) < kSendChunks;
  }

  uint64_t missed() const {
    xdp_statistics statistics{};
    socklen_t size = sizeof statistics;
    getsockopt(fd(), SOL_XDP, XDP_STATISTICS, &statistics, &size);
    return statistics.rx_dropped + statistics.rx_ring_full;
  }

  bool unfinished = false;
  SharedCounter errors;

 private:
  static void check(int result, const char* what) {
    errno = -result;
    if (result != 0) ipc::throw_errno(what);
  }

  ipc::Mapping memory_;
  xsk_ring_prod fill_{}, out_{};
  xsk_ring_cons done_{}, in_{};
  std::unique_ptr<xsk_umem, int (*)(xsk_umem*)> umem_{nullptr, xsk_umem__delete};
  std::unique_ptr<xsk_socket, void (*)(xsk_socket*)> socket_{nullptr, xsk_socket__delete};
  std::array<uint64_t, kSendChunks> free_{};  // a stack, so that the same few chunks stay in the cache
  uint32_t free_count_ = kSendChunks;
};

// Receives on all its sockets, and sends on the first.
class XdpQueue : public DriverQueue {
 public:
  XdpQueue(std::vector<std::unique_ptr<XdpSocket>> sockets, rte_mempool* pool)
      : sockets_(std::move(sockets)), pool_(pool) {
    for (const auto& socket : sockets_) wake_fds.push_back(socket->fd());
  }

  uint32_t receive(std::span<rte_mbuf*, kBurst> frames) override {
    if (sockets_[0]->unfinished) sockets_[0]->kick();
    uint32_t count = 0;
    for (size_t i = 0; i < sockets_.size() && count < kBurst; i++) {
      count += sockets_[next_]->receive(frames.subspan(count), pool_);
      if (++next_ == sockets_.size()) next_ = 0;
    }
    return count;
  }
  uint32_t transmit(std::span<rte_mbuf*> frames) override { return sockets_[0]->transmit(frames); }
  Duration prepare_to_sleep() override { return sockets_[0]->unfinished ? 20us : kForever; }

  uint64_t missed() override {
    uint64_t total = 0;
    for (const auto& socket : sockets_) total += socket->missed();
    return total;
  }
  uint64_t send_errors() override { return sockets_[0]->errors.read(); }

 private:
  std::vector<std::unique_ptr<XdpSocket>> sockets_;
  size_t next_ = 0;
  rte_mempool* pool_;
};

// Null if the interface does not use that queue.
std::unique_ptr<XdpSocket> open_xdp_socket(const KernelLink& link, uint32_t queue) {
  for (int attempt = 0;; attempt++) {
    try {
      return std::make_unique<XdpSocket>(link, queue);
    } catch (const ipc::Error& error) {
      if (error.code() == EINVAL && queue != 0) return nullptr;
      // The kernel frees a queue some time after its last socket has closed.
      if (error.code() != EBUSY || attempt == 50) throw;
      std::this_thread::sleep_for(20ms);
    }
  }
}

}  // namespace

std::vector<std::unique_ptr<DriverQueue>> open_xdp_queues(const KernelLink& link, uint32_t workers, rte_mempool* pool,
                                                          XdpFilter& filter) {
  libxdp_set_print(nullptr);
  std::vector<std::vector<std::unique_ptr<XdpSocket>>> shares(workers);
  for (uint32_t queue = 0; queue < link.receive_queues; queue++) {
    std::unique_ptr<XdpSocket> socket = open_xdp_socket(link, queue);
    if (!socket) break;
    filter.set_socket(queue, socket->fd());
    shares[queue % workers].push_back(std::move(socket));
  }
  std::vector<std::unique_ptr<DriverQueue>> queues;
  queues.reserve(workers);
  for (auto& share : shares) {
    queues.push_back(share.empty() ? open_packet_sender(link.ifindex)
                                   : std::make_unique<XdpQueue>(std::move(share), pool));
  }
  return queues;
}

}  // namespace roced::net
