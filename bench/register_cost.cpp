// The time and memory that it takes to register and deregister private pages. Prints "name value" lines.
#include <fmt/format.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <fstream>

#include "bench/perf/endpoint.h"
#include "bench/program.h"

namespace roced::perf {
namespace {

void* map(size_t bytes, int sharing) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) check(errno, "mmap");
  return memory;
}

// Of the whole machine, since pages of a memfd need not be in any process's resident set.
int64_t kib_in_use() {
  std::ifstream file("/proc/meminfo");
  int64_t total = 0;
  for (std::string word; file >> word;) {
    int64_t kib = 0;
    if ((word == "AnonPages:" || word == "Shmem:") && file >> kib) total += kib;
  }
  return total;
}

// Watches from another process, which may use any core.
class PeakWatcher {
 public:
  PeakWatcher() : peak_(new (map(sizeof *peak_, MAP_SHARED)) std::atomic<int64_t>(0)), pid_(fork()) {
    if (pid_ < 0) check(errno, "fork");
    if (pid_ != 0) return;
    cpu_set_t any;
    std::memset(&any, 0xFF, sizeof any);
    sched_setaffinity(0, sizeof any, &any);
    for (; getppid() == parent_; usleep(500)) *peak_ = std::max(peak_->load(), kib_in_use());
    _exit(0);
  }

  // Gives the most that was in use, in KiB.
  int64_t stop() const {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
    return std::max(peak_->load(), kib_in_use());
  }

 private:
  std::atomic<int64_t>* peak_;
  pid_t parent_ = getpid(), pid_;
};

double milliseconds(const auto& work) {
  const Clock::time_point start = Clock::now();
  work();
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void register_cost(const Arguments& arguments) {
  const size_t bytes = size_t{number_up_to(16384, arguments[0])} << 20;
  const PeakWatcher watcher;
  Options options;
  options.sizes = {1};
  const Endpoint end(options, "");
  void* memory = std::memset(map(bytes, MAP_PRIVATE), 1, bytes);
  const auto cycle = [&] {
    const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    check(ibv_dereg_mr(checked(ibv_reg_mr(end.pd(), memory, bytes, access), "ibv_reg_mr")), "ibv_dereg_mr");
  };

  const int64_t before = kib_in_use();
  cycle();
  const int64_t extra = std::max<int64_t>(watcher.stop() - before, 0);
  const double locking = milliseconds([&] {
    if (mlock(memory, bytes) != 0 || munlock(memory, bytes) != 0) check(errno, "mlock");
  });
  fmt::print("extra_mib {}\nlock_ms {:.2f}\nregister_ms {:.2f}\n", extra / 1024, locking, milliseconds(cycle));
}

}  // namespace
}  // namespace roced::perf

int main(int argc, char** argv) {
  return roced::perf::run_program({"register-cost", "MEBIBYTES"}, argc, argv, roced::perf::register_cost);
}
