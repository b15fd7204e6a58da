// Every property of a send queue operation, in one table.
#pragma once

#include <infiniband/verbs.h>

#include <array>

#include "daemon/wire/opcode.h"
#include "ipc/work.h"

namespace roced::transport {

enum class Flow : uint8_t {
  kPush,     // carries its data, and is acknowledged
  kRead,     // fills its buffers from READ responses
  kAtomic,   // fills its buffer from an atomic ACK
  kStore,    // carries its data, and is answered by an empty READ response
  kFlush,    // has no buffers, and is answered by an empty READ response
  kKeyOnly,  // sends nothing
};

struct OperationInfo {
  Flow flow;
  ibv_wc_opcode completion;
  wire::OpcodeFamily opcodes;

  // Such a request holds one of the responder's slots, and an ACK does not complete it.
  constexpr bool awaits_response() const { return flow != Flow::kPush && flow != Flow::kKeyOnly; }
  constexpr bool carries_data() const { return flow == Flow::kPush || flow == Flow::kStore; }
};

// <roced/verbs.h> calls this ROCED_WC_FAST_REGISTER.
constexpr auto kCompletionFastRegister = static_cast<ibv_wc_opcode>(8);
// IBV_WC_FLUSH, which rdma-core 44 lacks, has that value too.
constexpr auto kCompletionFlush = static_cast<ibv_wc_opcode>(8);

inline constexpr auto kOperationTable = [] {
  using enum wire::Opcode;
  using Family = wire::OpcodeFamily;
  return std::array<OperationInfo, static_cast<size_t>(ipc::Op::kCount)>{{
      {Flow::kPush, IBV_WC_SEND, {kSendFirst, kSendMiddle, kSendLast, kSendOnly}},
      {Flow::kPush, IBV_WC_SEND, {kSendFirst, kSendMiddle, kSendLastImmediate, kSendOnlyImmediate}},
      {Flow::kPush, IBV_WC_SEND, {kSendFirst, kSendMiddle, kSendLastInvalidate, kSendOnlyInvalidate}},
      {Flow::kPush, IBV_WC_RDMA_WRITE, {kWriteFirst, kWriteMiddle, kWriteLast, kWriteOnly}},
      {Flow::kPush, IBV_WC_RDMA_WRITE, {kWriteFirst, kWriteMiddle, kWriteLastImmediate, kWriteOnlyImmediate}},
      {Flow::kRead, IBV_WC_RDMA_READ, Family::single(kReadRequest)},
      {Flow::kRead, IBV_WC_RDMA_READ, Family::single(kReadRequest)},
      {Flow::kAtomic, IBV_WC_COMP_SWAP, Family::single(kCompareSwap)},
      {Flow::kAtomic, IBV_WC_FETCH_ADD, Family::single(kFetchAdd)},
      {Flow::kStore, IBV_WC_ATOMIC_WRITE, Family::single(kAtomicWrite)},
      {Flow::kKeyOnly, IBV_WC_BIND_MW, {}},
      {Flow::kKeyOnly, kCompletionFastRegister, {}},
      {Flow::kKeyOnly, IBV_WC_LOCAL_INV, {}},
      {Flow::kFlush, kCompletionFlush, Family::single(kFlush)},
  }};
}();

constexpr const OperationInfo& info(ipc::Op op) { return kOperationTable[static_cast<size_t>(op)]; }

constexpr bool needs_rc(ipc::Op op) { return info(op).awaits_response() || op == ipc::Op::kSendInvalidate; }
constexpr bool invalidates_locally(ipc::Op op) { return op == ipc::Op::kInvalidate || op == ipc::Op::kReadInvalidate; }

}  // namespace roced::transport
