// Quantities as people write them, for the daemon and the tools alike. Each function throws std::invalid_argument
// with a sentence that shows the right form.
#pragma once

#include <cstdint>
#include <string_view>

namespace roced::ipc {

// Decimal, or hexadecimal after 0x.
uint64_t parse_number(std::string_view text);
// As in 0.01 or 1%.
double parse_probability(std::string_view text);
// As in 250us or 1.5s. Only 0 may go without a unit.
uint64_t parse_nanoseconds(std::string_view text);
// As in 4096, 64KiB or 1.5GB. K, M, G and T alone are powers of 1024.
uint64_t parse_bytes(std::string_view text);
// Bits a second, as in 1000000, 100M, 2.5Gbit, 25Gbps or 10 Gb/s.
uint64_t parse_bit_rate(std::string_view text);

}  // namespace roced::ipc
