#pragma once

#include "ipc/work.h"

namespace roced::transport {

// Carries events to a client. Any worker may call it, and it must not block.
class EventSink {
 public:
  virtual ~EventSink() = default;
  virtual void raise(ipc::Event event) = 0;
};

}  // namespace roced::transport
