#pragma once

#include <algorithm>
#include <atomic>
#include <optional>

#include "daemon/control/port_counters.h"
#include "daemon/transport/queue_pair.h"

namespace roced::observe {

// How often each device's QPs have failed, by kind. Any thread may add to it.
class QpFailureCounts {
 public:
  void add(uint32_t device, const transport::Failure& failure) {
    if (const auto kind = kind_of(failure)) counts_[device][*kind]++;
  }

  control::PortCounters::Failures of(uint32_t device) const {
    control::PortCounters::Failures copy{};
    std::ranges::copy(counts_[device], copy.begin());
    return copy;
  }

 private:
  static std::optional<control::QpFailureKind> kind_of(const transport::Failure& failure) {
    if (failure.cause == transport::Failure::kSendFailed) {
      switch (failure.detail) {
        case IBV_WC_RETRY_EXC_ERR: return control::kRetriesExceeded;
        case IBV_WC_RNR_RETRY_EXC_ERR: return control::kRnrRetriesExceeded;
        case IBV_WC_REM_ACCESS_ERR: return control::kPeerRefusedAccess;
        case IBV_WC_REM_INV_REQ_ERR: return control::kPeerRefusedRequest;
        default: return std::nullopt;
      }
    }
    if (failure.cause == transport::Failure::kReceiveFailed && failure.detail == IBV_WC_LOC_LEN_ERR) {
      return control::kReceiveTooSmall;
    }
    if (failure.cause != transport::Failure::kRequestRefused) return std::nullopt;
    switch (static_cast<transport::Fault>(failure.detail)) {
      case transport::Fault::kAccess:
      case transport::Fault::kAccessWithImmediate: return control::kRefusedAccess;
      case transport::Fault::kReceiveTooSmall: return control::kReceiveTooSmall;
      default: return std::nullopt;
    }
  }

  std::array<std::array<std::atomic<uint64_t>, control::kQpFailureKinds>, ipc::kMaxDevices> counts_{};
};

}  // namespace roced::observe
