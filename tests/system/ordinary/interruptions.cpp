// A program keeps its device while it is stopped, interrupted or busy growing.
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <atomic>
#include <csignal>
#include <thread>

#include "tests/system/ordinary/scene.h"

namespace roced::ordinary {
namespace {

// Forks. The child is the program under test, and the parent its peer.
class TwoProcesses {
 public:
  TwoProcesses() {
    std::array<int, 2> ends{};
    NEED(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0 && (program = fork()) >= 0);
    if (program == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
    socket_ = ends[program == 0 ? 0 : 1];
    close(ends[program == 0 ? 1 : 0]);
  }

  // Both must call these.
  template <class Value>
  Value exchange(Value value) const {
    NEED(write(socket_, &value, sizeof value) == sizeof value);
    NEED(TEMP_FAILURE_RETRY(read(socket_, &value, sizeof value)) == sizeof value);
    return value;
  }
  void meet() const { exchange(0); }
  // Gives the other's region.
  Range connect(const End& end, const Range& region) const {
    end.connect(exchange(end.qp->qp_num));
    return exchange(region);
  }

  void await_stop() const {
    int status = 0;
    NEED(waitpid(program, &status, WUNTRACED) == program && WIFSTOPPED(status));
  }

  pid_t program = 0;

 private:
  int socket_;
};

class Timer {
 public:
  explicit Timer(int signal) {
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = signal;
    NEED(timer_create(CLOCK_MONOTONIC, &event, &timer_) == 0);
  }
  void fire_in(long nanoseconds) const {
    const itimerspec once{{}, {0, nanoseconds}};
    NEED(timer_settime(timer_, 0, &once, nullptr) == 0);
  }

 private:
  timer_t timer_{};
};

CASE("one-sided requests to a stopped program complete", kOneThread | kThreaded | kMalloc | kMemfd,
     {"by a signal", "with its process group", "by a debugger"}) {
  const TwoProcesses both;
  Scene scene(run);
  if (both.program == 0) {
    const Region region = scene.enroll(scene.allocate(0));
    NEED(setpgid(0, 0) == 0);
    both.connect(scene.own, region);
    both.meet();
    WANT(all_are(region.bytes.subspan(8), 20));
    finish();
  }
  const Range remote = both.connect(scene.peer, {});
  const bool debugged = run.variant == "by a debugger";
  NEED(debugged ? ptrace(PTRACE_ATTACH, both.program, 0, 0) == 0
                : kill(run.variant == "by a signal" ? both.program : -both.program, SIGSTOP) == 0);
  both.await_stop();
  for (uint8_t round = 1; round <= 20; round++) {
    NEED(scene.peer_writes(remote, round) == kOk && scene.read_gives(remote, round));
    NEED(scene.peer_runs(kFetchAdd, remote.first(8)) == kOk && all_are(scene.peer_bytes(8), round));
  }
  NEED(debugged ? ptrace(PTRACE_DETACH, both.program, 0, 0) == 0 : kill(both.program, SIGCONT) == 0);
  both.meet();
  WANT(succeeds(both.program));
}

// It is stopped about when it polls. Its peer goes on to READ what it has sent.
CASE("a receiver that is stopped keeps its device", kOneThread | kThreaded | kMemfd) {
  constexpr size_t kMessages = kQueueDepth - 1, kBytes = 1024;
  constexpr uint8_t kStops = 40;
  const TwoProcesses both;
  Scene scene(run);
  if (both.program == 0) {
    const Range inbox = scene.enroll(scene.allocate(0)).first(kMessages * kBytes);
    const Timer stop(SIGSTOP);
    both.connect(scene.own, inbox);
    for (uint8_t round = 1; round <= kStops; round++) {
      for (size_t i = 0; i < kMessages; i++) scene.own.receive({inbox.part(i * kBytes, kBytes)});
      both.meet(), both.meet();
      stop.fire_in(2000 + round % 20 * 1000);
      for (size_t i = 0; i < kMessages; i++) NEED(scene.own.received() == kOk);
      NEED(all_are(inbox.bytes, round));
    }
    both.meet();
    finish();
  }
  const Range inbox = both.connect(scene.peer, {});
  for (uint8_t round = 1; round <= kStops; round++) {
    const Range source = scene.scratch.at(fill(scene.peer_bytes(kBytes), round));
    both.meet();
    for (size_t i = 1; i < kMessages; i++) scene.peer.post(kSend, source, {}, kUnsignaled);
    NEED(scene.peer.run(kSend, source) == kOk);
    both.meet();
    both.await_stop();
    NEED(scene.read_gives(inbox, round) && kill(both.program, SIGCONT) == 0);
  }
  both.meet();
  WANT(succeeds(both.program));
}

std::atomic<bool> handled;
std::atomic<uint8_t*> page_to_unmap;

void fork_and_unmap(int /*signal*/) {
  const int saved = errno;
  const pid_t child = fork();
  if (child == 0) _exit(0);
  handled = waitpid(child, nullptr, 0) == child && munmap(page_to_unmap, kPage) == 0;
  errno = saved;
}

// With a second thread, libc's own fork could wait for the malloc that it has interrupted.
CASE("a signal handler forks, and unmaps a registered page", kOneThread | kMemfd,
     {"during small messages", "during registration"}) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(0)), spare = scene.enroll(private_pages(kSize, 0));
  const Timer timer(SIGUSR1);
  NEED(signal(SIGUSR1, fork_and_unmap) != SIG_ERR);
  for (size_t round = 0; round < kSize / kPage; round++) {
    handled = false;
    page_to_unmap = &spare.bytes[round * kPage];
    timer.fire_in(static_cast<long>(1000 + round * 1500));
    while (!handled) {
      if (run.variant == "during registration") scene.enroll(region.bytes).deregister();
      NEED(run.variant == "during registration" || scene.works(region.part(8, kPage), round));
    }
  }
}

// Another thread maps and unmaps meanwhile, as an allocator does.
CASE("traffic goes on while the program grows by 1 GiB", kOneThread) {
  constexpr size_t kMore = size_t{1} << 30;
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(0));
  const std::jthread traffic([&](const std::stop_token& stop) {
    for (uint8_t round = 0; !stop.stop_requested(); usleep(200)) NEED(scene.write_lands(region, ++round));
  });
  const std::jthread churn([](const std::stop_token& stop) {
    for (; !stop.stop_requested(); usleep(1000)) munmap(mmap(nullptr, kSize, kReadWrite, kAnonymous, -1, 0), kSize);
  });
  void* more = mmap(nullptr, kMore, kReadWrite, kAnonymous, -1, 0);
  NEED(more != MAP_FAILED);
  scene.own.enroll({static_cast<uint8_t*>(more), kMore}).deregister();
}

}  // namespace
}  // namespace roced::ordinary
