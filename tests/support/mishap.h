#pragma once

#include <string>

namespace roced::test {

// A new daemon greets, asks for an introduction, asks for the hand-over, confirms the outline, and confirms the
// progress.
constexpr int kMessagesOfNewDaemon = 5;

// A launcher for Daemon::take_over. See tests/daemon/server/mishap.cpp.
inline std::string with_mishap(int message, const std::string& what) {
  return "env LD_PRELOAD=" ROCED_BUILD_DIR "/tests/libmishap.so MISHAP=" + std::to_string(message) + what;
}

}  // namespace roced::test
