#include "lib/datapath/daemon_gone.h"

#include <thread>

#include "lib/objects/qp.h"

namespace roced::lib {
namespace {

// Where the next completion goes in a lane. It first publishes what the daemon had written but still held back.
uint32_t end_of(const Cq::Lane& lane) {
  uint32_t end = lane.consumed;
  for (; end - lane.consumed < lane.ring.depth; end++) {
    ipc::Cqe& entry = lane.ring.at(end);
    if (std::exchange(entry.held, false)) ipc::publish(entry, end);
    if (!ipc::is_ready(entry, end)) break;
  }
  return end;
}

// Reads the queue as a worker would, so it needs none of the locks of those who post.
template <class Wqe>
void flush_queue(const ipc::QueueView<Wqe>& queue, uint32_t qpn, ibv_wc_opcode opcode, Cq& cq) {
  uint32_t index = queue.header->completed;
  if (!ipc::is_ready(queue.at(index), index)) return;
  Cq::Lane& lane = cq.lanes[ipc::qp_owner(qpn, cq.lanes.size())];
  for (uint32_t end = end_of(lane); end - lane.consumed < lane.ring.depth && ipc::is_ready(queue.at(index), index);) {
    ipc::Cqe& entry = lane.ring.at(end);
    entry.completion = {queue.at(index).wr_id, qpn, 0, 0, IBV_WC_WR_FLUSH_ERR, static_cast<uint8_t>(opcode), 0};
    ipc::publish(entry, end++);
    queue.header->completed = ++index;
  }
}

// Reads only what is shared with the daemon, so the context's lock is enough.
bool has_work_left(Context& context, Cq& cq) {
  const auto is_waiting = [](const auto& queue) {
    const uint32_t index = queue.header->completed;
    return ipc::is_ready(queue.at(index), index);
  };
  return std::ranges::any_of(context.qps, [&](const auto& item) {
    const Qp& qp = *item.second;
    return (qp.qp_base.send_cq == cq.plain() && is_waiting(qp.shape.send_queue(qp.memory.get()))) ||
           (qp.qp_base.recv_cq == cq.plain() && is_waiting(qp.shape.receive_queue(qp.memory.get())));
  });
}

}  // namespace

bool check_daemon_gone(Context& context) {
  if (context.lost.load(std::memory_order_acquire)) return true;
  if (!context.daemon().daemon_gone()) return false;
  context.engine.stop();  // before any buffer is given back to the program
  if (!context.lost.exchange(true)) tell_user("the daemon has gone, so all work that is left is flushed");
  return true;
}

bool flush_into(Context& context, Cq& cq) {
  const std::lock_guard polling(cq.lock);
  const std::lock_guard tables(context.mutex);
  for (const auto& [handle, qp] : context.qps) {
    const ibv_qp& base = qp->qp_base;
    if (base.send_cq == cq.plain()) flush_queue(qp->shape.send_queue(qp->memory.get()), base.qp_num, IBV_WC_SEND, cq);
    if (base.recv_cq == cq.plain())
      flush_queue(qp->shape.receive_queue(qp->memory.get()), base.qp_num, IBV_WC_RECV, cq);
  }
  return std::ranges::any_of(cq.lanes, [](const Cq::Lane& lane) { return end_of(lane) != lane.consumed; });
}

Cq* take_last_event(Context& context, const ibv_comp_channel& channel) {
  // A daemon closes the socket soon after the channels.
  for (int tries = 0; !check_daemon_gone(context); tries++) {
    if (tries == 1000) return nullptr;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  const std::lock_guard lock(context.mutex);
  for (const auto& [handle, cq] : context.cqs) {
    std::atomic<uint32_t>& armed = cq->shared().armed;
    if (cq->channel != &channel || armed == 0 || !has_work_left(context, *cq)) continue;
    armed = 0;
    cq->completion_events++;
    return cq;
  }
  return nullptr;
}

}  // namespace roced::lib
