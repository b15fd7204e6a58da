#pragma once

#include <infiniband/verbs.h>

#include <optional>

#include "daemon/wire/numbers.h"
#include "daemon/wire/syndrome.h"

namespace roced::transport {

// How a responder ends a connection.
enum class Fault : uint8_t {
  kInvalidRequest,
  kMalformedAccess,  // a size, an alignment, or one READ too many
  kAccess,
  kAccessWithImmediate,
  kReceiveTooSmall,
  kBadReceiveBuffer,
  kBadInvalidate,
  kBadXrcSrq,
};

struct PendingFault {
  Fault fault;
  bool in_completion = false;  // a receive's completion that is held back reports it already
  wire::Psn psn;
};

struct FaultEffects {
  std::optional<wire::Syndrome> nak;
  // The receive in use completes with this. If there is no such status or no such receive, the event is raised.
  std::optional<ibv_wc_status> receive;
  ibv_event_type event = IBV_EVENT_QP_ACCESS_ERR;
};

inline FaultEffects effects_of(Fault fault) {
  using wire::Syndrome;
  switch (fault) {
    case Fault::kInvalidRequest: return {Syndrome::kInvalidRequest, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR};
    case Fault::kMalformedAccess: return {Syndrome::kInvalidRequest, std::nullopt};
    case Fault::kAccess: return {Syndrome::kRemoteAccess, std::nullopt};
    case Fault::kAccessWithImmediate: return {Syndrome::kRemoteAccess, IBV_WC_LOC_ACCESS_ERR};
    case Fault::kReceiveTooSmall: return {Syndrome::kInvalidRequest, IBV_WC_LOC_LEN_ERR};
    case Fault::kBadReceiveBuffer: return {Syndrome::kRemoteOperation, IBV_WC_LOC_PROT_ERR};
    case Fault::kBadXrcSrq: return {Syndrome::kInvalidRequest, std::nullopt, IBV_EVENT_QP_REQ_ERR};
    case Fault::kBadInvalidate: break;
  }
  return {std::nullopt, IBV_WC_LOC_ACCESS_ERR};
}

}  // namespace roced::transport
