#include "ipc/support/assert.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "tests/support/common.h"

namespace roced::test {

TEST_CASE("a false assertion names itself and ends the process, if assertions are on") {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    std::signal(SIGABRT, SIG_DFL);
    dup2(ends[1], STDERR_FILENO);
    ROCED_ASSERT(child == 0);
    ROCED_ASSERT(child == 1);
    _exit(0);
  }
  ::close(ends[1]);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  std::array<char, 512> text{};
  const ssize_t bytes = read(ends[0], text.data(), text.size() - 1);
  ::close(ends[0]);

  if (ipc::kAssertions) {
    CHECK(WTERMSIG(status) == SIGABRT);
    CHECK(std::string(text.data()).ends_with("assertion failed: child == 1\n"));
  } else {
    CHECK(status == 0);
    CHECK(bytes == 0);
  }
}

}  // namespace roced::test
