// What a device offers to each object. The defaults are the most that Roced can; `--like` lowers them to a real NIC's.
#pragma once

#include "ipc/bounds.h"

namespace roced::ipc {

enum Feature : uint32_t {
  kWindows = 1 << 0,
  kXrc = 1 << 1,
  kSrqResize = 1 << 2,
  kAtomics = 1 << 3,
  kOnDemandPaging = 1 << 4,
  kDeviceMemory = 1 << 5,
};

enum class QueueRules : uint32_t {
  kOwn,
  kStrict,    // a request keeps its slot until a completion is polled
  kConnectx,  // and queues have the sizes that a ConnectX would give them
};

// The names are those of ibv_device_attr and ibv_port_attr.
struct DeviceLimits {
  bool has(Feature feature) const { return (lacks & feature) == 0; }
  // Whether a request that Roced could run may be beyond this device.
  bool restricts_requests() const { return max_msg_sz < kMaxMessage || max_sge_rd < max_sge || !has(kAtomics); }

  uint64_t max_qp_wr = kMaxQueueDepth, max_sge = kMaxSges, max_sge_rd = kMaxSges, max_inline_data = kMaxInline;
  uint64_t max_cqe = kMaxCqDepth, max_srq_wr = kMaxSrqDepth, max_srq_sge = kMaxSges;
  uint64_t max_qp_rd_atom = kMaxReadsAndAtomics, max_qp_init_rd_atom = kMaxReadsAndAtomics;
  uint64_t max_mr_size = INT64_MAX, max_msg_sz = kMaxMessage;
  uint32_t lacks = 0;  // Feature bits
  QueueRules queues = QueueRules::kOwn;
};

}  // namespace roced::ipc
