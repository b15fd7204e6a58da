// ordinary-programs DEVICE GID_INDEX [[-]TEXT...]: runs the cases whose titles have each TEXT, and no -TEXT.
// With ROCED_TEST_TOOL, each case is a program of its own, which is added to that command.
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <random>
#include <span>

#include "tests/system/ordinary/case.h"

namespace roced::ordinary {
namespace {

constexpr int kSkipped = 77, kPatienceSeconds = 30;
constexpr std::array kKindNames{"one thread", "threaded", "thread after", "fork after",
                                "malloc",     "memfd",    "/dev/shm",     "shared anonymous"};

Settings chosen;
pid_t runner;
std::atomic<bool> failed;
thread_local std::string noted;

auto& all_cases() {
  static std::vector<std::pair<Case, void (*)(const Run&)>> cases;
  return cases;
}

// Gives the wait status.
int run_in_child(const std::function<void()>& body) {
  const pid_t pid = fork();
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(kPatienceSeconds);
    failed = false;
    body();
    finish();
  }
  int status = -1;
  waitpid(pid, &status, 0);
  if (WIFSIGNALED(status)) std::printf("  %s\n", strsignal(WTERMSIG(status)));
  return status;
}

bool is_chosen(const std::string& title, std::span<char*> filters) {
  return std::ranges::all_of(filters, [&](std::string_view filter) {
    const bool inverted = filter.starts_with('-');
    return (title.find(filter.substr(inverted ? 1 : 0)) != std::string::npos) != inverted;
  });
}

// For a debugger, which follows only one process.
[[noreturn]] void run_under_tool(const std::string& tool, const std::string& title) {
  setenv("ROCED_TEST_CASE", title.c_str(), 1);
  const std::string command = "exec " + tool + " \"$@\"", self = std::filesystem::read_symlink("/proc/self/exe");
  execlp("sh", "sh", "-c", command.c_str(), "sh", self.c_str(), chosen.device.c_str(),
         std::to_string(chosen.gid_index).c_str(), nullptr);
  _exit(1);
}

int run_cases(std::span<char*> filters) {
  const char *tool = std::getenv("ROCED_TEST_TOOL"), *only = std::getenv("ROCED_TEST_CASE");
  int held = 0, broken = 0;
  for (const auto& entry : all_cases()) {
    for (const std::string& variant : entry.first.variants) {
      for (size_t bit = 0; bit < kKindNames.size(); bit++) {
        const Run run{static_cast<Kind>(1U << bit), variant};
        const std::string title =
            entry.first.name + (variant.empty() ? "" : ": ") + variant + " (" + kKindNames[bit] + ")";
        if ((entry.first.kinds & run.kind) == 0 || !is_chosen(title, filters)) continue;
        if (only != nullptr && title == only) entry.second(run), finish();
        if (only != nullptr) continue;
        const int status = run_in_child([&] { tool != nullptr ? run_under_tool(tool, title) : entry.second(run); });
        unlink(shm_path().c_str());
        const bool skipped = WIFEXITED(status) && WEXITSTATUS(status) == kSkipped;
        if (status != 0) std::printf("%s %s\n", skipped ? "SKIPPED" : "FAILS", title.c_str());
        if (!skipped) (status == 0 ? held : broken)++;
      }
    }
  }
  std::printf("%d of %d cases hold\n", held, held + broken);
  return held > 0 && broken == 0 ? 0 : 1;
}

}  // namespace

bool add_case(Case description, void (*body)(const Run&)) {
  all_cases().emplace_back(std::move(description), body);
  return true;
}

const Settings& settings() { return chosen; }

std::string shm_path() { return "/dev/shm/roced-test-" + std::to_string(runner); }

bool complain(const char* file, int line, const char* what) {
  const std::string cause = errno != 0 ? std::string(" (") + std::strerror(errno) + ")" : "";
  std::printf("  %s:%d: %s%s %s\n", basename(file), line, what, cause.c_str(), noted.c_str());
  failed = true;
  return false;
}

void finish() { _exit(failed ? 1 : 0); }

void skip(const std::string& reason) {
  std::printf("  %s\n", reason.c_str());
  _exit(failed ? 1 : kSkipped);
}

void note(std::string text) { noted = std::move(text); }

bool succeeds(int pid) {
  int status = -1;
  return pid > 0 && waitpid(pid, &status, 0) == pid && status == 0;
}

bool holds_in_child(const std::function<void()>& body) { return run_in_child(body) == 0; }

}  // namespace roced::ordinary

int main(int argc, char** argv) {
  using namespace roced::ordinary;
  if (argc < 3) {
    std::fprintf(stderr, "usage: %s DEVICE GID_INDEX [[-]TEXT...]\n", argv[0]);
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  const char* seed = std::getenv("ROCED_TEST_SEED");
  chosen = {argv[1], std::atoi(argv[2]), seed != nullptr ? std::strtoull(seed, nullptr, 10) : std::random_device()()};
  runner = getpid();
  if (std::getenv("ROCED_TEST_CASE") == nullptr) std::printf("ROCED_TEST_SEED=%lu\n", chosen.seed);
  return run_cases({argv + 3, argv + argc});
}
