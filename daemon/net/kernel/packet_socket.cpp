#include "daemon/net/kernel/packet_socket.h"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <sys/socket.h>

#include <optional>
#include <utility>

#include "daemon/net/kernel/joined_frame.h"
#include "daemon/net/kernel/sockets.h"
#include "daemon/net/queues/buffers.h"
#include "daemon/net/queues/receive_filter.h"
#include "ipc/rings.h"
#include "ipc/support/mapping.h"

namespace roced::net {
namespace {

constexpr uint32_t kSlotBytes = 4352, kBlockBytes = 1U << 16, kBlocks = 128;
constexpr uint32_t kSlotsPerBlock = kBlockBytes / kSlotBytes, kPacketSlots = kBlocks * kSlotsPerBlock;

// The kernel's virtio_net_hdr, whose own header is not C++. It comes before each frame.
struct OffloadHeader {
  uint8_t flags, gso_type;
  uint16_t header_bytes, segment_bytes, checksum_start, checksum_offset;
};
static_assert(kSlotBytes >= TPACKET2_HDRLEN + 32 + sizeof(OffloadHeader) + wire::kMaxFrame);

template <class Value>
void set_option(const ipc::Fd& socket, int level, int name, const Value& value) {
  if (setsockopt(socket.get(), level, name, &value, sizeof value) != 0) ipc::throw_errno("setting up a packet socket");
}

ipc::Fd open_packet_socket() {
  return ipc::Fd::checked(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "opening a packet socket");
}

// With protocol 0 the socket receives nothing.
void bind_to(const ipc::Fd& socket, uint32_t ifindex, uint16_t protocol) {
  sockaddr_ll address{};
  address.sll_family = AF_PACKET;
  address.sll_protocol = htons(protocol);
  address.sll_ifindex = static_cast<int>(ifindex);
  if (bind(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    ipc::throw_errno("binding a packet socket");
  }
}

// Passes incoming UDP for port 4791, unless it is on a VLAN, which has an interface of its own.
void filter_for_roce(const ipc::Fd& socket) {
  constexpr auto kExtra = static_cast<uint32_t>(SKF_AD_OFF);
  constexpr uint8_t kIpv6 = 12, kPort = 16, kRefuse = 18;
  std::vector<sock_filter> code;
  const auto load = [&](uint16_t size, uint32_t offset) {
    code.push_back({static_cast<uint16_t>(BPF_LD | BPF_ABS | size), 0, 0, offset});
  };
  const auto distance = [&](uint8_t target) { return static_cast<uint8_t>(target - code.size() - 1); };
  const auto jump_if = [&](uint16_t test, uint32_t value, uint8_t target) {
    code.push_back({static_cast<uint16_t>(BPF_JMP | test), distance(target), 0, value});
  };
  const auto jump_unless = [&](uint32_t value, uint8_t target) {
    code.push_back({BPF_JMP | BPF_JEQ, 0, distance(target), value});
  };
  load(BPF_W, kExtra + SKF_AD_PKTTYPE);
  jump_if(BPF_JGT, PACKET_MULTICAST, kRefuse);
  load(BPF_W, kExtra + SKF_AD_VLAN_TAG_PRESENT);
  jump_if(BPF_JEQ, 0, 6);
  load(BPF_W, kExtra + SKF_AD_VLAN_TAG);
  jump_if(BPF_JSET, kVlanIdBits, kRefuse);
  load(BPF_H, offsetof(wire::Ethernet, type));  // 6
  jump_unless(wire::kEtherTypeIpv4, kIpv6);
  load(BPF_B, ETH_HLEN + offsetof(wire::Ipv4, protocol));
  jump_unless(wire::kProtocolUdp, kRefuse);
  load(BPF_H, ETH_HLEN + sizeof(wire::Ipv4) + offsetof(wire::Udp, destination_port));
  jump_if(BPF_JGE, 0, kPort);
  jump_unless(wire::kEtherTypeIpv6, kRefuse);  // kIpv6
  load(BPF_B, ETH_HLEN + offsetof(wire::Ipv6, next_header));
  jump_unless(wire::kProtocolUdp, kRefuse);
  load(BPF_H, ETH_HLEN + sizeof(wire::Ipv6) + offsetof(wire::Udp, destination_port));
  jump_unless(wire::kRocePort, kRefuse);  // kPort
  code.push_back({BPF_RET, 0, 0, UINT32_MAX});
  code.push_back({BPF_RET, 0, 0, 0});  // kRefuse
  set_option(socket, SOL_SOCKET, SO_ATTACH_FILTER, sock_fprog{static_cast<uint16_t>(code.size()), code.data()});
}

// The rule of net::owner_of, for the sockets of a group, which are in the order of their workers. The kernel divides
// the answer by their number and takes the remainder. Here a frame starts at its IP header.
void steer_by_qp(const ipc::Fd& socket) {
  constexpr auto kProtocol = static_cast<uint32_t>(SKF_AD_OFF + SKF_AD_PROTOCOL);
  constexpr auto kAfterIp =
      static_cast<uint32_t>(SKF_NET_OFF + sizeof(wire::Udp) + offsetof(wire::Bth, congestion_and_qpn));
  std::array<sock_filter, 11> code{{
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, kProtocol},
      {BPF_JMP | BPF_JEQ, 0, 2, wire::kEtherTypeIpv4},
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, kAfterIp + uint32_t{sizeof(wire::Ipv4)}},
      {BPF_JMP | BPF_JA, 0, 0, 1},
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, kAfterIp + uint32_t{sizeof(wire::Ipv6)}},
      {BPF_ALU | BPF_AND, 0, 0, wire::kMask24},
      {BPF_JMP | BPF_JEQ, 3, 0, value(wire::kMulticastQpn)},
      {BPF_JMP | BPF_JEQ, 2, 0, value(wire::kManagementQpn)},
      {BPF_ALU | BPF_AND, 0, 0, ipc::kQpClasses - 1},
      {BPF_RET | BPF_A, 0, 0, 0},
      {BPF_RET, 0, 0, 0},
  }};
  set_option(socket, SOL_PACKET, PACKET_FANOUT_DATA, sock_fprog{code.size(), code.data()});
}

