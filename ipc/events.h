// Which kind of object an asynchronous event is about.
#pragma once

#include <infiniband/verbs.h>

#include "ipc/work.h"

namespace roced::ipc {

enum class Subject { kCq, kQp, kSrq, kOther };

constexpr Subject subject_of(uint32_t type) {
  switch (type) {
    case IBV_EVENT_CQ_ERR: return Subject::kCq;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_QP_LAST_WQE_REACHED: return Subject::kQp;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED: return Subject::kSrq;
    default: return Subject::kOther;
  }
}

// A completion event has type 0, which is IBV_EVENT_CQ_ERR. So this serves for a completion channel too.
constexpr bool is_about(const Event& event, Subject subject, uint32_t handle) {
  return event.handle == handle && subject_of(event.type) == subject;
}

}  // namespace roced::ipc
