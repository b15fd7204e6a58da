#include "daemon/transport/queues/work_queues.h"

namespace roced::transport {

uint64_t copy_buffers(const uint8_t* from, std::span<LocalBuffer> buffers) {
  uint64_t length = 0;
  for (LocalBuffer& buffer : buffers) {
    copy_once(&buffer.sge, from, sizeof buffer.sge);
    from += sizeof buffer.sge;
    buffer.generation = keys::Generation::kAny;
    length += buffer.sge.length;
  }
  return length;
}

SendRing::SendRing(uint8_t* memory, const ipc::QpShape& shape, uint8_t* room)
    : shared(shape.send_queue(memory)),
      next(&shared.at(0)),
      copies(room),
      copy_stride(stride_for(shape)),
      max_sges(shape.send_sges),
      max_inline(shape.max_inline) {}

uint32_t SendRing::stride_for(const ipc::QpShape& shape) {
  const size_t body = std::max<size_t>(shape.send_sges * sizeof(LocalBuffer), shape.max_inline);
  return ipc::round_up(sizeof(SendWork) + body, alignof(SendWork));
}

bool SendQueue::fetch() const {
  if (!has_more()) return false;
  SendWork& work = begin_fetch();
  end_fetch(work, work.wqe.op);
  return true;
}

void SendQueue::discard_up_to(uint32_t posted) const {
  position_ = {posted, posted, posted};
  find_next();
  header().completed.store(posted, std::memory_order_release);
}

void SendQueue::copy_segments(const ipc::QpShape& shape, uint32_t first, std::span<ipc::Sge> out) const {
  const ipc::SegmentRing segments = shape.segment_ring(reinterpret_cast<uint8_t*>(&header()));
  __builtin_prefetch(&segments.at(first + 2 * kPrefetchDistance));
  for (ipc::Sge& segment : out) copy_once(&segment, &segments.at(first++), sizeof segment);
}

bool copy_receive(const ipc::QueueView<ipc::ReceiveWqe>& ring, uint32_t index, std::span<LocalBuffer> room,
                  ReceiveWork& work) {
  __builtin_prefetch(&ring.at(index + kPrefetchDistance));
  ipc::ReceiveWqe wqe{};
  copy_once(&wqe, &ring.at(index), sizeof wqe);
  work.wr_id = wqe.wr_id;
  if ((wqe.count | uint32_t{wqe.mark} << 16) > room.size()) [[unlikely]] {
    const bool too_small = wqe.mark == static_cast<uint16_t>(ipc::mark_for(IBV_WC_LOC_LEN_ERR));
    work = {wqe.wr_id, 0, too_small ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR, {}};
    return wqe.count <= room.size();
  }
  work.refusal = IBV_WC_SUCCESS;
  work.buffers = room.first(wqe.count);
  work.capacity = copy_buffers(ring.body(index), work.buffers);
  return true;
}

bool ReceiveQueue::take(std::span<LocalBuffer> room, uint32_t least, ReceiveWork& work) const {
  const uint32_t index = position_.taken;
  if (index - position_.completed == ring_.depth || !ipc::is_ready(ring_.at(index), index)) return false;
  copy_receive(ring_, index, room, work);
  if (work.is_too_small_for(least)) return false;
  position_.taken++;
  return true;
}

void ReceiveQueue::discard_up_to(uint32_t posted) const {
  position_ = {posted, posted};
  header().completed.store(posted, std::memory_order_release);
}

}  // namespace roced::transport
