#pragma once

#include <deque>
#include <memory>

#include "daemon/transport/modify.h"
#include "daemon/worker/scheduler.h"
#include "tests/fuzz/input.h"
#include "tests/sim/engine.h"
#include "tests/support/burst.h"

namespace roced::fuzz {

// One worker's scheduler and key table with a connected pair of RC QPs, one of UC and one of UD. One RC QP has an SRQ.
// Every ring and region is a heap block of its own, so that the sanitizer sees an access past its end. A region of
// another PD is poisoned, so that it sees any access to that, though the input is told the key.
class Rig : transport::EventSink {
 public:
  // Zeroed.
  class Memory {
   public:
    explicit Memory(size_t bytes);
    std::span<uint8_t> bytes() const { return {data_.get(), size_}; }
    uint8_t* data() const { return data_.get(); }

   private:
    std::unique_ptr<uint8_t, void (*)(void*)> data_;
    size_t size_;
  };

  static constexpr ipc::QpShape kShape{8, 8, 3, 3, 80};
  static constexpr ipc::ReceiveShape kSharedShape{8, 3};
  static constexpr ipc::CqShape kCqShape{32, 1};
  static inline const wire::Gid kGroup = wire::Gid::from_ipv4({239, 0, 0, 1});  // of both UD QPs

  struct Qp {
    Memory rings{kShape.bytes()}, scratch{transport::Scratch::bytes(kShape)};
    wire::Route inbound{};
    std::unique_ptr<worker::ScheduledQp> state = nullptr;
    uint32_t sends = 0, receives = 0;  // posted
  };

  explicit Rig(Input& input);
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig() override;

  // These take their choices from the input.
  Qp& pick_qp() { return input_.pick(qps_); }
  ipc::Sge pick_range();
  void post_send(Qp& qp);
  void post_receive(Qp& qp);
  void change_state(Qp& qp);
  void deregister();
  void pass_time();
  // On anything that a client has mapped.
  void scribble(Qp& qp);

  void receive(const test::Burst& burst) { burst.deliver(scheduler_); }
  // One pass of the worker. What it sends either comes back in, or is lost.
  void step(bool deliver);

 private:
  struct Region {
    explicit Region(size_t bytes) : memory(bytes) {}

    Memory memory;
    memory::Backing backing{};
  };

  void raise(ipc::Event /*event*/) override {}
  void add_region(keys::PdId pd, uint32_t access, bool copied);
  void add_qp(wire::Service service, bool shared_receives);
  void connect(Qp& qp);
  int modify(Qp& qp, ibv_qp_state state, uint32_t mask, ibv_qp_attr attributes);

  Input& input_;
  const ibv_mtu mtu_;
  const bool ipv4_;
  transport::Runtime& runtime_;
  worker::Scheduler& scheduler_;
  test::SimEngine engine_{1};
  std::deque<Region> regions_;
  keys::FastStorage fast_storage_{4};
  std::vector<uint32_t> keys_;
  Memory lanes_{kCqShape.bytes()}, cq_header_{sizeof(ipc::CqHeader)};
  Memory srq_header_{sizeof(ipc::QueueHeader)}, srq_slots_{kSharedShape.bytes()};
  transport::CompletionQueue cq_;
  transport::SharedReceiveQueue srq_;
  uint32_t consumed_ = 0, shared_receives_ = 0;
  std::deque<Qp> qps_;
};

}  // namespace roced::fuzz
