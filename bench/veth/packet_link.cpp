#include <arpa/inet.h>
#include <linux/if_packet.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <vector>

#include "bench/veth/link.h"
#include "ipc/support/fd.h"
#include "ipc/support/mapping.h"

namespace roced::perf {
namespace {

// The ring is no larger than it needs to be, so that it stays in the cache.
constexpr uint32_t kSlots = 2 * kBatch, kSlotBytes = 4352;

template <class Value>
void set_packet_option(const ipc::Fd& socket, int name, const Value& value) {
  if (setsockopt(socket.get(), SOL_PACKET, name, &value, sizeof value) != 0) ipc::throw_errno("setsockopt");
}

// With protocol 0 the socket receives nothing.
ipc::Fd packet_socket(unsigned interface, uint16_t protocol) {
  ipc::Fd fd = ipc::Fd::checked(socket(AF_PACKET, SOCK_RAW, 0), "opening a packet socket");
  sockaddr_ll address{};
  address.sll_family = AF_PACKET;
  address.sll_protocol = htons(protocol);
  address.sll_ifindex = static_cast<int>(interface);
  if (bind(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) ipc::throw_errno("bind");
  return fd;
}

class PacketLink : public Link {
 public:
  PacketLink(unsigned from, unsigned to, uint32_t frame_bytes)
      : sender_(packet_socket(from, 0)), receiver_(packet_socket(to, kEtherType)), frames_(kBatch * kSlotBytes) {
    set_packet_option(sender_, PACKET_QDISC_BYPASS, 1);
    set_packet_option(receiver_, PACKET_VERSION, int{TPACKET_V2});
    set_packet_option(receiver_, PACKET_RX_RING, tpacket_req{kSlots * kSlotBytes, 1, kSlotBytes, kSlots});
    ring_ = ipc::Mapping::shared(receiver_.get(), kSlots * kSlotBytes);
    for (uint32_t i = 0; i < kBatch; i++) {
      parts_[i] = {&frames_[i * kSlotBytes], frame_bytes};
      messages_[i].msg_hdr.msg_iov = &parts_[i];
      messages_[i].msg_hdr.msg_iovlen = 1;
    }
  }

  void send(const Visitor& fill) override {
    for (const iovec& part : parts_) fill({static_cast<uint8_t*>(part.iov_base), part.iov_len});
    if (sendmmsg(sender_.get(), messages_.data(), kBatch, 0) < 0 && errno != ENOBUFS) ipc::throw_errno("sendmmsg");
  }

  void receive(const Visitor& take) override {
    for (;; next_ = (next_ + 1) % kSlots) {
      uint8_t* slot = ring_.data() + next_ * kSlotBytes;
      auto& header = *reinterpret_cast<tpacket2_hdr*>(slot);
      const std::atomic_ref status(header.tp_status);
      if ((status.load(std::memory_order_acquire) & TP_STATUS_USER) == 0) return;
      take({slot + header.tp_mac, header.tp_snaplen});
      status.store(TP_STATUS_KERNEL, std::memory_order_release);
    }
  }

 private:
  ipc::Fd sender_, receiver_;
  std::vector<uint8_t> frames_;
  std::array<iovec, kBatch> parts_{};
  std::array<mmsghdr, kBatch> messages_{};
  ipc::Mapping ring_;
  uint32_t next_ = 0;
};

}  // namespace

std::unique_ptr<Link> open_packet_link(unsigned from, unsigned to, uint32_t frame_bytes) {
  return std::make_unique<PacketLink>(from, to, frame_bytes);
}

}  // namespace roced::perf
