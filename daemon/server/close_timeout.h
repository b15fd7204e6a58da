#pragma once

namespace roced::server {

// Closing a socket also closes the descriptors in its unread messages, and one of those may be a socket that is set to
// linger. While one of these exists, a signal ends any such wait of this thread's within a millisecond.
class CloseTimeout {
 public:
  CloseTimeout();
  CloseTimeout(const CloseTimeout&) = delete;
  CloseTimeout& operator=(const CloseTimeout&) = delete;
  ~CloseTimeout();
};

}  // namespace roced::server
