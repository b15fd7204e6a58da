#pragma once

#include "daemon/net/queues/link_queue.h"
#include "daemon/worker/capture_hook.h"
#include "daemon/worker/hand_off_queues.h"
#include "daemon/worker/impairment.h"

namespace roced::worker {

// Takes what one worker's QPs have put in the sinks to the links, by way of any injected faults.
class TxPath {
 public:
  TxPath(transport::Runtime& runtime, std::span<net::LinkQueue> links, HandOffQueues& hand_off_queues);

  // Returns whether any frame left.
  bool send();
  bool has_frames() const { return std::ranges::any_of(links_, &net::LinkQueue::has_output); }
  // When a frame that is held back is due.
  transport::Time next_deadline() const;
  uint64_t steered() const { return sender_.frames_passed(); }

  // Null if there is none.
  Impairment* impairment(uint32_t link) const { return impairments_[link].get(); }
  // Null ends the faults. The frames that the old impairment holds are lost.
  void swap_impairment(uint32_t link, std::unique_ptr<Impairment>& impairment);

  CaptureHooks capture_hooks;

 private:
  uint32_t next_link(uint32_t link) const { return link + 1 == links_.size() ? 0 : link + 1; }
  uint32_t send_on(uint32_t link);
  [[gnu::noinline]] void impair();

  transport::Runtime& runtime_;
  std::span<net::LinkQueue> links_;
  HandOffSender sender_;
  std::vector<std::unique_ptr<Impairment>> impairments_;                // by link
  std::vector<uint32_t> shown_ = std::vector<uint32_t>(links_.size());  // frames in each sink that are accounted for
  uint32_t first_link_ = 0;
  bool impaired_ = false;
};

}  // namespace roced::worker
