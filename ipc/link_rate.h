// Verbs describe a link's speed as a number of InfiniBand lanes, and the speed of each.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace roced::ipc {

// For a link that has no speed of its own, such as the pair, or does not tell it.
constexpr uint32_t kNominalMbps = 100'000;

struct LinkRate {
  uint32_t mbps;
  uint8_t width, speed;  // as ibv_port_attr has them
  const char* name;      // as sysfs has it
};

// The slowest that is no slower than the link, or else the fastest.
inline const LinkRate& link_rate(uint32_t mbps) {
  static constexpr std::array<LinkRate, 12> kRates{{{2'500, 1, 1, "1X SDR"},
                                                    {5'000, 1, 2, "1X DDR"},
                                                    {10'000, 1, 4, "1X QDR"},
                                                    {20'000, 2, 2, "4X DDR"},
                                                    {25'000, 1, 32, "1X EDR"},
                                                    {40'000, 2, 4, "4X QDR"},
                                                    {50'000, 1, 64, "1X HDR"},
                                                    {56'000, 2, 16, "4X FDR"},
                                                    {100'000, 2, 32, "4X EDR"},
                                                    {200'000, 2, 64, "4X HDR"},
                                                    {400'000, 2, 128, "4X NDR"},
                                                    {800'000, 4, 128, "8X NDR"}}};
  return *std::ranges::lower_bound(kRates.begin(), kRates.end() - 1, mbps, {}, &LinkRate::mbps);
}

}  // namespace roced::ipc
