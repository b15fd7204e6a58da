#include "daemon/service/log.h"

#include <poll.h>
#include <semaphore.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/sink.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <unistd.h>

// Its nodes' tags may start with any value, which GCC 16 takes for a mistake.
#pragma GCC diagnostic push
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <boost/lockfree/queue.hpp>
#pragma GCC diagnostic pop

#include <thread>

#include "ipc/support/printable.h"

namespace roced::service {

struct LogLine {
  spdlog::log_clock::rep time;
  spdlog::level::level_enum level;
  size_t size;  // before it was cut
  std::array<char, Log::kLongestLine> text;
};

// Lets so many through in each second.
class RateLimit {
 public:
  bool admit() {
    const int64_t now = std::chrono::steady_clock::now().time_since_epoch() / std::chrono::seconds(1);
    if (second_.exchange(now) != now) count_ = 0;
    return count_++ < Log::kLinesPerSecond;
  }

 private:
  std::atomic<int64_t> second_ = 0;
  std::atomic<uint64_t> count_ = 0;
};

namespace {

bool stderr_is_journal() {
  const char* stream = secure_getenv("JOURNAL_STREAM");
  struct stat status {};
  return stream != nullptr && fstat(STDERR_FILENO, &status) == 0 &&
         stream == fmt::format("{}:{}", status.st_dev, status.st_ino);
}

void write_to_stderr(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
    if (written < 0 && errno != EINTR && errno != EAGAIN) return;
    if (written > 0) text.remove_prefix(written);
    if (pollfd room{STDERR_FILENO, POLLOUT, 0}; written < 0) poll(&room, 1, -1);
  }
}

// Whether it was posted within a second.
bool await_briefly(sem_t& semaphore) {
  timespec deadline{};
  clock_gettime(CLOCK_REALTIME, &deadline);  // glibc 2.28 can wait by no other
  deadline.tv_sec++;
  return TEMP_FAILURE_RETRY(sem_timedwait(&semaphore, &deadline)) == 0;
}

}  // namespace

class Log::Sink final : public spdlog::sinks::sink {
 public:
  Sink() {
    sem_init(&news_, 0, 0);
    sem_init(&finished_, 0, 0);
  }

  void log(const spdlog::details::log_msg& message) override {
    LogLine line{message.time.time_since_epoch().count(), message.level, message.payload.size(), {}};
    std::copy_n(message.payload.data(), std::min(line.size, kLongestLine), line.text.begin());
    const bool queued = limits_[message.level].admit() && lines_.bounded_push(line);
    if (queued || left_out_++ == 0) sem_post(&news_);
  }
  void flush() override {}
  void set_pattern(const std::string& pattern) override {
    formatter_ = std::make_unique<spdlog::pattern_formatter>(pattern);
  }
  void set_formatter(std::unique_ptr<spdlog::formatter> formatter) override { formatter_ = std::move(formatter); }

  // The log's own thread. It tells of lines that were left out at most once a second.
  void write_until_stopped() {
    std::chrono::steady_clock::time_point last_told;
    for (bool last = false; !last;) {
      left_out_ == 0 ? TEMP_FAILURE_RETRY(sem_wait(&news_)) : await_briefly(news_);
      last = stopping_;
      for (LogLine line; lines_.pop(line);) {
        const std::string text = ipc::printable({line.text.data(), std::min(line.size, kLongestLine)});
        write_line(spdlog::log_clock::time_point(spdlog::log_clock::duration(line.time)), line.level,
                   line.size > kLongestLine ? text + "..." : text);
      }
      const auto now = std::chrono::steady_clock::now();
      if (left_out_ == 0 || (!last && now - last_told < std::chrono::seconds(1))) continue;
      last_told = now;
      write_line(spdlog::log_clock::now(), spdlog::level::warn,
                 fmt::format("{} lines were not logged, because they came too fast", left_out_.exchange(0)));
    }
    sem_post(&finished_);
  }

  void stop() {
    stopping_ = true;
    sem_post(&news_);
    await_briefly(finished_);
  }

 private:
  void write_line(spdlog::log_clock::time_point time, spdlog::level::level_enum level, const std::string& text) {
    // The journal has its own clock, and takes the level as a syslog priority.
    constexpr std::array<int, spdlog::level::n_levels> kPriorities{7, 7, 6, 4, 3, 2, 7};
    if (journal_) return write_to_stderr(fmt::format("<{}>{}\n", kPriorities[level], text));
    spdlog::memory_buf_t formatted;
    formatter_->format({time, {}, "", level, text}, formatted);
    write_to_stderr({formatted.data(), formatted.size()});
  }

  const bool journal_ = stderr_is_journal();
  std::unique_ptr<spdlog::formatter> formatter_;
  std::array<RateLimit, spdlog::level::n_levels> limits_;
  boost::lockfree::queue<LogLine, boost::lockfree::capacity<kQueuedLines>> lines_;
  std::atomic<uint64_t> left_out_ = 0;
  std::atomic<bool> stopping_ = false;
  sem_t news_{}, finished_{};
};

Log::Log(const std::string& level) : sink_(std::make_shared<Sink>()) {
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("roced", sink_));
  spdlog::set_pattern("%H:%M:%S.%e roced %l: %v");
  spdlog::set_level(spdlog::level::from_str(level));
  // It is never joined, so that a standard error that nobody reads cannot keep the daemon from stopping.
  std::thread writer([sink = sink_] { sink->write_until_stopped(); });
  pthread_setname_np(writer.native_handle(), "log");
  writer.detach();
}

Log::~Log() { sink_->stop(); }

}  // namespace roced::service
