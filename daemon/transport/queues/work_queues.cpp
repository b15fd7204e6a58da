#include "daemon/transport/queues/work_queues.h"

#include <cstring>

#include "daemon/transport/operations.h"

namespace roced::transport {
namespace {

// Returns the total length.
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

}  // namespace

SendQueue::SendQueue(uint8_t* memory, const ipc::QpShape& shape, uint8_t* copies)
    : ring_(shape.send_queue(memory)),
      segments_(shape.segment_ring(memory)),
      max_sges_(shape.send_sges),
      max_inline_(shape.max_inline),
      stride_(stride_for(shape)),
      copies_(copies) {}

size_t SendQueue::stride_for(const ipc::QpShape& shape) {
  const size_t body = std::max<size_t>(shape.send_sges * sizeof(LocalBuffer), shape.max_inline);
  return ipc::round_up(sizeof(SendWork) + body, alignof(SendWork));
}

void SendQueue::copy_in(uint32_t index) {
  __builtin_prefetch(&ring_.at(index + kPrefetchDistance));
  SendWork& work = at(index);
  copy_once(&work.wqe, &ring_.at(index), sizeof work.wqe);
  work.length = 0;
  work.ticket = keys::Ticket::kNone;
  work.in_parts = work.copied = false;
  work.status = copy_body(index, work);
  work.must_invalidate = work.wqe.op == ipc::Op::kReadInvalidate;
}

ibv_wc_status SendQueue::copy_body(uint32_t index, SendWork& work) const {
  if (work.wqe.op >= ipc::Op::kCount) {
    work.wqe.op = ipc::Op::kSend;
    return IBV_WC_LOC_QP_OP_ERR;
  }
  const OperationInfo& operation = info(work.wqe.op);
  if (operation.flow == Flow::kKeyOnly) return IBV_WC_SUCCESS;
  if (operation.flow == Flow::kFlush && work.wqe.count != 0) return IBV_WC_LOC_QP_OP_ERR;

  uint64_t length = work.wqe.count;
  if (work.is_inline()) {
    if (!operation.carries_data() || length > max_inline_) return IBV_WC_LOC_QP_OP_ERR;
    copy_once(work.inline_data(), ring_.body(index), length);
  } else {
    if (work.wqe.count > max_sges_) return IBV_WC_LOC_QP_OP_ERR;
    length = copy_buffers(ring_.body(index), work.buffers());
  }
  if (work.wqe.op == ipc::Op::kReadInvalidate && work.wqe.count == 0) return IBV_WC_LOC_QP_OP_ERR;
  const bool one_word = operation.flow == Flow::kAtomic || operation.flow == Flow::kStore;
  if (one_word ? length != sizeof(uint64_t) : length > ipc::kMaxMessage) return IBV_WC_LOC_LEN_ERR;
  work.length = length;
  return IBV_WC_SUCCESS;
}

void SendQueue::discard_up_to(uint32_t posted) {
  completed_ = fetched_ = posted;
  ring_.header->completed.store(posted, std::memory_order_release);
}

void SendQueue::copy_segments(uint32_t first, std::span<ipc::Sge> out) const {
  __builtin_prefetch(&segments_.at(first + 2 * kPrefetchDistance));
  for (ipc::Sge& segment : out) copy_once(&segment, &segments_.at(first++), sizeof segment);
}

void copy_receive(const ipc::QueueView<ipc::ReceiveWqe>& ring, uint32_t index, std::span<LocalBuffer> room,
                  ReceiveWork& work) {
  __builtin_prefetch(&ring.at(index + kPrefetchDistance));
  ipc::ReceiveWqe wqe{};
  copy_once(&wqe, &ring.at(index), sizeof wqe);
  work.wr_id = wqe.wr_id;
  work.malformed = wqe.count > room.size();
  work.buffers = room.first(work.malformed ? 0 : wqe.count);
  work.capacity = copy_buffers(ring.body(index), work.buffers);
}

bool ReceiveQueue::take(std::span<LocalBuffer> room, uint32_t least, ReceiveWork& work) {
  if (taken_ - completed_ == ring_.depth || !ipc::is_ready(ring_.at(taken_), taken_)) return false;
  copy_receive(ring_, taken_, room, work);
  if (work.is_too_small_for(least)) return false;
  taken_++;
  return true;
}

void ReceiveQueue::discard_up_to(uint32_t posted) {
  completed_ = taken_ = posted;
  ring_.header->completed.store(posted, std::memory_order_release);
}

}  // namespace roced::transport
