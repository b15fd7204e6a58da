#include "daemon/control/device_limits.h"

#include <fmt/format.h>

#include "ipc/support/error.h"

namespace roced::control {
namespace {

// What each of a ConnectX's send entries needs before its data: room for the largest header that the QP may use.
uint32_t connectx_header_bytes(const ipc::CreateQp& request) {
  constexpr uint32_t kDatagram = 64, kBind = 192, kAtomic = 48, kRdma = 32, kSend = 16, kXrc = 16;
  if (request.type == IBV_QPT_UD) return kDatagram;
  const auto may = [&](uint32_t operations) { return request.send_ops == 0 || (request.send_ops & operations) != 0; };
  return (may(IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV)                                           ? kBind
          : may(IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)                   ? kAtomic
          : may(IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ) ? kRdma
                                                                                                           : kSend) +
         (request.type == IBV_QPT_XRC_SEND ? kXrc : 0);
}

// Its max_qp_wr counts blocks of 64 bytes, of which an RC request takes at least four.
uint32_t connectx_send_depth(const ipc::CreateQp& request) {
  constexpr uint32_t kLargestEntry = 1024, kLargestQueue = 2 << 20, kInlineHeader = 4;
  const ipc::QpShape& asked = request.shape;
  const uint32_t header = connectx_header_bytes(request);
  require_within("max_inline_data", asked.max_inline, "a ConnectX's limit for this QP",
                 kLargestEntry - header - kInlineHeader);
  const uint32_t data = std::max<uint32_t>(asked.send_sges * sizeof(ipc::Sge),
                                           asked.max_inline == 0 ? 0 : kInlineHeader + asked.max_inline);
  const uint32_t entry = ipc::round_up(header + data, 64);
  require_within("max_send_wr", asked.send_depth, "a ConnectX's limit for requests of this size",
                 kLargestQueue / entry);
  return std::bit_ceil(std::max(asked.send_depth, 1U) * entry) / entry;
}

const char* name_of(ipc::Feature feature) {
  switch (feature) {
    case ipc::kWindows: return "memory windows";
    case ipc::kXrc: return "XRC";
    case ipc::kSrqResize: return "resizing of SRQs";
    case ipc::kAtomics: return "atomics";
    case ipc::kOnDemandPaging: return "on-demand paging";
    case ipc::kDeviceMemory: break;
  }
  return "device memory";
}

}  // namespace

void require_within(const char* field, uint64_t value, const char* limit, uint64_t most) {
  if (value > most) throw ipc::Error(EINVAL, fmt::format("{} is {}, but {} is {}", field, value, limit, most));
}

void require_same_lanes(uint32_t own, uint32_t others) {
  ipc::require(own == others, EXDEV, "the daemon's number of workers has changed since the other context was opened");
}

void require_feature(const ipc::DeviceLimits& limits, ipc::Feature feature) {
  if (!limits.has(feature))
    throw ipc::Error(EOPNOTSUPP, fmt::format("the device that --like names has no {}", name_of(feature)));
}

uint32_t check_qp(const ipc::DeviceLimits& limits, const ipc::CreateQp& request) {
  const ipc::QpShape& asked = request.shape;
  if (request.type == IBV_QPT_XRC_SEND) require_feature(limits, ipc::kXrc);
  require_within("max_send_wr", asked.send_depth, "max_qp_wr", limits.max_qp_wr);
  require_within("max_send_sge", asked.send_sges, "max_sge", limits.max_sge);
  require_within("max_inline_data", asked.max_inline, "the device's limit", limits.max_inline_data);
  if (request.srq == 0) {
    require_within("max_recv_wr", asked.receive_depth, "max_qp_wr", limits.max_qp_wr);
    require_within("max_recv_sge", asked.receive_sges, "max_sge", limits.max_sge);
  }
  return std::min<uint32_t>(limits.max_qp_wr,
                            limits.queues == ipc::QueueRules::kConnectx ? connectx_send_depth(request) : UINT32_MAX);
}

void check_attributes(const ipc::DeviceLimits& limits, const ipc::ModifyQp& request) {
  const ibv_qp_attr& wanted = request.attributes;
  // Beyond Roced's own limit, the transport refuses, and knows which attributes an XRC QP ignores.
  const auto check = [&](uint32_t bit, const char* field, uint8_t value, const char* limit, uint64_t most) {
    if ((request.mask & bit) != 0 && most < ipc::kMaxReadsAndAtomics) require_within(field, value, limit, most);
  };
  check(IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", wanted.max_rd_atomic, "max_qp_init_rd_atom",
        limits.max_qp_init_rd_atom);
  check(IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", wanted.max_dest_rd_atomic, "max_qp_rd_atom",
        limits.max_qp_rd_atom);
}

void check_range(const ipc::DeviceLimits& limits, uint32_t access, const ipc::Range& range) {
  if ((access & IBV_ACCESS_ON_DEMAND) != 0) return require_feature(limits, ipc::kOnDemandPaging);
  require_within("the length", range.length, "max_mr_size", limits.max_mr_size);
}

}  // namespace roced::control
