#include "tools/observe/pcapng.h"

#include <cstring>

#include "ipc/socket.h"

namespace roced::tools::pcapng {
namespace {

using ipc::bytes_of;

constexpr uint32_t kSectionHeader = 0x0A0D0D0A, kInterface = 1, kStatistics = 5, kEnhancedPacket = 6;
constexpr uint32_t kByteOrderMagic = 0x1A2B3C4D, kInbound = 1, kOutbound = 2;
constexpr uint16_t kEthernet = 1;
// Options. Their codes are per kind of block.
constexpr uint16_t kEndOfOptions = 0, kApplication = 4, kName = 2, kTimeResolution = 9, kFlags = 2;
constexpr uint16_t kInterfaceDropped = 5, kDelivered = 8;

class Block {
 public:
  Block(std::string& out, uint32_t type) : out_(out), start_(out.size()) { fields(type, uint32_t{0}); }

  template <class... Values>
  Block& fields(Values... values) {
    (out_.append(bytes_of(values)), ...);
    return *this;
  }
  Block& time(uint64_t time) { return fields(static_cast<uint32_t>(time >> 32), static_cast<uint32_t>(time)); }
  Block& padded(std::string_view bytes) {
    out_.append(bytes).append(-bytes.size() % 4, '\0');
    return *this;
  }
  Block& option(uint16_t code, std::string_view value) {
    return fields(code, static_cast<uint16_t>(value.size())).padded(value);
  }
  // The length stands at both ends.
  void finish() {
    option(kEndOfOptions, "");
    const uint32_t length = out_.size() - start_ + sizeof(uint32_t);
    std::memcpy(&out_[start_ + sizeof(uint32_t)], &length, sizeof length);
    fields(length);
  }

 private:
  std::string& out_;
  size_t start_;
};

}  // namespace

void add_header(std::string& out, std::string_view interface, uint32_t snap_length) {
  constexpr uint16_t kMajor = 1, kMinor = 0, kReserved = 0;
  constexpr int64_t kUnknownLength = -1;
  constexpr uint8_t kNanoseconds = 9;
  Block(out, kSectionHeader)
      .fields(kByteOrderMagic, kMajor, kMinor, kUnknownLength)
      .option(kApplication, "roce " ROCED_VERSION)
      .finish();
  Block(out, kInterface)
      .fields(kEthernet, kReserved, snap_length)
      .option(kName, interface)
      .option(kTimeResolution, bytes_of(kNanoseconds))
      .finish();
}

void add_packet(std::string& out, uint64_t time, bool inbound, std::string_view kept, uint32_t length) {
  Block(out, kEnhancedPacket)
      .fields(uint32_t{0})
      .time(time)
      .fields(static_cast<uint32_t>(kept.size()), length)
      .padded(kept)
      .option(kFlags, bytes_of(inbound ? kInbound : kOutbound))
      .finish();
}

void add_statistics(std::string& out, uint64_t time, uint64_t captured, uint64_t dropped) {
  Block(out, kStatistics)
      .fields(uint32_t{0})
      .time(time)
      .option(kInterfaceDropped, bytes_of(dropped))
      .option(kDelivered, bytes_of(captured))
      .finish();
}

}  // namespace roced::tools::pcapng
