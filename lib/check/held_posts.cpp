#include "lib/check/held_posts.h"

#include <linux/futex.h>

#include <thread>

#include "lib/check/work_queues.h"
#include "lib/memory/blocked_signals.h"

namespace roced::lib::check {

void HeldPosts::start(Checker& checker) {
  const BlockedSignals for_the_thread;
  try {
    std::thread([this, &checker] { run(checker); }).detach();
  } catch (const std::system_error& error) {
    throw ipc::Error(error.code().value(), std::string("cannot start the checker's thread: ") + error.what());
  }
}

void HeldPosts::hold(SendQueue& queue, uint32_t end, Clock::time_point until) {
  const auto post = posts_.emplace(until, Post{&queue, end});
  if (post != posts_.begin()) return;
  changes_++;
  raw_call(SYS_futex, &changes_, FUTEX_WAKE_PRIVATE, 1);
}

void HeldPosts::forget(const SendQueue& queue) {
  std::erase_if(posts_, [&](const auto& post) { return post.second.queue == &queue; });
}

void HeldPosts::release(Clock::time_point now) {
  for (auto post = posts_.begin(); post != posts_.end() && post->first <= now; post = posts_.erase(post))
    post->second.queue->publish(post->second.end);
}

void HeldPosts::run(Checker& checker) {
  pthread_setname_np(pthread_self(), "roced-check");
  for (;;) {
    uint32_t seen = 0;
    timespec wait{};
    {
      const Guard guard(checker);
      const Clock::time_point now = Clock::now();
      release(now);
      seen = changes_;
      if (!posts_.empty()) wait.tv_nsec = (posts_.begin()->first - now).count();
    }
    raw_call(SYS_futex, &changes_, FUTEX_WAIT_PRIVATE, seen, wait.tv_nsec != 0 ? &wait : nullptr);
  }
}

}  // namespace roced::lib::check
