#include "daemon/net/queues/buffers.h"

#include <rte_errno.h>

#include "ipc/support/error.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace roced::net {
namespace {

// TSan cannot see into DPDK's library, so it is told that a buffer is freed before another thread takes it.
rte_mempool* shown_to_tsan(rte_mempool* pool) {
#ifdef __SANITIZE_THREAD__
  static std::array<rte_mempool_ops, RTE_MEMPOOL_MAX_OPS_IDX> originals;
  rte_mempool_ops& ops = *rte_mempool_get_ops(pool->ops_index);
  if (originals[pool->ops_index].enqueue != nullptr) return pool;
  originals[pool->ops_index] = ops;
  ops.enqueue = [](rte_mempool* into, void* const* buffers, unsigned count) {
    std::for_each_n(buffers, count, __tsan_release);
    return originals[into->ops_index].enqueue(into, buffers, count);
  };
  ops.dequeue = [](rte_mempool* from, void** buffers, unsigned count) {
    const int result = originals[from->ops_index].dequeue(from, buffers, count);
    if (result == 0) std::for_each_n(buffers, count, __tsan_acquire);
    return result;
  };
#endif
  return pool;
}

}  // namespace

rte_mempool* make_pool(const std::string& name, PoolSize size, int numa_node) {
  // In DPDK's default pool, a thread that stops half-way through a call keeps all the others spinning.
  const char* kind = size.among_workers ? "lf_stack" : nullptr;
  const auto make = [&](int node) {
    return rte_pktmbuf_pool_create_by_ops(name.c_str(), size.frames, kCacheFrames, 0,
                                          RTE_PKTMBUF_HEADROOM + size.frame_bytes, node, kind);
  };
  rte_mempool* pool = make(numa_node);
  if (pool == nullptr && numa_node != SOCKET_ID_ANY) pool = make(SOCKET_ID_ANY);
  if (pool != nullptr) return shown_to_tsan(pool);
  if (rte_errno == EINVAL && size.among_workers)
    throw ipc::Error(ENOENT, "several workers need DPDK's stack mempool driver; install librte-mempool-stack*");
  throw ipc::Error(ENOMEM, "DPDK has too little memory for frame buffers; add hugepages, or raise -m in --eal");
}

void throw_dpdk_error(const std::string& what, int error) {
  throw ipc::Error(error, "DPDK could not " + what + ": " + rte_strerror(error));
}

void free_frames(std::span<const Frame> frames) {
  if (frames.empty()) return;
  std::array<rte_mbuf*, kBurst> buffers;
  bool plain = true;
#pragma GCC unroll 4
  for (size_t i = 0; i < frames.size(); i++) {
    buffers[i] = frames[i].buffer;
    plain &= frames[i].is_plain;
  }
  // A driver's burst too nearly always has unshared buffers of one pool, which can go back without being written to.
  // But it may lend memory of its own, as mlx5 does from a multi-packet receive queue, or keep a reference.
  rte_mempool* pool = buffers[0]->pool;
  uint64_t unusual = 0;
  for (const rte_mbuf* buffer : std::span(buffers).first(plain ? 0 : frames.size())) {
    unusual |= (buffer->ol_flags & (RTE_MBUF_F_EXTERNAL | RTE_MBUF_F_INDIRECT)) | (rte_mbuf_refcnt_read(buffer) ^ 1U) |
               (reinterpret_cast<uintptr_t>(buffer->pool) ^ reinterpret_cast<uintptr_t>(pool));
  }
  if (unusual != 0) return rte_pktmbuf_free_bulk(buffers.data(), frames.size());
  rte_mempool_put_bulk(pool, reinterpret_cast<void**>(buffers.data()), frames.size());
}

}  // namespace roced::net
