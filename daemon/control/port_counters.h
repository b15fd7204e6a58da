// A port's counters, and the names that sysfs gives them.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace roced::control {

// The ways for a QP to fail that monitors tell apart.
enum QpFailureKind : uint8_t {
  kRetriesExceeded,
  kRnrRetriesExceeded,
  kPeerRefusedAccess,
  kPeerRefusedRequest,
  kRefusedAccess,
  kReceiveTooSmall,
  kQpFailureKinds,
};

struct PortCounters {
  using Failures = std::array<uint64_t, kQpFailureKinds>;

  uint64_t frames_sent = 0, bytes_sent = 0, frames_received = 0, bytes_received = 0, unsent = 0, missed = 0;
  uint64_t duplicate_requests = 0, sequence_naks_sent = 0, rnr_naks_sent = 0;
  uint64_t timeouts = 0, recoveries = 0, resent_early = 0, cnps_sent = 0, cnps_received = 0;
  uint64_t out_of_sequence = 0, no_receive = 0, bad_icrc = 0;  // dropped frames
  Failures failures{};

  bool operator==(const PortCounters&) const = default;
};

struct CounterFile {
  const char* name;  // within the port's folder
  uint64_t count;
};

std::vector<CounterFile> counter_files(const PortCounters& port, uint64_t times_down);

}  // namespace roced::control
