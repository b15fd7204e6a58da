// Preloaded into a daemon. MISHAP is a number and a word: before its message of that number the daemon is killed, or
// stands still for three seconds or for good, or changes the message's first byte.
#include <dlfcn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string_view>

extern "C" ssize_t sendmsg(int fd, const msghdr* message, int flags) {
  static long count = 0;
  const char* setting = std::getenv("MISHAP");
  if (char* word = nullptr; setting != nullptr && std::strtol(setting, &word, 10) == ++count) {
    const std::string_view mishap = word;
    if (mishap == "kill") raise(SIGKILL);
    if (mishap == "hang") sleep(3);
    if (mishap == "stop") raise(SIGSTOP);
    if (mishap == "change") ++*static_cast<char*>(message->msg_iov[1].iov_base);
  }
  return reinterpret_cast<decltype(&sendmsg)>(dlsym(RTLD_NEXT, "sendmsg"))(fd, message, flags);
}
