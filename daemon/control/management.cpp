#include "daemon/control/management.h"

#include <sys/eventfd.h>

namespace roced::control {

Management::Management(uint32_t worker_count, const WorkerPool& workers)
    : queues_(worker_count), workers_(workers), ready_(ipc::make_eventfd()) {}

worker::Receiver::ManagementHandler Management::handler(uint32_t worker) {
  return [this, &queue = queues_[worker]](uint32_t link, const wire::Packet& packet) {
    if (packet.opcode() != wire::Opcode::kDatagram) return wire::Drop::kWrongTransport;
    if (packet.qkey() != kQkey) return wire::Drop::kBadQkey;
    if (packet.payload().size() != kMadBytes) return wire::Drop::kBadManagement;
    Datagram datagram{transport::device_of(link), packet.source_gid(), packet.destination_gid(), {}};
    // Traffic to our own address takes the loopback, so this one is forged, and must not reach a local listener.
    if (link == transport::wire_link(datagram.device) && datagram.source == datagram.destination)
      return wire::Drop::kWrongPath;
    std::ranges::copy(packet.payload(), datagram.mad.begin());
    if (!queue.push(datagram)) return wire::Drop::kManagementOverflow;
    eventfd_write(ready_.get(), 1);
    return wire::Drop::kNone;
  };
}

// Takes only what is there at the start, so that a flood cannot keep the control thread here.
void Management::receive(const std::function<void(const Datagram&)>& take) {
  eventfd_t ignored = 0;
  eventfd_read(ready_.get(), &ignored);
  std::ranges::for_each(std::exchange(carried_, {}), take);
  for (auto& queue : queues_) queue.consume_all(take);
}

void Management::carry(state::Image& image) {
  for (auto& queue : queues_) queue.consume_all([this](const Datagram& datagram) { carried_.push_back(datagram); });
  image.carry(carried_, psn_);
  eventfd_write(ready_.get(), 1);
}

// Always the same while it runs, which keeps datagrams in order.
uint32_t Management::sender() const {
  for (uint32_t number = 0; number < workers_.size(); number++) {
    if (!workers_.is_stalled(number)) return number;
  }
  return 0;
}

bool Management::can_send() const {
  constexpr size_t kLongestBacklog = 64;
  return workers_[sender()].commands().backlog() < kLongestBacklog;
}

void Management::send(transport::Path path, std::span<const uint8_t, kMadBytes> mad) {
  path.route.source_port = wire::source_port_for(path.route.flow_label, wire::kManagementQpn, wire::kManagementQpn);
  psn_ = psn_ + 1;
  const wire::Headers headers{.opcode = wire::Opcode::kDatagram,
                              .destination = wire::kManagementQpn,
                              .psn = psn_,
                              .qkey = kQkey,
                              .source = wire::kManagementQpn};
  std::vector<uint8_t> frame(wire::kMaxFrame);
  const wire::Draft draft = wire::write_headers(frame.data(), wire::OuterHeaders(path.route), headers, kMadBytes);
  std::ranges::copy(mad, draft.payload);
  frame.resize(draft.frame_bytes);
  workers_.post(sender(), [link = path.link, frame = std::move(frame)](WorkerState state) mutable {
    state.outbox.add(link, std::move(frame));
  });
}

}  // namespace roced::control
