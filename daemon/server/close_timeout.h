#pragma once

namespace roced::server {

// Closing a socket also closes the descriptors in its unread messages, and one of those may be a socket that is set to
// linger. While one of these exists, a signal ends any such wait of this thread's within a millisecond.
class Impatience {
 public:
  Impatience();
  Impatience(const Impatience&) = delete;
  Impatience& operator=(const Impatience&) = delete;
  ~Impatience();
};

}  // namespace roced::server
