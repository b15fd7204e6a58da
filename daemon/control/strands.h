// How the control thread serves others while a request waits for a worker.
//
// Work that may wait is a job on a strand, and each client has a strand. A job runs on a fiber, so it is written as
// straight-line code. It is interrupted only where it calls WorkerPool, and then:
// - The client's own objects stay as they are, since only jobs on its strand change them. Reports may read them, so
//   every object in a Handles must be whole.
// - What clients share may change, and other clients may go. A job that needs one to stay must take a Visit.
#pragma once

#include <atomic>
#include <boost/intrusive/list.hpp>
#include <list>
#include <memory>
#include <vector>

#include "daemon/transport/time.h"
#include "daemon/worker/fiber.h"
#include "ipc/support/fd.h"

namespace roced::control {

// Jobs that run in order, each to its end before the next begins. Move or destroy it only while it is idle.
class Strand : public boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
 public:
  bool idle() const { return jobs_.empty() && visitors_ == 0; }

 private:
  friend class Strands;

  std::list<std::function<void()>> jobs_;
  // These four are of the first job, once it has begun.
  std::unique_ptr<worker::Fiber> fiber_;
  const std::function<bool()>* awaited_ = nullptr;
  transport::Time deadline_ = transport::kNever;
  bool visiting_ = false;
  mutable uint32_t visitors_ = 0;
};

// Runs the jobs of all strands, on the control thread.
class Strands {
 public:
  // While it lasts, the strands that were added stand still. So its job must wait only for a bounded time, and from
  // then on change no client's objects.
  class Visit {
   public:
    explicit Visit(Strands& strands);
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit();

    void add(const Strand& strand);

   private:
    std::vector<const Strand*> visited_;
  };

  // The job begins in a later `run`, and must not throw.
  void post(Strand& strand, std::function<void()> job);
  // Returns once `condition` holds, or false at the deadline. Whoever makes it hold must then call `notify`.
  // In a job it lets other strands run meanwhile, and elsewhere it blocks.
  bool wait(const std::function<bool()>& condition, transport::Time deadline = transport::kNever);
  // For any thread.
  void notify();

  // Runs jobs until none can go on. Returns the milliseconds after which it must be called again, or -1 for never.
  // Call it also after `post`, and when `fd` is readable, having called `acknowledge`.
  int run();
  int fd() const { return notified_.get(); }
  void acknowledge() const;
  // Runs until every strand is idle.
  void drain();

 private:
  void ask_to_be_notified();
  void sleep(int milliseconds) const;
  static bool can_go_on(const Strand& strand, transport::Time now);
  void resume(Strand& strand);
  std::unique_ptr<worker::Fiber> take_fiber();

  boost::intrusive::list<Strand, boost::intrusive::constant_time_size<false>> with_jobs_;
  Strand* running_ = nullptr;
  std::vector<std::unique_ptr<worker::Fiber>> spare_fibers_;
  const ipc::Fd notified_ = ipc::make_eventfd();
  std::atomic<bool> wants_notice_ = false;
};

}  // namespace roced::control
