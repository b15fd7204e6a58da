#pragma once

#include <vector>

#include "daemon/transport/runtime.h"

namespace roced::worker {

// Finished but unsealed frames from outside any QP, which wait for room on their links.
class Outbox {
 public:
  explicit Outbox(transport::Runtime& runtime) : runtime_(runtime) {}

  // The frame is dropped if too many are waiting.
  void add(uint32_t link, std::vector<uint8_t> frame) {
    constexpr size_t kMostWaiting = 1024;
    if (frames_.size() == kMostWaiting) return runtime_.drop(wire::Drop::kManagementOverflow);
    frames_.emplace_back(link, std::move(frame));
  }
  bool empty() const { return frames_.empty(); }
  // Returns whether any frame went.
  [[gnu::noinline]] bool send() {
    return 0 != std::erase_if(frames_, [&](const auto& waiting) {
             transport::FrameSink& sink = *runtime_.sinks[waiting.first];
             if (!sink.has_room()) return false;
             sink.append(waiting.second);
             return true;
           });
  }

 private:
  transport::Runtime& runtime_;
  std::vector<std::pair<uint32_t, std::vector<uint8_t>>> frames_;  // with their links
};

}  // namespace roced::worker
