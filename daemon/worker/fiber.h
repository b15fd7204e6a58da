#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <boost/context/stack_context.hpp>
#include <functional>

namespace roced::worker {

// A function with a stack of its own, which can stop part-way and be resumed, also by another thread.
//
// Unlike boost::context::fiber it tells ASan and TSan of each switch, and it may stop while an exception is in flight.
class Fiber {
 public:
  // `body` starts at the first resume, and must not throw. Throws std::bad_alloc.
  explicit Fiber(std::function<void()> body);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  // Objects that are still on the stack are not destroyed.
  ~Fiber();

  // Runs the body until it suspends or returns. False if it has returned.
  bool resume();
  // For the body.
  void suspend();

 private:
  // The C++ ABI's record of the exceptions that a thread is handling.
  struct Exceptions {
    void* caught = nullptr;
    unsigned uncaught = 0;
  };
  // A stack as the sanitizers know it.
  struct Side {
    const void* bottom = nullptr;
    size_t bytes = 0;
    void* tsan_fiber = nullptr;
  };

  static void enter(boost::context::detail::transfer_t from) noexcept;
  void switch_to(Side& side);

  std::function<void()> body_;
  boost::context::stack_context stack_;
  boost::context::detail::fcontext_t other_side_;
  Side inside_, outside_;
  Exceptions exceptions_;
  bool returned_ = false;
};

}  // namespace roced::worker
