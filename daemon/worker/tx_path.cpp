#include "daemon/worker/tx_path.h"

#include "daemon/transport/path.h"

namespace roced::worker {

TxPath::TxPath(transport::Runtime& runtime, std::span<net::LinkQueue> links, HandOffQueues& hand_off_queues)
    : runtime_(runtime),
      links_(links),
      sender_(hand_off_queues, HandOffQueues::kSteered, runtime),
      impairments_(links.size()) {
  if (hand_off_queues.workers() == 1) return;
  for (net::LinkQueue& link : links) link.steer_through(sender_);
}

bool TxPath::send() {
  if (impaired_) [[unlikely]]
    impair();
  uint32_t sent = 0;
  for (uint32_t left = links_.size(), link = first_link_; left != 0; left--, link = next_link(link))
    sent += links_[link].has_output() ? send_on(link) : 0;
  // Held frames get the fresh buffers first, since a busy QP would leave them none.
  if (impaired_) [[unlikely]]
    impair();
  runtime_.counters.frames_sent += sent;
  return sent != 0;
}

// A link that is backed up leaves the sink as it is, so a frame is accounted for when it is first seen here.
uint32_t TxPath::send_on(uint32_t link) {
  transport::FrameSink& sink = links_[link].sink();
  sink.seal();
  const uint32_t first = shown_[link];
  uint32_t bytes = sink.bytes;
  for (uint32_t i = 0; i < first; i++) bytes -= sink.length(i);
  runtime_.counters.sent[transport::device_of(link)].add(sink.filled - first, bytes);
  for (CaptureHook* hook : capture_hooks) {
    for (uint32_t i = first; i < sink.filled; i++) hook->see(runtime_.now, link, ipc::kCaptureOut, sink.frame(i));
  }
  const uint32_t sent = links_[link].send();
  shown_[link] = sink.filled;
  // Links share the queues to other workers. One that has filled such a queue goes last, so that it starves no other.
  if (sent != 0 && links_[link].is_backed_up()) first_link_ = next_link(link);
  return sent;
}

void TxPath::impair() {
  for (size_t link = 0; link < links_.size(); link++) {
    if (impairments_[link]) impairments_[link]->apply(runtime_.now, links_[link].sink(), runtime_.counters.injected);
  }
}

transport::Time TxPath::next_deadline() const {
  transport::Time deadline = transport::kNever;
  for (const auto& impairment : impairments_) {
    if (impairment) deadline = std::min(deadline, impairment->next_deadline());
  }
  return deadline;
}

void TxPath::swap_impairment(uint32_t link, std::unique_ptr<Impairment>& impairment) {
  impairments_[link].swap(impairment);
  impaired_ = std::ranges::any_of(impairments_, [](const auto& one) { return one != nullptr; });
}

}  // namespace roced::worker
