#include "daemon/control/refusal_log.h"

#include <spdlog/spdlog.h>
#include <sys/eventfd.h>

#include "daemon/keys/explain.h"

namespace roced::control {

RefusalLog::RefusalLog(uint32_t threads) : queues_(threads), ready_(ipc::make_eventfd()) {}

std::function<void(const keys::Event&)> RefusalLog::listener(uint32_t thread) {
  return [this, &queue = queues_[thread]](const keys::Event& event) {
    if (queue.push(event)) {
      eventfd_write(ready_.get(), 1);
    } else {
      left_out_++;
    }
  };
}

void RefusalLog::write_pending(const History& history) {
  eventfd_t ignored = 0;
  eventfd_read(ready_.get(), &ignored);
  for (auto& queue : queues_) {
    queue.consume_all([&](const keys::Event& event) {
      if (event.time - second_began_ >= std::chrono::seconds(1)) {
        second_began_ = event.time;
        lines_this_second_ = 0;
      }
      if (lines_this_second_++ >= kLinesPerSecond) {
        left_out_++;
        return;
      }
      const uint64_t left_out = left_out_.exchange(0);
      spdlog::warn("{}{}", keys::describe(event, history(event.key.index())),
                   left_out == 0 ? "" : fmt::format(" ({} earlier refusals were not logged)", left_out));
    });
  }
}

}  // namespace roced::control
