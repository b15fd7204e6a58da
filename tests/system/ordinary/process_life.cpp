// Changing user, closing descriptors, and making children and threads.
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "tests/system/ordinary/scene.h"

namespace roced::ordinary {
namespace {

// That leaves a process not dumpable, so one that starts as an ordinary user puts itself in the same state.
void give_up_root() {
  NEED(geteuid() != 0 ? prctl(PR_SET_DUMPABLE, 0) == 0
                      : setgroups(0, nullptr) == 0 && setgid(65534) == 0 && setuid(65534) == 0);
  NEED(geteuid() != 0 && prctl(PR_GET_DUMPABLE) != 1);
}

CASE("a service gives up root, and then opens the device", kAny) {
  give_up_root();
  Scene scene(run);
  WANT(scene.works(scene.enroll(scene.allocate(0)), 9));
  WANT(prctl(PR_GET_DUMPABLE) != 1);
}

CASE("a service opens the device, and then gives up root", kAny, {"with a region", "with none"}) {
  Scene scene(run);
  const Bytes early = scene.allocate(0), late = scene.allocate(0);
  const bool has_region = run.variant == "with a region";
  const Region before = has_region ? scene.enroll(early) : Region{};
  if (has_region) NEED(scene.works(before, 1));
  give_up_root();
  WANT(scene.works(scene.enroll(late), 2));
  if (has_region) WANT(scene.read_gives(before, 1) && scene.works(before, 3));
  start_idle_thread();
  if (has_region) WANT(scene.read_gives(before, 3) && scene.works(before, 4));
  WANT(prctl(PR_GET_DUMPABLE) != 1);
}

// The numbers are then used for files of the program's own, which must be left alone.
CASE("a program closes all its descriptors between two uses", kAny, {"device closed", "device left open"}) {
  Scene first(run);
  const Region region = first.enroll(first.allocate(0));
  NEED(first.works(region, 1));
  if (run.variant == "device closed") {
    region.deregister(), first.scratch.deregister();
    first.own.close(), first.peer.close();
  }
  NEED(close_range(3, ~0U, 0) == 0);
  std::array<int, 64> files{};
  for (int& file : files) NEED((file = memfd_create("the program's", 0)) >= 0);

  Scene second(run);
  WANT(all_are(region.bytes, 1));
  const Region again = second.enroll(region.bytes);
  WANT(second.works(again, 2));
  WANT(holds_in_child([&] { WANT(all_are(region.bytes, 2)); }));
  again.deregister();
  WANT(second.works(second.enroll(second.allocate(0)), 3));
  for (const int file : files) {
    struct stat status {};
    NEED(fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0);
  }
}

pid_t make_child(const Run& run) {
  if (run.variant == "fork") return fork();
  if (run.variant == "_Fork") return _Fork();
  return static_cast<pid_t>(system_call_for(run)(SYS_clone, SIGCHLD, 0, 0, 0, 0));
}

CASE("a child has its own pages", kPrivatePages | kMalloc, {"fork", "_Fork", "clone", "clone by instruction"}) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  NEED(scene.write_lands(region, 2));
  std::array<int, 2> go{};
  NEED(pipe(go.data()) == 0);
  const pid_t child = make_child(run);
  if (child == 0) {
    const bool kept = readable(go[0], 20'000) && all_are(region.bytes, 2);
    fill(region.bytes, 5);
    _exit(kept ? 0 : 1);
  }
  WANT(scene.works(region, 3));
  NEED(write(go[1], "", 1) == 1);
  WANT(succeeds(child));
  WANT(all_are(region.bytes, 3) && scene.read_gives(region, 3));
}

CASE("the child of libc's clone has the buffer", kAny) {
  Scene scene(run);
  Region region = scene.enroll(scene.allocate(5));
  const Bytes stack = private_pages(8 * kSize, 0);
  const auto look = [](void* bytes) { return all_are(*static_cast<Bytes*>(bytes), 5) ? 0 : 1; };
  WANT(succeeds(clone(look, stack.data() + stack.size(), SIGCHLD, &region.bytes)));
}

void ignore(int /*signal*/) {}

CASE("registering gives a program no thread, no child and no signal", kOneThread | kMalloc | kShared) {
  const auto threads = [] { return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task")); };
  const auto before = threads();
  sigset_t child_signal{};
  sigaddset(&child_signal, SIGCHLD);
  NEED(signal(SIGCHLD, ignore) != SIG_ERR && sigprocmask(SIG_BLOCK, &child_signal, nullptr) == 0);
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(0));
  WANT(scene.works(region, 1) && threads() == before);
  WANT(waitpid(-1, nullptr, WNOHANG) == -1 && errno == ECHILD);
  region.deregister();
  scene.own.close();
  WANT(sigpending(&child_signal) == 0 && sigismember(&child_signal, SIGCHLD) == 0);
}

CASE("a pipe ends when the program closes it", kOneThread) {
  std::array<int, 2> ends{};
  NEED(pipe(ends.data()) == 0);
  const Scene scene(run);
  char byte = 0;
  WANT(close(ends[1]) == 0 && readable(ends[0], 0) && read(ends[0], &byte, 1) == 0);
}

CASE("a child shares a shared mapping with the peer", kShared) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  NEED(scene.write_lands(region, 2));
  WANT(holds_in_child([&] { WANT(all_are(region.bytes, 2)), fill(region.bytes, 3); }));
  WANT(scene.read_gives(region, 3));
}

CASE("what a child does with its mappings is nothing to its parent", kPages,
     {"fork", "_Fork", "clone by instruction"}) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  const pid_t child = make_child(run);
  if (child == 0) {
    madvise(region.bytes.data(), kPage, MADV_DONTNEED);
    _exit(munmap(region.bytes.data(), kSize));
  }
  WANT(succeeds(child));
  WANT(scene.read_gives(region, 1) && scene.works(region, 2));
}

