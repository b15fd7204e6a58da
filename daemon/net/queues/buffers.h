// Pools of frame buffers, and copying into them.
#pragma once

#include <rte_mbuf.h>

#include <span>
#include <string>

#include "daemon/memory/copy.h"
#include "daemon/net/queues/frame.h"

namespace roced::net {

constexpr uint32_t kCacheFrames = 128;  // that each thread keeps from each pool

struct PoolSize {
  uint32_t frames, frame_bytes;
  bool among_workers;

  // Without hugepages no buffer may cross a page that it would fit in, which can waste as much again.
  size_t bytes() const { return size_t{frames} * 2 * (RTE_PKTMBUF_HEADROOM + frame_bytes); }
};

// Throws ipc::Error.
rte_mempool* make_pool(const std::string& name, PoolSize size, int numa_node = SOCKET_ID_ANY);
[[noreturn]] void throw_dpdk_error(const std::string& what, int error);

inline std::span<uint8_t> bytes_in(rte_mbuf* buffer) { return {rte_pktmbuf_mtod(buffer, uint8_t*), buffer->data_len}; }

// Fills a new buffer. What does not fit is cut off, and the parser then counts the frame as truncated.
inline void fill(rte_mbuf* buffer, std::span<const uint8_t> frame) {
  buffer->pkt_len = buffer->data_len = std::min<size_t>(frame.size(), buffer->buf_len - buffer->data_off);
  memory::copy(rte_pktmbuf_mtod(buffer, uint8_t*), frame.data(), buffer->data_len);
}

}  // namespace roced::net
