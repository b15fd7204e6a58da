#include "lib/check/work_queues.h"

#include <thread>

#include "ipc/access.h"
#include "ipc/support/uncancellable.h"

namespace roced::lib::check {
namespace {

using ipc::Op;

struct Operation {
  const char* name;
  bool is_destination, is_remote;
};

Operation operation_of(Op op) {
  switch (op) {
    case Op::kSend:
    case Op::kSendImmediate:
    case Op::kSendInvalidate: return {"SEND", false, false};
    case Op::kWrite:
    case Op::kWriteImmediate: return {"WRITE", false, true};
    case Op::kAtomicWrite: return {"ATOMIC WRITE", false, true};
    case Op::kRead:
    case Op::kReadInvalidate: return {"READ", true, true};
    case Op::kCompareSwap: return {"compare-swap", true, true};
    case Op::kFetchAdd: return {"fetch-add", true, true};
    case Op::kBind: return {"bind", false, false};
    case Op::kFastRegister: return {"fast registration", false, false};
    case Op::kInvalidate: return {"invalidation", false, false};
    default: return {"FLUSH", false, false};
  }
}

template <class Wqe>
std::span<ipc::Sge> sges_of(Wqe& wqe) {
  return {reinterpret_cast<ipc::Sge*>(&wqe + 1), wqe.count};
}

Range range_at(uint64_t address, uint64_t bytes) { return {address, address + bytes}; }

}  // namespace

WorkQueue::~WorkQueue() { WorkQueue::reset(); }

void WorkQueue::refuse_post() {
  const Trace trace = Trace::here();
  const Guard guard(checker_);
  const Request* oldest = ids_.empty() ? nullptr : &checker_.requests.at(*ids_.begin());
  checker_.reporter.report(
      {Kind::kQueueOverrun,
       "a post went past " + describe() + "; a request keeps its slot until a completion is polled",
       qpn_,
       oldest != nullptr ? oldest->operation : "",
       oldest != nullptr ? std::optional(oldest->wr_id) : std::nullopt,
       {},
       {{{"posted by", checker_.reporter.stack_of(trace)},
         {"that oldest request was posted by", oldest != nullptr ? oldest->posted : nullptr}}}});
}

void WorkQueue::reset() {
  const Guard guard(checker_);
  while (!ids_.empty()) remove(*ids_.begin(), Buffers::End::kAbandoned);
}

template <class Wqe>
Request& WorkQueue::add(Wqe& wqe, const char* operation, const Stack* stack) {
  const uint64_t id = ++checker_.last_id;
  ids_.insert(ids_.end(), id);
  return checker_.requests.emplace(id, Request{id, std::exchange(wqe.wr_id, id), this, qpn_, operation, stack})
      .first->second;
}

void WorkQueue::add_buffers(Request& request, std::span<ipc::Sge> list) {
  for (ipc::Sge& sge : list) {
    checker_.keys.translate(context_, request, sge.key, range_at(sge.address, sge.length));
    checker_.keys.resolve(context_, sge, request);
  }
}

void WorkQueue::own_buffers(Request& request) {
  for (const Buffer& buffer : request.buffers) {
    if (const auto freed = checker_.heap.find_freed(buffer.range))
      report_freed(checker_.reporter, request, freed->first, freed->second.stack);
  }
  if (request.free_reported) request.buffers.clear();  // the allocator may change them
  checker_.buffers.take(request);
}

void WorkQueue::remove(uint64_t id, Buffers::End end) {
  const auto request = checker_.requests.find(id);
  if (request->second.binds != 0 && end != Buffers::End::kPolled) checker_.keys.undo_rebind(context_, request->second);
  checker_.buffers.give_back(request->second, end);
  checker_.requests.erase(request);
  ids_.erase(id);
  polled_++;
}

std::string ReceiveQueue::describe() const {
  return (qpn_ == 0 ? "the SRQ's depth of " : "the receive queue's depth of ") + std::to_string(ring_.depth());
}

void ReceiveQueue::post(uint32_t first, uint32_t end) {
  const Trace trace = Trace::here();
  order_post();
  const Guard guard(checker_);
  const Stack* stack = checker_.reporter.stack_of(trace);
  for (uint32_t index = first; index != end; index++) {
    Request& request = add(ring_.at(index), "receive", stack);
    request.is_destination = true;
    add_buffers(request, sges_of(ring_.at(index)));
    own_buffers(request);
  }
  ring_.publish(first, end);
}

SendQueue::~SendQueue() {
  const Guard guard(checker_);
  checker_.held_posts.forget(*this);
}

std::string SendQueue::describe() const { return "the send queue's depth of " + std::to_string(qp_.sends.depth()); }

void SendQueue::copy_inline(const void* data, size_t bytes, size_t offset) {
  const Guard guard(checker_);
  const uint32_t index = qp_.sends.staged() - 1;
  if (offset == 0) inline_sources_.erase(index);  // of a request that was taken back
  if (bytes != 0) inline_sources_.emplace(index, range_at(reinterpret_cast<uintptr_t>(data), bytes));
}

void SendQueue::post(uint32_t first, uint32_t end) {
  const Trace trace = Trace::here();
  order_post();
  const Guard guard(checker_);
  const Stack* stack = checker_.reporter.stack_of(trace);
  for (uint32_t index = first; index != end; index++) add_request(index, stack);
  inline_sources_.clear();
  posted_ = end;
  const auto delay = delays_.next();
  if (delay == delay.zero() && published_ == first) return publish(end);
  held_until_ = std::max(held_until_, Clock::now() + delay);
  checker_.held_posts.hold(*this, end, held_until_);
}

void SendQueue::add_request(uint32_t index, const Stack* stack) {
  ipc::SendWqe& wqe = qp_.sends.at(index);
  const Operation operation = operation_of(wqe.op);
  Request& request = add(wqe, qp_.is_datagram() ? "UD SEND" : operation.name, stack);
  request.is_destination = operation.is_destination;
  if ((wqe.flags & IBV_SEND_FENCE) != 0) {
    last_fenced_ = request.id;
    unfenced_reads_.clear();
  }
  if (wqe.op == Op::kFastRegister) return add_fast_register(request, wqe);
  if (wqe.op == Op::kBind) {
    checker_.keys.translate(context_, request, wqe.bind.region_key, {});
    return checker_.keys.rebind(context_, request, wqe.target, wqe.key);
  }
  uint64_t bytes = 0;
  if ((wqe.flags & IBV_SEND_INLINE) != 0) {
    bytes = wqe.count;
    for (auto [source, last] = inline_sources_.equal_range(index); source != last; ++source)
      check_fence(request, source->second, true);
  } else {
    for (const ipc::Sge& sge : sges_of(wqe)) bytes += sge.length;
    add_buffers(request, sges_of(wqe));
    for (const Buffer& buffer : request.buffers) {
      if (!request.is_destination) check_fence(request, buffer.range, false);
    }
    own_buffers(request);
  }
  if (!operation.is_remote) return;
  checker_.keys.check_rkey(request, wqe.key, range_at(wqe.address, bytes));
  check_remote_fence(request, wqe.op, wqe.key, range_at(wqe.address, bytes));
}

void SendQueue::add_fast_register(Request& request, ipc::SendWqe& wqe) {
  const ipc::SegmentRing ring = qp_.shape.segment_ring(qp_.memory.get());
  std::vector<ipc::Sge> segments;
  for (uint32_t i = 0; i < wqe.fast.segments; i++) {
    ipc::Sge& segment = ring.at(wqe.fast.first_segment + i);
    checker_.keys.translate(context_, request, segment.key, range_at(segment.address, segment.length));
    segments.push_back(segment);
  }
  checker_.keys.rebind(context_, request, wqe.target, wqe.key);
  checker_.keys.set_segments(context_, wqe.target, wqe.key, ipc::base_address(wqe.fast.access, wqe.address),
                             std::move(segments));
}

// A fence holds up its own request and all later ones. Inline data has been copied already, so no fence helps it.
void SendQueue::check_fence(const Request& request, const Range& source, bool is_inline) {
  bool reported = false;
  checker_.buffers.for_each_owner(source, [&](const Range& part, const Request& owner) {
    if (owner.queue != this || !owner.is_destination || (owner.id < last_fenced_ && !is_inline)) return;
    if (std::exchange(reported, true)) return;
    checker_.reporter.report(request.finding(Kind::kMissingFence,
                                             std::string("an earlier ") + owner.operation + " (wr_id " +
                                                 std::to_string(owner.wr_id) + ") will write the bytes that are sent" +
                                                 (is_inline ? " inline" : ", and there is no fence"),
                                             part, {"the earlier request was posted by", owner.posted}));
  });
}

// A responder may run a WRITE before it has read for an earlier READ.
void SendQueue::check_remote_fence(const Request& request, Op op, uint32_t rkey, const Range& remote) {
  unfenced_reads_.erase(unfenced_reads_.begin(), unfenced_reads_.lower_bound(*ids_.begin()));
  if (op == Op::kRead || op == Op::kReadInvalidate) unfenced_reads_.try_emplace(request.id, rkey, remote);
  if (request.is_destination) return;
  for (const auto& [id, read] : unfenced_reads_) {
    const Range both = remote.within(read.second);
    if (read.first != rkey || both.start >= both.end) continue;
    const Request& earlier = checker_.requests.at(id);
    return checker_.reporter.report(
        request.finding(Kind::kMissingFence,
                        "an earlier READ (wr_id " + std::to_string(earlier.wr_id) +
                            ") may yet read the peer's bytes that are written, and there is no fence",
                        both, {"the earlier request was posted by", earlier.posted}));
  }
}

void SendQueue::publish(uint32_t end) {
  qp_.sends.publish(std::exchange(published_, end), end);
  last_active_ = Clock::now();
}

// The peer's last completions may be held back. Programs count on seeing those before they hear of a disconnect.
void SendQueue::finish_posting() {
  Clock::time_point quiet;
  {
    const Guard guard(checker_);
    checker_.held_posts.forget(*this);
    if (published_ != posted_) publish(posted_);
    if (checker_.settings.provokes) quiet = last_active_ + 2 * kLongestDelay;
  }
  const ipc::Uncancellable whole;
  std::this_thread::sleep_until(quiet);
}

void SendQueue::complete(Request& request, Buffers::End end) {
  const uint64_t id = request.id;
  while (*ids_.begin() != id) remove(*ids_.begin(), end);
  remove(id, end);
  last_active_ = Clock::now();
}

}  // namespace roced::lib::check
