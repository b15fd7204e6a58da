#include "daemon/control/strands.h"

#include <poll.h>

#include "daemon/worker/worker.h"

namespace roced::control {
namespace {

constexpr size_t kMostSpareFibers = 8;

int milliseconds_until(transport::Time deadline) {
  if (deadline == transport::kNever) return -1;
  const transport::Time left = std::max(deadline - worker::clock_now(), transport::Time{});
  return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count());
}

}  // namespace

// A visitor goes on although it is visited itself, or two could wait for each other.
Strands::Visit::Visit(Strands& strands) {
  if (strands.running_ != nullptr) strands.running_->visiting_ = true;
}

Strands::Visit::~Visit() {
  for (const Strand* strand : visited_) strand->visitors_--;
}

void Strands::Visit::add(const Strand& strand) { visited_.emplace_back(&strand)->visitors_++; }

void Strands::post(Strand& strand, std::function<void()> job) {
  strand.jobs_.push_back(std::move(job));
  if (!strand.is_linked()) with_jobs_.push_back(strand);
}

bool Strands::wait(const std::function<bool()>& condition, transport::Time deadline) {
  while (!condition()) {
    if (worker::clock_now() >= deadline) return false;
    if (Strand* const strand = running_; strand != nullptr && strand->fiber_) {
      strand->awaited_ = &condition;
      strand->deadline_ = deadline;
      strand->fiber_->suspend();
    } else {
      ask_to_be_notified();
      if (!condition()) sleep(milliseconds_until(deadline));
    }
  }
  return true;
}

void Strands::notify() {
  ipc::full_fence();
  if (wants_notice_.load(std::memory_order_relaxed) && wants_notice_.exchange(false)) eventfd_write(fd(), 1);
}

// Look at the conditions once more after this.
void Strands::ask_to_be_notified() {
  wants_notice_.store(true, std::memory_order_relaxed);
  ipc::full_fence();
}

void Strands::acknowledge() const {
  eventfd_t ignored = 0;
  eventfd_read(fd(), &ignored);
}

void Strands::sleep(int milliseconds) const {
  pollfd source{fd(), POLLIN, 0};
  if (poll(&source, 1, milliseconds) > 0) acknowledge();
}

int Strands::run() {
  for (bool armed = false; !with_jobs_.empty();) {
    const transport::Time now = worker::clock_now();
    transport::Time deadline = transport::kNever;
    bool ran = false;
    for (auto next = with_jobs_.begin(); next != with_jobs_.end();) {
      Strand& strand = *next++;
      if (can_go_on(strand, now)) {
        resume(strand);
        ran = true;
      } else if (strand.deadline_ > now) {
        deadline = std::min(deadline, strand.deadline_);
      }
    }
    if (!ran && armed) return milliseconds_until(deadline);
    // A job that has run may have used up the notice, by a wait of its own.
    armed = !ran;
    if (armed) ask_to_be_notified();
  }
  return -1;
}

void Strands::drain() {
  for (int timeout = run(); !with_jobs_.empty(); timeout = run()) sleep(timeout);
}

bool Strands::can_go_on(const Strand& strand, transport::Time now) {
  if (strand.visitors_ != 0 && !strand.visiting_) return false;
  return strand.awaited_ == nullptr || now >= strand.deadline_ || (*strand.awaited_)();
}

void Strands::resume(Strand& strand) {
  if (!strand.fiber_) strand.fiber_ = take_fiber();
  strand.awaited_ = nullptr;
  strand.deadline_ = transport::kNever;
  running_ = &strand;
  strand.fiber_ ? void(strand.fiber_->resume()) : strand.jobs_.front()();
  running_ = nullptr;
  if (strand.awaited_ != nullptr) return;

  if (strand.fiber_ && spare_fibers_.size() < kMostSpareFibers) spare_fibers_.push_back(std::move(strand.fiber_));
  strand.fiber_.reset();
  strand.visiting_ = false;
  strand.jobs_.pop_front();
  if (strand.jobs_.empty()) strand.unlink();
}

// Null if there is no memory for a stack. The job then runs without one, and blocks when it waits.
std::unique_ptr<worker::Fiber> Strands::take_fiber() try {
  if (spare_fibers_.empty()) {
    return std::make_unique<worker::Fiber>([this] {
      for (;;) {
        running_->jobs_.front()();
        running_->fiber_->suspend();
      }
    });
  }
  std::unique_ptr<worker::Fiber> fiber = std::move(spare_fibers_.back());
  spare_fibers_.pop_back();
  return fiber;
} catch (const std::bad_alloc&) {
  return nullptr;
}

}  // namespace roced::control
