#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

namespace roced::perf {

constexpr uint32_t kBatch = 32;
// Set aside by the IEEE for experiments, so the kernel's own protocols spend nothing on these frames.
constexpr uint16_t kEtherType = 0x88B5;

// One direction of a link between two interfaces. Failures throw.
class Link {
 public:
  using Visitor = std::function<void(std::span<uint8_t> frame)>;

  virtual ~Link() = default;
  // Has up to kBatch frames filled in, and sends them with one system call.
  virtual void send(const Visitor& fill) = 0;
  // Shows every frame that has arrived, with no system call.
  virtual void receive(const Visitor& take) = 0;
};

std::unique_ptr<Link> open_packet_link(unsigned from, unsigned to, uint32_t frame_bytes);
std::unique_ptr<Link> open_xdp_link(unsigned from, unsigned to, uint32_t frame_bytes);

}  // namespace roced::perf