CASE("a child opens the device, and registers what its parent has registered", kPrivatePages | kMalloc) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  WANT(holds_in_child([&] {
    Scene second(run);
    const Region copy = second.enroll(region.bytes);
    WANT(second.read_gives(copy, 1) && second.works(copy, 2));
  }));
  WANT(all_are(region.bytes, 1) && scene.works(region, 3));
}

CASE("a program runs another", kAny) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  WANT(std::system("exit 0") == 0);
  WANT(scene.read_gives(region, 1) && scene.works(region, 2));
}

// Where the kernel copies pinned pages at a fork, the library may say that the call is not needed, and do nothing.
CASE("ibv_fork_init keeps registered pages from children", kPages) {
  NEED(ibv_fork_init() == 0 && ibv_is_fork_initialized() != IBV_FORK_DISABLED);
  Scene scene(run);
  const Bytes bytes = scene.allocate(1);
  const auto child_lacks = [&](size_t first, size_t end) {
    const bool enabled = ibv_is_fork_initialized() == IBV_FORK_ENABLED;
    return holds_in_child([&] {
      for (size_t page = 0; page < kSize / kPage; page++) {
        const bool registered = first <= page && page < end, present = is_mapped(&bytes[page * kPage]);
        NEED(registered ? !present || !enabled : present);
        if (present) NEED(all_are(pages_of(bytes, page, 1), 1));
      }
    });
  };
  const Region one = scene.enroll(bytes.subspan(kPage + 100, 8 * kPage)), two = scene.enroll(pages_of(bytes, 6, 10));
  WANT(child_lacks(1, 16));
  WANT(scene.works(one, 1) && scene.works(two, 1));
  one.deregister();
  WANT(child_lacks(6, 16));
  two.deregister();
  WANT(child_lacks(0, 0));
}

CASE("ibv_fork_init after a registration is too late", kOneThread) {
  const Scene scene(run);
  const bool unneeded = ibv_is_fork_initialized() == IBV_FORK_UNNEEDED;
  const int error = ibv_fork_init();
  WANT(error == EINVAL || (unneeded && error == 0));
}

CASE("requests in flight all take effect, whatever the program does meanwhile", kOneThread | kMemfd,
     {"thread", "fork", "advice", "register", "unmap a neighbour"}) {
  constexpr size_t kRequests = kQueueDepth / 2 - 1;
  Scene scene(run);
  const Range source = scene.scratch.part(kPage, kPage);
  fill(source.bytes, 7);
  for (int round = 0; round < (run.variant == "thread" ? 1 : 10); round++) {
    const Region region = scene.enroll(scene.allocate(0));
    const Range counter = region.first(8);
    for (size_t page = 1; page < kRequests; page++) {
      scene.peer.post(kWrite, source, region.part(page * kPage, kPage));
      scene.peer.post(kFetchAdd, scene.scratch.first(8), counter);
    }
    if (run.variant == "thread") start_idle_thread();
    if (run.variant == "fork") NEED(holds_in_child([] {}));
    if (run.variant == "advice") NEED(madvise(region.bytes.data(), kSize, MADV_DONTDUMP) == 0);
    if (run.variant == "register") scene.enroll(region.bytes.subspan(5, kSize / 2)).deregister();
    if (run.variant == "unmap a neighbour") NEED(munmap(region.bytes.last(kPage).data(), kPage) == 0);
    for (size_t request = 2; request < 2 * kRequests; request++) NEED(scene.peer.sent() == kOk);
    uint64_t count = 0;
    std::memcpy(&count, counter.bytes.data(), sizeof count);
    NEED(count == kRequests - 1 && all_are(pages_of(region.bytes, 1, kRequests - 1), 7));
    region.deregister();
  }
}

}  // namespace
}  // namespace roced::ordinary