// Sends a batch with one system call. Frames pass through the interface's queueing discipline like any others.
class PacketSender : public DriverQueue {
 public:
  explicit PacketSender(uint32_t ifindex) : socket_(open_packet_socket()) {
    bind_to(socket_, ifindex, 0);
    for (uint32_t i = 0; i < kBurst; i++) {
      messages_[i].msg_hdr.msg_iov = &parts_[i];
      messages_[i].msg_hdr.msg_iovlen = 1;
    }
  }

  uint32_t receive(std::span<rte_mbuf*, kBurst> /*frames*/) override { return 0; }

  uint32_t transmit(std::span<rte_mbuf*> frames) override {
    const uint32_t count = std::min<size_t>(frames.size(), kBurst);
    for (uint32_t i = 0; i < count; i++) parts_[i] = {bytes_in(frames[i]).data(), frames[i]->data_len};
    uint32_t done = 0;
    while (done < count) {
      const int sent = sendmmsg(socket_.get(), &messages_[done], count - done, 0);
      if (sent < 0 && errno == EAGAIN) break;
      if (sent < 0) errors_.add();
      done += std::max(sent, 1);
    }
    rte_pktmbuf_free_bulk(frames.data(), done);
    return done;
  }

  uint64_t send_errors() override { return errors_.read(); }

 private:
  ipc::Fd socket_;
  std::array<mmsghdr, kBurst> messages_{};
  std::array<iovec, kBurst> parts_{};
  SharedCounter errors_;
};

// Receives through a ring shared with the kernel, so looking costs no system call.
class PacketQueue : public PacketSender {
 public:
  PacketQueue(uint32_t ifindex, rte_mempool* pool, Poller& poller)
      : PacketSender(ifindex), receiver_(open_packet_socket()), pool_(pool), poller_(poller) {
    filter_for_roce(receiver_);
    set_option(receiver_, SOL_PACKET, PACKET_IGNORE_OUTGOING, 1);
    set_option(receiver_, SOL_PACKET, PACKET_VERSION, int{TPACKET_V2});
    // A frame that is too long for its slot is also queued whole on the socket.
    set_option(receiver_, SOL_PACKET, PACKET_VNET_HDR, 1);
    set_option(receiver_, SOL_PACKET, PACKET_COPY_THRESH, 1);
    set_option(receiver_, SOL_SOCKET, SO_RCVBUF, kBlockBytes * kBlocks / 2);
    set_option(receiver_, SOL_PACKET, PACKET_RX_RING, tpacket_req{kBlockBytes, kBlocks, kSlotBytes, kPacketSlots});
    ring_ = ipc::Mapping::shared(receiver_.get(), size_t{kBlockBytes} * kBlocks);
    bind_to(receiver_, ifindex, ETH_P_ALL);
    wake_fds = {receiver_.get()};
    // An interface that goes down leaves an error on the socket, which would keep the worker awake until it is read.
    poller_.watch(
        receiver_.get(), [this] { read_option<int>(receiver_, SOL_SOCKET, SO_ERROR); }, 0);
  }
  ~PacketQueue() override { poller_.forget(receiver_.get()); }

