#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace roced::keys {

enum class Refusal : uint8_t {
  kNone,
  // An access.
  kUnknownKey,
  kNotValid,
  kStaleTag,
  kSuperseded,
  kWrongPd,
  kWrongQp,
  kWindowAsLocalKey,
  kMissingRight,
  kOutOfRange,
  kMemoryGone,
  // A change to a key.
  kWrongKind,
  kInUse,
  kNoRemoteRights,
  kNotFree,
  kForeignIndex,
  kRepeatedTag,
  kZeroBased,
  kZeroLength,
  kTooManySegments,
  kWriteNeedsLocalWrite,
  kUnsupportedAccess,
  kRangeWraps,
  kCount,
};

constexpr std::string_view name(Refusal refusal) {
  constexpr std::array<std::string_view, static_cast<size_t>(Refusal::kCount)> kNames{"none",
                                                                                      "unknown_key",
                                                                                      "not_valid",
                                                                                      "stale_tag",
                                                                                      "superseded",
                                                                                      "wrong_pd",
                                                                                      "wrong_qp",
                                                                                      "window_as_local_key",
                                                                                      "missing_right",
                                                                                      "out_of_range",
                                                                                      "memory_gone",
                                                                                      "wrong_kind",
                                                                                      "in_use",
                                                                                      "no_remote_rights",
                                                                                      "not_free",
                                                                                      "foreign_index",
                                                                                      "repeated_tag",
                                                                                      "zero_based",
                                                                                      "zero_length",
                                                                                      "too_many_segments",
                                                                                      "write_needs_local_write",
                                                                                      "unsupported_access",
                                                                                      "range_wraps"};
  return kNames[static_cast<size_t>(refusal)];
}

}  // namespace roced::keys
