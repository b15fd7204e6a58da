#pragma once

#include <cstdint>
#include <span>

struct rte_mbuf;
struct rte_mempool;

namespace roced::net {

constexpr uint32_t kBurst = 32;

// A received frame. Whoever holds it last gives it to free_frames.
// No member has a default, which would be stored for a whole burst at each poll of a link.
struct Frame {
  rte_mbuf* buffer;
  const uint8_t* data;
  uint32_t length;
  uint16_t link;
  bool is_plain;  // its buffer has never left the process, so it is of the rings' pool and has no other use

  std::span<const uint8_t> bytes() const { return {data, length}; }
};

// At most kBurst at a time.
void free_frames(std::span<const Frame> frames);

}  // namespace roced::net
