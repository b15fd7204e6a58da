// Where the checker stands in the way of an object's work. Without `roce --check` no object has a watcher.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <type_traits>

#include "ipc/work.h"

namespace roced::lib {

// It ends with its object, and before the rest of that.
class Watcher {
 public:
  Watcher() = default;
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  virtual ~Watcher() = default;
};

// Of a work queue. The first three are called with the queue's lock held.
class QueueWatcher : public Watcher {
 public:
  // It may change the requests, and must publish them.
  virtual void post(uint32_t first, uint32_t end) = 0;
  virtual void refuse_post() = 0;
  // For the newest staged request, `offset` bytes into its data.
  virtual void copy_inline(const void* /*data*/, size_t /*bytes*/, size_t /*offset*/) {}
  // Before its QP changes state or is destroyed.
  virtual void finish_posting() {}
  virtual void reset() = 0;
};

// All are called with the CQ's lock held.
class CqWatcher : public Watcher {
 public:
  virtual bool take(ipc::Completion& completion) = 0;
  virtual void arm(bool solicited_only, const std::function<void()>& set_flag) = 0;
  // Looks at all that the lanes hold. The completions of `destroyed_qpn` are then removed, unless it is 0.
  virtual void catch_up(uint32_t destroyed_qpn) = 0;
};

class ContextWatcher : public Watcher {
 public:
  // `window` is the object if it is one.
  virtual void keep(const void* object, const char* kind, const ibv_mw* window) = 0;
  virtual void forget(const void* object) = 0;

  template <class Object>
  void keep(const Object* object) {
    if constexpr (std::is_same_v<ibv_mw, Object>) {
      keep(object, "window", object);
    } else if constexpr (!std::is_base_of_v<ibv_mr, Object>) {  // a region has its own watcher
      keep(object,
           std::is_base_of_v<ibv_qp_ex, Object>          ? "QP"
           : std::is_base_of_v<ibv_cq_ex, Object>        ? "CQ"
           : std::is_base_of_v<ibv_srq, Object>          ? "SRQ"
           : std::is_base_of_v<ibv_pd, Object>           ? "PD"
           : std::is_base_of_v<ibv_ah, Object>           ? "address handle"
           : std::is_base_of_v<ibv_comp_channel, Object> ? "completion channel"
           : std::is_base_of_v<ibv_dm, Object>           ? "device memory"
           : std::is_base_of_v<ibv_xrcd, Object>         ? "XRC domain"
                                                         : "thread domain",
           nullptr);
    }
  }
};

}  // namespace roced::lib
