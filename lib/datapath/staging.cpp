#include "lib/datapath/staging.h"

namespace roced::lib {
namespace {

constexpr uint32_t kLargestStaged = 4096;

bool is_outstanding(const Qp& qp, uint32_t request, uint32_t completed) {
  return request - completed < qp.sends.staged() - completed;
}

// The offset of room in the staging memory. The lowest free chunk is used, so a QP with little in flight touches
// little.
std::optional<uint32_t> find_room(Qp& qp, uint32_t index, uint32_t bytes) {
  using Staging = Qp::Staging;
  if (!qp.staging) qp.staging.reset(new (std::nothrow) Staging);
  if (!qp.staging) return std::nullopt;
  Staging& staging = *qp.staging;
  if (staging.used + bytes > Staging::kChunkBytes) {
    const uint32_t completed = qp.sends.completed();
    const auto* free = std::ranges::find_if(staging.last_requests, [&](const std::optional<uint32_t>& last) {
      return !last || !is_outstanding(qp, *last, completed);
    });
    if (free == staging.last_requests.end()) return std::nullopt;
    staging.chunk = free - staging.last_requests.begin();
    staging.used = 0;
  }
  staging.last_requests[staging.chunk] = index;
  return staging.chunk * Staging::kChunkBytes + std::exchange(staging.used, ipc::round_up(staging.used + bytes, 64));
}

}  // namespace

void stage_source(Qp& qp, DeviceLink& link, uint32_t index) {
  // Behind a fence, the source may be what an earlier READ has yet to fill. The fence may lie beyond what is posted.
  if (qp.last_fence && qp.sends.completed() - *qp.last_fence - 1 < UINT32_MAX - 2 * ipc::kMaxQueueDepth)
    qp.last_fence.reset();
  if (qp.last_fence || qp.state() != IBV_QPS_RTS) return;
  ipc::SendWqe& wqe = qp.sends.at(index);
  const std::span sges(reinterpret_cast<const ipc::Sge*>(&wqe + 1), wqe.count);
  uint64_t bytes = 0;
  for (const ipc::Sge& sge : sges) bytes += sge.length;
  if (bytes == 0 || bytes > kLargestStaged) return;

  const uint32_t lane = qp.qp_base.handle;
  if (bytes <= wqe.bytes.size() && qp.qp_base.qp_type == IBV_QPT_RC) {
    if (link.copy_sources(sges, wqe.bytes.data(), lane)) wqe.flags |= ipc::kStagedInWqe;
  } else if (const std::optional<uint32_t> offset = find_room(qp, index, bytes)) {
    if (!link.copy_sources(sges, qp.shape.segment_ring(qp.memory.get()).staging() + *offset, lane)) return;
    wqe.staged.offset = *offset;
    wqe.flags |= ipc::kStaged;
  }
}

}  // namespace roced::lib
