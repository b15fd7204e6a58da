// DPDK may end the process as it starts, by exit or by a signal. Its reason must then reach the user.
#pragma once

#include <array>
#include <csignal>
#include <functional>
#include <string>

#include "ipc/support/fd.h"

namespace roced::net {

// While it lives, standard output and standard error are hidden, since the EAL prints banners and pages of usage there.
// If the process ends meanwhile, one line gives `complaint()`, or else the start of what was hidden. There is one at a
// time.
class LastWords {
 public:
  LastWords(std::function<std::string()> complaint, std::string advice);
  LastWords(const LastWords&) = delete;
  LastWords& operator=(const LastWords&) = delete;
  ~LastWords();

 private:
  static constexpr std::array kFatalSignals{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};

  // `signal` is 0 for an exit.
  static void tell(int signal);

  const std::function<std::string()> complaint_;
  const std::string advice_;
  ipc::Fd hidden_, output_, errors_;
  std::array<struct sigaction, kFatalSignals.size()> earlier_{};
};

}  // namespace roced::net
