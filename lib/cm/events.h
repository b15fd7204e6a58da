#pragma once

#include "lib/cm/id.h"

namespace roced::rdmacm {

// The system's has as much private data after the public part, and then a pointer into the heap.
struct Event : rdma_cm_event {
  std::array<uint8_t, 256> data{};
  const void* mark = nullptr;
  Id* holder = nullptr;  // which cannot be destroyed until this is acknowledged
};

// Throws ipc::Error.
Event& next_event(Channel& channel);
void acknowledge(Event& event);
// Makes `id` the holder.
void pass_to(Event& event, Id& id);

}  // namespace roced::rdmacm
