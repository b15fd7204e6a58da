#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace roced::wire {

// Why a frame was discarded.
enum class Drop : uint8_t {
  kNone,
  kNotRoce,
  kTruncated,
  kBadIpHeader,
  kBadLength,
  kBadIcrc,
  kBadVersion,
  kUnknownQp,
  kWrongTransport,
  kQpNotReady,
  kBadPkey,
  kWrongPath,
  kOutOfSequence,
  kUnmatchedDuplicate,
  kStrayResponse,
  kBadQkey,
  kBadManagement,
  kManagementOverflow,
  kNoReceive,
  kRefusedMessage,
  kNoMember,
  kLinkDown,
  kWorkerStalled,
  kMemoryStalled,
  kCount,
};

constexpr std::string_view name(Drop drop) {
  constexpr std::array<std::string_view, static_cast<size_t>(Drop::kCount)> kNames{
      "none",      "not_roce",       "truncated",           "bad_ip_header",       "bad_length",
      "bad_icrc",  "bad_version",    "unknown_qp",          "wrong_transport",     "qp_not_ready",
      "bad_pkey",  "wrong_path",     "out_of_sequence",     "unmatched_duplicate", "stray_response",
      "bad_qkey",  "bad_management", "management_overflow", "no_receive",          "refused_message",
      "no_member", "link_down",      "worker_stalled",      "memory_stalled"};
  return kNames[static_cast<size_t>(drop)];
}

}  // namespace roced::wire
