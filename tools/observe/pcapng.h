// The blocks of a pcapng file with one Ethernet interface, in this machine's byte order. libpcap reads this format but
// does not write it. Each function appends to `out`, and times are nanoseconds since 1970.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace roced::tools::pcapng {

// The most that `add_packet` adds to a frame, and what `add_statistics` takes.
constexpr size_t kPacketOverhead = 47, kStatisticsBytes = 52;

void add_header(std::string& out, std::string_view interface, uint32_t snap_length);
// `kept` is the start of a frame of `length` bytes.
void add_packet(std::string& out, uint64_t time, bool inbound, std::string_view kept, uint32_t length);
void add_statistics(std::string& out, uint64_t time, uint64_t captured, uint64_t dropped);

}  // namespace roced::tools::pcapng
