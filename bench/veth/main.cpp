// What one core does on a veth pair with no protocol. As in the yardstick, each frame is copied in and checksummed by
// the sender, then checksummed and copied out by the receiver. Prints the payload that arrived, as "gbps VALUE".
#include <isa-l/crc.h>
#include <net/if.h>

#include <chrono>
#include <cstring>

#include "bench/program.h"
#include "bench/veth/link.h"

namespace roced::perf {
namespace {

// The lengths of a RoCEv2 packet from the middle of a message.
constexpr uint32_t kEthernet = 14, kHeaders = kEthernet + 20 + 8 + 12, kChecksum = 4;
constexpr uint32_t kMessage = 65536, kLargestPayload = 4096;

unsigned interface_named(const std::string& name) {
  const unsigned index = if_nametoindex(name.c_str());
  if (index == 0) throw std::invalid_argument("there is no interface called " + name);
  return index;
}

void measure_bare_veth(const Arguments& arguments) {
  const std::string& driver = arguments[0];
  if (driver != "af_xdp" && driver != "af_packet") throw std::invalid_argument("there is no driver called " + driver);
  const uint32_t payload = number_up_to(kLargestPayload, arguments[3]), frame_bytes = kHeaders + payload + kChecksum;
  const std::chrono::milliseconds duration(number_up_to(60'000, arguments[4]));
  const std::unique_ptr<Link> link = (driver == "af_xdp" ? open_xdp_link : open_packet_link)(
      interface_named(arguments[1]), interface_named(arguments[2]), frame_bytes);

  std::vector<uint8_t> source(kMessage + kLargestPayload, 1), target(source.size());
  uint64_t sent = 0, arrived = 0;
  const auto checksum = [&](std::span<uint8_t> frame) {
    return crc32_gzip_refl(0, &frame[kEthernet], frame_bytes - kEthernet - kChecksum);
  };
  const Link::Visitor fill = [&](std::span<uint8_t> frame) {
    std::memset(frame.data(), 2, kHeaders);
    frame[kEthernet - 2] = kEtherType >> 8;
    frame[kEthernet - 1] = kEtherType & 0xFF;
    std::memcpy(&frame[kHeaders], &source[sent % kMessage], payload);
    const uint32_t sum = checksum(frame);
    std::memcpy(frame.last(kChecksum).data(), &sum, kChecksum);
    sent += payload;
  };
  const Link::Visitor take = [&](std::span<uint8_t> frame) {
    if (frame.size() != frame_bytes) return;
    const uint32_t sum = checksum(frame);
    if (std::memcmp(frame.last(kChecksum).data(), &sum, kChecksum) != 0) return;
    std::memcpy(&target[arrived % kMessage], &frame[kHeaders], payload);
    arrived += payload;
  };

  const auto start = std::chrono::steady_clock::now();
  std::chrono::duration<double> elapsed{};
  for (; elapsed < duration; elapsed = std::chrono::steady_clock::now() - start) {
    link->send(fill);
    link->receive(take);
  }
  if (target.front() != source.front()) throw std::runtime_error("nothing arrived; are both ends up, with that MTU?");
  std::printf("gbps %.3f\n", static_cast<double>(arrived) * 8 / 1e9 / elapsed.count());
}

}  // namespace
}  // namespace roced::perf

int main(int argc, char** argv) {
  return roced::perf::run_program({"bare-veth", "af_xdp|af_packet", "FROM", "TO", "PAYLOAD", "MILLISECONDS"}, argc,
                                  argv, roced::perf::measure_bare_veth);
}
