#include "daemon/net/dpdk/last_words.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <boost/algorithm/string/trim.hpp>
#include <cstring>

#include "daemon/net/driver_deadline.h"
#include "ipc/support/printable.h"

namespace roced::net {
namespace {

std::atomic<const LastWords*> living_words = nullptr;

std::string first_line_of(const ipc::Fd& file) {
  std::string text(256, '\0');
  text.resize(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0));
  boost::trim(text);
  return text.substr(0, text.find('\n'));
}

}  // namespace

LastWords::LastWords(std::function<std::string()> complaint, std::string advice)
    : complaint_(std::move(complaint)),
      advice_(std::move(advice)),
      hidden_(ipc::Fd::checked(memfd_create("roced-eal", MFD_CLOEXEC), "memfd_create")),
      output_(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)),
      errors_(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)) {
  if (output_) dup2(hidden_.get(), STDOUT_FILENO);
  if (errors_) dup2(hidden_.get(), STDERR_FILENO);
  living_words = this;
  std::atexit([] { tell(0); });
  struct sigaction action {};
  action.sa_handler = tell;
  action.sa_flags = SA_RESETHAND;
  for (size_t i = 0; i < kFatalSignals.size(); i++) sigaction(kFatalSignals[i], &action, &earlier_[i]);
}

LastWords::~LastWords() {
  living_words = nullptr;
  for (size_t i = 0; i < kFatalSignals.size(); i++) {
    // The EAL may have put a handler of its own there.
    struct sigaction now {};
    sigaction(kFatalSignals[i], nullptr, &now);
    if (now.sa_handler == tell) sigaction(kFatalSignals[i], &earlier_[i], nullptr);
  }
  std::fflush(stdout);
  if (output_) dup2(output_.get(), STDOUT_FILENO);
  if (errors_) dup2(errors_.get(), STDERR_FILENO);
}

// It is not safe in a signal handler, but the process is lost anyway, and a DriverDeadline ends it if this sticks.
void LastWords::tell(int signal) {
  const LastWords* words = living_words.exchange(nullptr);
  if (words != nullptr) {
    std::fflush(stdout);
    std::string cause = words->complaint_();
    if (const std::string line = first_line_of(words->hidden_); cause.empty() && !line.empty())
      cause = " (" + line + ")";
    const std::string how = signal != 0 ? std::string(": ") + strsignal(signal) : "";
    dprintf(words->errors_.get(), "roced: DPDK ended the daemon as it started%s%s%s\n", ipc::printable(cause).c_str(),
            how.c_str(), words->advice_.c_str());
    DeadlineCleanup::run_all();
  }
  if (signal != 0) std::raise(signal);
  if (signal == 0 && words != nullptr) std::_Exit(1);
}

}  // namespace roced::net
