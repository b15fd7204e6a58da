#include "daemon/wire/icrc.h"

#include <isa-l/crc.h>

#include <array>
#include <vector>

#include "daemon/wire/icrc_masks.h"
#include "daemon/wire/icrc_x86.h"

namespace roced::wire {
namespace {

template <size_t size>
uint32_t portable(const std::array<uint8_t, size>& mask, const uint8_t* ip, size_t length) {
  const uint8_t* start = ip - kIcrcPrefix;
  std::array<uint8_t, size> head = mask;
  for (size_t i = 0; i < size; i++) head[i] |= start[i];
  return crc32_gzip_refl(crc32_gzip_refl(0, head.data(), size), start + size, length + kIcrcPrefix - size);
}

uint32_t portable_ipv4(const uint8_t* ip, size_t length) { return portable(kIcrcMaskIpv4, ip, length); }

void one_by_one(std::span<const uint8_t* const> frames, size_t offset, size_t length, uint32_t* icrcs) {
  for (const uint8_t* frame : frames) *icrcs++ = icrc_ipv4(frame + offset, length);
}

}  // namespace

std::span<const IcrcKernel> icrc_kernels() {
  static const std::vector<IcrcKernel> kernels = [] {
    std::vector<IcrcKernel> found = x86_icrc_kernels();
    found.push_back({"isa-l", portable_ipv4});
    return found;
  }();
  return kernels;
}

const IcrcFunction icrc_ipv4 = icrc_kernels().front().ipv4;
const CopyingIcrcFunction copying_icrc_ipv4 = icrc_kernels().front().copying_ipv4;
const ManyIcrcFunction many_icrc_ipv4 =
    icrc_kernels().front().many_ipv4 != nullptr ? icrc_kernels().front().many_ipv4 : one_by_one;

uint32_t icrc_ipv6(const uint8_t* ip, size_t length) { return portable(kIcrcMaskIpv6, ip, length); }

}  // namespace roced::wire
