#pragma once

#include "daemon/transport/copies/submit.h"

namespace roced::transport {

// What became of a request at the expected PSN.
struct Verdict {
  enum Kind : uint8_t { kExecuted, kNoReceive, kFailed, kWaiting } kind;
  Fault fault{};
};

constexpr Verdict kExecuted{Verdict::kExecuted}, kNoReceive{Verdict::kNoReceive}, kWaiting{Verdict::kWaiting};
constexpr Verdict failed(Fault fault) { return {Verdict::kFailed, fault}; }
constexpr Verdict verdict_on(Copy copy, Fault fault) {
  return copy == Copy::kStarted ? kExecuted : copy == Copy::kWait ? kWaiting : failed(fault);
}

constexpr bool is_acknowledged(wire::Operation operation) {
  return operation == wire::Operation::kSend || operation == wire::Operation::kWrite;
}

}  // namespace roced::transport
