// Follows each request from its post to its poll. The daemon gets the request's id in place of its wr_id.
#pragma once

#include "lib/check/checker.h"
#include "lib/objects/qp.h"

namespace roced::lib::check {

class WorkQueue : public QueueWatcher {
 public:
  ~WorkQueue() override;

  void refuse_post() override;
  // Its requests give up their buffers. Those whose completions are in a CQ can still be polled.
  void reset() override;
  // The program is taking the request's completion, or that is being removed. It needs a Guard.
  virtual void complete(Request& request, Buffers::End end) = 0;

 protected:
  WorkQueue(Checker& checker, Context& context, uint32_t qpn, std::atomic<uint32_t>& polled)
      : checker_(checker), context_(context), qpn_(qpn), polled_(polled) {}

  virtual std::string describe() const = 0;
  template <class Wqe>
  Request& add(Wqe& wqe, const char* operation, const Stack* stack);
  void add_buffers(Request& request, std::span<ipc::Sge> list);
  void own_buffers(Request& request);
  void remove(uint64_t id, Buffers::End end);

  Checker& checker_;
  Context& context_;
  const uint32_t qpn_;
  std::set<uint64_t> ids_;  // of its requests

 private:
  std::atomic<uint32_t>& polled_;  // the ring's
};

// A QP's own, or an SRQ, for which `qpn` is 0.
class ReceiveQueue final : public WorkQueue {
 public:
  ReceiveQueue(Checker& checker, Context& context, uint32_t qpn, RingWriter<ipc::ReceiveWqe>& ring)
      : WorkQueue(checker, context, qpn, ring.polled), ring_(ring) {}

  void post(uint32_t first, uint32_t end) override;
  void complete(Request& request, Buffers::End end) override { remove(request.id, end); }

 private:
  std::string describe() const override;

  RingWriter<ipc::ReceiveWqe>& ring_;
};

class SendQueue final : public WorkQueue {
 public:
  SendQueue(Checker& checker, Qp& qp)
      : WorkQueue(checker, Context::of(&qp.qp_base), qp.qp_base.qp_num, qp.sends.polled), qp_(qp) {}
  ~SendQueue() override;

  void post(uint32_t first, uint32_t end) override;
  void copy_inline(const void* data, size_t bytes, size_t offset) override;
  void finish_posting() override;
  void complete(Request& request, Buffers::End end) override;
  // Shows the daemon the requests before `end`. It needs a Guard.
  void publish(uint32_t end);

 private:
  std::string describe() const override;
  void add_request(uint32_t index, const Stack* stack);
  void add_fast_register(Request& request, ipc::SendWqe& wqe);
  void check_fence(const Request& request, const Range& source, bool is_inline);

  void check_remote_fence(const Request& request, ipc::Op op, uint32_t rkey, const Range& remote);

  Qp& qp_;
  Delays delays_ = checker_.new_delays();
  std::multimap<uint32_t, Range> inline_sources_;                  // of staged requests, by their indexes
  uint64_t last_fenced_ = 0;                                       // an id
  std::map<uint64_t, std::pair<uint32_t, Range>> unfenced_reads_;  // by id: the rkey and the peer's bytes
  uint32_t published_ = 0, posted_ = 0;
  Clock::time_point held_until_, last_active_;
};

}  // namespace roced::lib::check
