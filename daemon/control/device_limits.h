// Holds requests to the limits and features that the device advertises. Every refusal throws ipc::Error.
#pragma once

#include "ipc/messages.h"

namespace roced::control {

// EINVAL, with a sentence that names the field and the limit.
void require_within(const char* field, uint64_t value, const char* limit, uint64_t most);
// EXDEV. A QP uses its own lane of every context whose memory or CQs it reaches.
void require_same_lanes(uint32_t own, uint32_t others);
// EOPNOTSUPP.
void require_feature(const ipc::DeviceLimits& limits, ipc::Feature feature);

// Returns how many requests the send queue may hold at most, however large its ring is.
uint32_t check_qp(const ipc::DeviceLimits& limits, const ipc::CreateQp& request);
void check_attributes(const ipc::DeviceLimits& limits, const ipc::ModifyQp& request);
void check_range(const ipc::DeviceLimits& limits, uint32_t access, const ipc::Range& range);

}  // namespace roced::control
