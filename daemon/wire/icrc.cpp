#include "daemon/wire/icrc.h"

#include <zlib.h>

#include <array>
#include <vector>

#include "daemon/wire/icrc_arm.h"
#include "daemon/wire/icrc_masks.h"
#include "daemon/wire/icrc_x86.h"

namespace roced::wire {
namespace {

template <size_t size>
uint32_t portable(const std::array<uint8_t, size>& mask, const uint8_t* ip, size_t length) {
  const uint8_t* start = ip - kIcrcPrefix;
  std::array<uint8_t, size> head = mask;
  for (size_t i = 0; i < size; i++) head[i] |= start[i];
  return crc32(crc32(0, head.data(), size), start + size, length + kIcrcPrefix - size);
}

uint32_t by_library(Covered packet) {
  return packet.ipv6 ? portable(kIcrcMaskIpv6, packet.ip, packet.length)
                     : portable(kIcrcMaskIpv4, packet.ip, packet.length);
}

}  // namespace

std::span<const IcrcKernel> icrc_kernels() {
  static const std::vector<IcrcKernel> kernels = [] {
    std::vector<IcrcKernel> found = x86_icrc_kernels();
    if (const std::optional<IcrcKernel> kernel = arm_icrc_kernel()) found.push_back(*kernel);
    found.push_back({"zlib", by_library, one_by_one<by_library>});
    return found;
  }();
  return kernels;
}

const IcrcKernel icrc = icrc_kernels().front();

}  // namespace roced::wire
