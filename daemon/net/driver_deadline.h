// A driver's call can wait for ever, and nothing can interrupt it. All that can be done is to end the daemon.
#pragma once

#include <chrono>
#include <csignal>
#include <functional>
#include <list>
#include <string>
#include <thread>

#include "ipc/support/fd.h"

namespace roced::net {

// What makes the daemon stop. They are blocked in every thread.
sigset_t stop_signals();

// Watches the calls that are made while it lives. If they outlast the limit, it writes a line to standard error, and
// ends the process with status 1. No destructor runs then.
class DriverDeadline {
 public:
  enum class Step {
    kOpen,   // a stop signal ends the process too, with status 0, unless the calls return within a second of it
    kClose,  // the daemon is stopping already
  };

  // `subject` is a port's flag, or what else the user would know it by. A `limit` of 0 is none. Throws ipc::Error, but
  // not for kClose, which then goes unwatched.
  DriverDeadline(std::string subject, Step step, std::chrono::nanoseconds limit);
  DriverDeadline(const DriverDeadline&) = delete;
  DriverDeadline& operator=(const DriverDeadline&) = delete;
  ~DriverDeadline();

 private:
  void start();
  void watch() const;
  [[noreturn]] void end_process(const std::string& complaint, int status) const;

  const std::string subject_;
  const Step step_;
  const std::chrono::nanoseconds limit_;
  ipc::Fd finished_, signals_, errors_;
  std::thread watcher_;
};

// Clears something away if the process is ended without destructors while this lives. It may run on any thread.
class DeadlineCleanup {
 public:
  explicit DeadlineCleanup(std::function<void()> cleanup);
  DeadlineCleanup(const DeadlineCleanup&) = delete;
  DeadlineCleanup& operator=(const DeadlineCleanup&) = delete;
  ~DeadlineCleanup();

  // For whoever is about to end the process. No cleanup can come or go afterwards.
  static void run_all();

 private:
  std::list<std::function<void()>>::iterator place_;
};

}  // namespace roced::net