  // The first queue makes the group. Returns what the others pass.
  int join_group(std::optional<int> group) {
    constexpr int kByProgram = PACKET_FANOUT_CBPF << 16, kNewGroup = PACKET_FANOUT_FLAG_UNIQUEID << 16;
    set_option(receiver_, SOL_PACKET, PACKET_FANOUT, kByProgram | group.value_or(kNewGroup));
    if (!group) steer_by_qp(receiver_);
    return read_option<int>(receiver_, SOL_PACKET, PACKET_FANOUT) & 0xFFFF;
  }

  uint32_t receive(std::span<rte_mbuf*, kBurst> frames) override {
    uint32_t count = 0;
    for (uint32_t step = 0; step < kBurst; step++) {
      uint8_t* slot = ring_.data() + next_ / kSlotsPerBlock * kBlockBytes + next_ % kSlotsPerBlock * kSlotBytes;
      auto& header = *reinterpret_cast<tpacket2_hdr*>(slot);
      const std::atomic_ref status(header.tp_status);
      if (joined_.empty() && (status.load(std::memory_order_acquire) & TP_STATUS_USER) == 0) break;
      rte_mbuf* buffer = rte_pktmbuf_alloc(pool_);
      if (buffer == nullptr) break;
      if (joined_.empty()) {
        read_slot(header, buffer);
        status.store(TP_STATUS_KERNEL, std::memory_order_release);
        if (++next_ == kPacketSlots) next_ = 0;
      }
      if (!joined_.empty()) joined_.cut_into(buffer);
      if (buffer->data_len != 0) {
        frames[count++] = buffer;
      } else {
        rte_pktmbuf_free(buffer);
      }
    }
    return count;
  }

  Duration prepare_to_sleep() override { return joined_.empty() ? kForever : Duration{}; }

  // Reading the statistics resets them.
  uint64_t missed() override {
    missed_ += read_option<tpacket_stats>(receiver_, SOL_PACKET, PACKET_STATISTICS).tp_drops;
    return missed_ + cut_short_.read();
  }

 private:
  // Into the buffer or, if it has many segments, into `joined_`.
  void read_slot(const tpacket2_hdr& header, rte_mbuf* buffer) {
    const std::span frame(reinterpret_cast<const uint8_t*>(&header) + header.tp_mac, header.tp_snaplen);
    OffloadHeader offload{};
    std::memcpy(&offload, frame.data() - sizeof offload, sizeof offload);
    const std::span space = joined_.space();
    ssize_t queued = 0;
    if ((header.tp_status & TP_STATUS_COPY) != 0) {
      // The first try may get only the news that the interface went down.
      for (int tries = 0; tries < 2 && queued <= 0; tries++)
        queued = recv(receiver_.get(), space.data(), space.size(), 0);
    }
    if (offload.segment_bytes == 0) return fill(buffer, frame);
    if (frame.size() == header.tp_len) {
      std::memcpy(space.data(), frame.data(), frame.size());
      joined_.open(space.first(frame.size()), offload.segment_bytes);
    } else if (std::cmp_equal(queued, sizeof offload + header.tp_len)) {
      joined_.open(space.subspan(sizeof offload, header.tp_len), offload.segment_bytes);
    } else {
      cut_short_.add(header.tp_len / offload.segment_bytes);
    }
  }

  JoinedFrame joined_;
  SharedCounter cut_short_;
  ipc::Fd receiver_;
  ipc::Mapping ring_;
  uint32_t next_ = 0;
  rte_mempool* pool_;
  Poller& poller_;
  uint64_t missed_ = 0;
};

}  // namespace

std::vector<std::unique_ptr<DriverQueue>> open_packet_queues(uint32_t ifindex, uint32_t workers, rte_mempool* pool,
                                                             Poller& poller) {
  std::vector<std::unique_ptr<DriverQueue>> queues;
  std::optional<int> group;
  while (queues.size() < workers) {
    auto queue = std::make_unique<PacketQueue>(ifindex, pool, poller);
    if (workers > 1) group = queue->join_group(group);
    queues.push_back(std::move(queue));
  }
  return queues;
}

std::unique_ptr<DriverQueue> open_packet_sender(uint32_t ifindex) { return std::make_unique<PacketSender>(ifindex); }

}  // namespace roced::net
