// A QP starts its requests in order, so the PSN of each follows from the QP's first PSN, its MTU, and the lengths.
#include "tools/trace/timeline.h"

#include <list>

#include "ipc/rules.h"

namespace roced::tools::trace {
namespace {

using ipc::FrameKind;
using ipc::TraceEvent;
using ipc::TraceKind;

constexpr uint32_t kPsnMask = 0xFFFFFF;

bool is_request(const TraceEvent& frame) {
  return std::ranges::count(
             std::array{FrameKind::kSend, FrameKind::kWrite, FrameKind::kRead, FrameKind::kAtomic, FrameKind::kFlush},
             FrameKind{frame.code}) != 0;
}

bool sends_frames(const TraceEvent& post) {
  return std::ranges::count(std::array{ipc::Op::kBind, ipc::Op::kFastRegister, ipc::Op::kInvalidate},
                            ipc::Op{post.code}) == 0;
}

class Builder {
 public:
  void add(const TraceEvent& event) {
    if (event.kind == TraceKind::kUnwritten || event.time <= 0) return;
    timeline.start = std::min(timeline.start, event.time);
    timeline.end = std::max(timeline.end, event.time);
    switch (event.kind) {
      case TraceKind::kPost: return post(event);
      case TraceKind::kPoll: return (event.number & IBV_WC_RECV) != 0 ? poll_receive(event) : poll_send(event);
      case TraceKind::kFrameOut: return send(event);
      case TraceKind::kFrameIn: return receive(event);
      case TraceKind::kQpState: return change_state(event);
      case TraceKind::kFrameFault: begin_request(event); break;
      default: break;
    }
    timeline.others.push_back(&event);
  }

  Timeline timeline;

 private:
  struct Qp {
    uint32_t mtu = 0, next_psn = 0;
    std::deque<Request*> unsent, unpolled;
  };
  using FrameName = std::tuple<uint32_t, uint32_t, uint8_t>;

  void post(const TraceEvent& event) {
    Request* request = &timeline.requests.emplace_back(Request{&event});
    if (event.code == ipc::kReceiveRequest)
      return receives_[{event.host, event.pid, event.qpn, event.value}].push_back(request);
    Qp& qp = qps_[{event.host, event.qpn}];
    qp.unpolled.push_back(request);
    if (sends_frames(event)) qp.unsent.push_back(request);
  }

  static void complete(Request& request, const TraceEvent& poll) {
    request.completed = std::min(std::max({poll.completed, request.sent, request.post->time}), poll.time);
  }

  void poll_send(const TraceEvent& event) {
    Qp& qp = qps_[{event.host, event.qpn}];
    const auto found = std::ranges::find_if(qp.unpolled, [&](const Request* request) {
      return request->post->value == event.value &&
             (event.code != IBV_WC_SUCCESS || (request->post->number & IBV_SEND_SIGNALED) != 0);
    });
    if (found == qp.unpolled.end()) return;
    (*found)->poll = &event;
    for (auto done = qp.unpolled.begin(); done != found + 1; ++done) complete(**done, event);
    qp.unpolled.erase(qp.unpolled.begin(), found + 1);
    while (!qp.unsent.empty() && qp.unsent.front()->completed != 0) qp.unsent.pop_front();
  }

  // An SRQ's receives were posted with no QP.
  void poll_receive(const TraceEvent& event) {
    for (const uint32_t qpn : {event.qpn, 0U}) {
      const auto found = receives_.find({event.host, event.pid, qpn, event.value});
      if (found == receives_.end()) continue;
      found->second.front()->poll = &event;
      complete(*found->second.front(), event);
      found->second.pop_front();
      if (found->second.empty()) receives_.erase(found);
      return;
    }
  }

  // Null unless this is the first frame of one.
  Request* begin_request(const TraceEvent& frame) {
    const auto connected = senders_.find({frame.host, frame.device, frame.qpn});
    const auto found =
        qps_.find({frame.host, frame.other == 0 && connected != senders_.end() ? connected->second : frame.other});
    if (!is_request(frame) || found == qps_.end()) return nullptr;
    Qp& qp = found->second;
    if (qp.unsent.empty() || frame.number != qp.next_psn) return nullptr;
    Request* request = qp.unsent.front();
    qp.unsent.pop_front();
    request->sent = std::max(frame.time, request->post->time);
    const uint32_t bytes = request->post->bytes;
    qp.next_psn = (qp.next_psn + (bytes == 0 || qp.mtu == 0 ? 1 : (bytes - 1) / qp.mtu + 1)) & kPsnMask;
    return request;
  }

  void send(const TraceEvent& event) {
    Request* request = begin_request(event);
    timeline.frames.push_back(
        {&event, in_flight_[{event.qpn, event.number, event.code}] = ++flows_, request != nullptr});
    if (request != nullptr) request->flow = flows_;
  }

  void receive(const TraceEvent& event) {
    const auto sent = in_flight_.extract({event.qpn, event.number, event.code});
    timeline.frames.push_back({&event, sent ? sent.mapped() : 0});
  }

  void change_state(const TraceEvent& event) {
    const Timeline::QpName name{event.host, event.qpn};
    timeline.states[name].push_back(&event);
    if (event.pid != 0) timeline.owners[name] = event.pid;
    Qp& qp = qps_[name];
    if (event.code == IBV_QPS_RESET) qp = {};
    if (event.bytes != 0) qp.mtu = event.bytes;
    if ((event.value & IBV_QP_SQ_PSN) != 0) qp.next_psn = event.number & kPsnMask;
    if ((event.value & IBV_QP_DEST_QPN) != 0) senders_[{event.host, event.device, event.other}] = event.qpn;
  }

  std::map<Timeline::QpName, Qp> qps_;
  std::map<std::tuple<uint8_t, uint8_t, uint32_t>, uint32_t> senders_;  // by host, device and peer
  std::map<std::tuple<uint8_t, uint32_t, uint32_t, uint64_t>, std::list<Request*>>
      receives_;  // by host, pid, QP and wr_id
  std::map<FrameName, uint64_t> in_flight_;
  uint64_t flows_ = 0;
};

}  // namespace

Timeline build_timeline(std::span<const ipc::TraceEvent> events) {
  Builder builder;
  for (const TraceEvent& event : events) builder.add(event);
  return std::move(builder.timeline);
}

}  // namespace roced::tools::trace
