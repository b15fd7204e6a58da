#pragma once

#include <atomic>
#include <deque>
#include <functional>

#include "daemon/transport/time.h"
#include "ipc/rings.h"

namespace roced::worker {

// Commands from the control thread to one worker, in order. Neither side ever waits for the other, and only the control
// thread allocates or frees.
template <class Argument>
class CommandQueue {
 public:
  using Command = std::function<void(Argument)>;

  // These are for the control thread. Commands are numbered from 1.
  uint64_t push(Command command, transport::Time now) {
    for (const uint64_t done = done_.load(std::memory_order_acquire); first_ < done; first_++) nodes_.pop_front();
    Node& last = nodes_.back();
    last.next.store(&nodes_.emplace_back(std::move(command), now), std::memory_order_release);
    return first_ + nodes_.size() - 1;
  }
  bool has_run(uint64_t number) const { return done_.load(std::memory_order_acquire) >= number; }
  size_t backlog() const { return nodes_.size() - first_waiting(); }
  // When the oldest command that has not run was pushed, or kNever.
  transport::Time waiting_since() const {
    const size_t position = first_waiting();
    return position < nodes_.size() ? nodes_[position].pushed : transport::kNever;
  }

  // These are for the worker.
  bool has_next() const { return last_run_->next.load(std::memory_order_acquire) != nullptr; }
  void run_next(Argument argument) {
    last_run_ = last_run_->next.load(std::memory_order_acquire);
    last_run_->command(argument);
    done_.fetch_add(1, std::memory_order_release);
  }

 private:
  struct Node {
    Node() = default;
    Node(Command given, transport::Time now) : command(std::move(given)), pushed(now) {}

    Command command;
    transport::Time pushed{};
    std::atomic<Node*> next = nullptr;
  };

  size_t first_waiting() const { return done_.load(std::memory_order_acquire) - first_ + 1; }

  std::deque<Node> nodes_{1};  // from one that has run, since the worker looks at that for the next
  uint64_t first_ = 0;         // its number
  alignas(ipc::kIsolated) Node* last_run_ = &nodes_.front();
  std::atomic<uint64_t> done_ = 0;
};

}  // namespace roced::worker
