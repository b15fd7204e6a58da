#include "tools/launch/daemon_log.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <chrono>
#include <iostream>

#include "ipc/log_marks.h"

namespace roced::tools {

void FailureSummary::note(const std::string& label, const std::string& line) {
  const size_t mark = line.find(ipc::kQpFailedMark);
  if (mark != std::string::npos && count_++ < kShown)
    first_.push_back(label + line.substr(mark + ipc::kQpFailedMark.size()));
}

void FailureSummary::print() const {
  if (count_ == 0) return;
  std::cerr << fmt::format("roce: {} QP failure{} logged during this run{}:\n  {}\n", count_,
                           count_ == 1 ? " was" : "s were", count_ > kShown ? ", beginning with" : "",
                           fmt::join(first_, "\n  "));
}

void DaemonLog::relay(int milliseconds) {
  if (!pipe_ || !await_input({fd()}, milliseconds).front()) return;
  std::array<char, 4096> bytes{};
  const ssize_t size = read(fd(), bytes.data(), bytes.size());
  if (size > 0) {
    unfinished_.append(bytes.data(), size);
  } else {
    pipe_ = {};
    if (!unfinished_.empty()) unfinished_ += '\n';
  }
  for (size_t end = 0; (end = unfinished_.find('\n')) != std::string::npos; unfinished_.erase(0, end + 1)) {
    const std::string line = unfinished_.substr(0, end);
    std::cerr << label_ + line + '\n';
    failures_.note(label_, line);
  }
}

void DaemonLog::drain() {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  while (pipe_ && std::chrono::steady_clock::now() < deadline) relay(100);
}

}  // namespace roced::tools
