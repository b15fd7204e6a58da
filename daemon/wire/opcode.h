// Every property of an opcode, in one table.
#pragma once

#include <array>
#include <cstdint>

namespace roced::wire {

enum class Opcode : uint8_t {
  kSendFirst = 0x00,
  kSendMiddle,
  kSendLast,
  kSendLastImmediate,
  kSendOnly,
  kSendOnlyImmediate,
  kWriteFirst,
  kWriteMiddle,
  kWriteLast,
  kWriteLastImmediate,
  kWriteOnly,
  kWriteOnlyImmediate,
  kReadRequest,
  kReadResponseFirst,
  kReadResponseMiddle,
  kReadResponseLast,
  kReadResponseOnly,
  kAcknowledge,
  kAtomicAcknowledge,
  kCompareSwap,
  kFetchAdd,
  kSendLastInvalidate = 0x16,
  kSendOnlyInvalidate,
  kFlush = 0x1C,
  kAtomicWrite,
  kDatagram = 0x64,
  kDatagramImmediate,
  kCnp = 0x81,
};

// The top three bits of an opcode. UC has RC's opcodes for SEND and WRITE under its own prefix, and XRC has them all.
enum class Service : uint8_t { kRc = 0x00, kUc = 0x20, kUd = 0x60, kXrc = 0xA0 };

constexpr const char* name(Service service) {
  return service == Service::kRc ? "RC" : service == Service::kUc ? "UC" : service == Service::kUd ? "UD" : "XRC";
}

constexpr Service service_of(Opcode opcode) { return static_cast<Service>(static_cast<uint8_t>(opcode) & 0xE0); }
constexpr Opcode for_service(Service service, Opcode rc_opcode) {
  return static_cast<Opcode>(static_cast<uint8_t>(service) | static_cast<uint8_t>(rc_opcode));
}

constexpr Opcode without_service(Opcode opcode) { return static_cast<Opcode>(static_cast<uint8_t>(opcode) & 0x1F); }

enum class Operation : uint8_t {
  kUnknown,
  kSend,
  kWrite,
  kRead,
  kAtomic,
  kFlush,
  kAtomicWrite,
  kReadResponse,  // responses from here on
  kAcknowledge,
  kAtomicAcknowledge,
};

// A packet's place in its message, then its extension headers in wire order.
enum Trait : uint16_t {
  kFirst = 1 << 0,
  kLast = 1 << 1,
  kOnly = kFirst | kLast,
  kXrcEth = 1 << 2,
  kDeth = 1 << 3,
  kFeth = 1 << 4,
  kReth = 1 << 5,
  kAtomicEth = 1 << 6,
  kAeth = 1 << 7,
  kAtomicAckEth = 1 << 8,
  kImmediate = 1 << 9,
  kIeth = 1 << 10,
};

struct OpcodeInfo {
  Operation operation = Operation::kUnknown;
  uint8_t extension_bytes = 0;
  uint16_t traits = 0;

  constexpr bool has(Trait trait) const { return (traits & trait) != 0; }
  constexpr bool is_response() const { return operation >= Operation::kReadResponse; }
};

inline constexpr auto kOpcodeTable = [] {
  std::array<OpcodeInfo, 256> table{};
  const auto row = [&](Opcode opcode, Operation operation, int traits) {
    const auto bytes = [&](int trait, int size) { return (traits & trait) != 0 ? size : 0; };
    const int size = bytes(kDeth, 8) + bytes(kFeth, 4) + bytes(kReth, 16) + bytes(kAtomicEth, 28) + bytes(kAeth, 4) +
                     bytes(kAtomicAckEth, 8) + bytes(kImmediate | kIeth, 4) + bytes(kXrcEth, 4);
    table[static_cast<uint8_t>(opcode)] = {operation, static_cast<uint8_t>(size), static_cast<uint16_t>(traits)};
  };
  row(Opcode::kSendFirst, Operation::kSend, kFirst);
  row(Opcode::kSendMiddle, Operation::kSend, 0);
  row(Opcode::kSendLast, Operation::kSend, kLast);
  row(Opcode::kSendLastImmediate, Operation::kSend, kLast | kImmediate);
  row(Opcode::kSendLastInvalidate, Operation::kSend, kLast | kIeth);
  row(Opcode::kSendOnly, Operation::kSend, kOnly);
  row(Opcode::kSendOnlyImmediate, Operation::kSend, kOnly | kImmediate);
  row(Opcode::kSendOnlyInvalidate, Operation::kSend, kOnly | kIeth);
  row(Opcode::kWriteFirst, Operation::kWrite, kFirst | kReth);
  row(Opcode::kWriteMiddle, Operation::kWrite, 0);
  row(Opcode::kWriteLast, Operation::kWrite, kLast);
  row(Opcode::kWriteLastImmediate, Operation::kWrite, kLast | kImmediate);
  row(Opcode::kWriteOnly, Operation::kWrite, kOnly | kReth);
  row(Opcode::kWriteOnlyImmediate, Operation::kWrite, kOnly | kReth | kImmediate);
  row(Opcode::kReadRequest, Operation::kRead, kOnly | kReth);
  row(Opcode::kReadResponseFirst, Operation::kReadResponse, kFirst | kAeth);
  row(Opcode::kReadResponseMiddle, Operation::kReadResponse, 0);
  row(Opcode::kReadResponseLast, Operation::kReadResponse, kLast | kAeth);
  row(Opcode::kReadResponseOnly, Operation::kReadResponse, kOnly | kAeth);
  row(Opcode::kAcknowledge, Operation::kAcknowledge, kOnly | kAeth);
  row(Opcode::kAtomicAcknowledge, Operation::kAtomicAcknowledge, kOnly | kAeth | kAtomicAckEth);
  row(Opcode::kCompareSwap, Operation::kAtomic, kOnly | kAtomicEth);
  row(Opcode::kFetchAdd, Operation::kAtomic, kOnly | kAtomicEth);
  row(Opcode::kFlush, Operation::kFlush, kOnly | kFeth | kReth);
  row(Opcode::kAtomicWrite, Operation::kAtomicWrite, kOnly | kReth);
  for (uint8_t rc = 0; rc <= static_cast<uint8_t>(Opcode::kWriteOnlyImmediate); rc++) {
    table[static_cast<uint8_t>(Service::kUc) | rc] = table[rc];
  }
  for (uint8_t rc = 0; rc <= static_cast<uint8_t>(Opcode::kAtomicWrite); rc++) {
    const OpcodeInfo plain = table[rc];
    if (plain.operation == Operation::kUnknown) continue;
    row(for_service(Service::kXrc, Opcode{rc}), plain.operation, plain.traits | (plain.is_response() ? 0 : kXrcEth));
  }
  row(Opcode::kDatagram, Operation::kSend, kOnly | kDeth);
  row(Opcode::kDatagramImmediate, Operation::kSend, kOnly | kDeth | kImmediate);
  return table;
}();

constexpr const OpcodeInfo& info(Opcode opcode) { return kOpcodeTable[static_cast<uint8_t>(opcode)]; }

// The four opcodes of one kind of message.
struct OpcodeFamily {
  Opcode first, middle, last, only;

  static constexpr OpcodeFamily single(Opcode opcode) { return {opcode, opcode, opcode, opcode}; }
  constexpr Opcode pick(bool is_first, bool is_last) const {
    if (is_first) return is_last ? only : first;
    return is_last ? last : middle;
  }
};

}  // namespace roced::wire
