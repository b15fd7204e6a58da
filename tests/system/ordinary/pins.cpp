// Others that hold on to a program's pages: io_uring, futex waiters and userfaultfd.
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <semaphore.h>
#include <sys/ioctl.h>

#include <array>
#include <atomic>
#include <fstream>
#include <optional>
#include <thread>

#include "tests/system/ordinary/scene.h"

namespace roced::ordinary {
namespace {

bool ring_and_program_agree(const Ring& ring, Bytes bytes) {
  ring.store(bytes, 0xB1);
  if (!WANT(all_are(bytes, 0xB1))) return false;
  fill(bytes, 0xB2);
  std::vector<uint8_t> loaded = ring.load(bytes);
  return all_are(loaded, 0xB2);
}

// A storage server reads from a file into a fixed buffer, and its peer fetches the data from there; and the reverse.
bool ring_and_peer_agree(const Ring& ring, const Scene& scene, const Region& region) {
  ring.store(region.bytes, 0xB3);
  if (!WANT(scene.read_gives(region, 0xB3)) || !WANT(scene.write_lands(region, 0xB4))) return false;
  std::vector<uint8_t> loaded = ring.load(region.bytes);
  return WANT(all_are(loaded, 0xB4)) && ring_and_program_agree(ring, region.bytes);
}

CASE("io_uring pins first", kAny, {"libc", "instruction"}) {
  Scene scene(run);
  const Bytes bytes = scene.allocate(1);
  Ring ring(system_call_for(run));
  ring.pin(bytes);
  NEED(ring_and_program_agree(ring, bytes));
  const Region region = scene.enroll(bytes);
  WANT(ring_and_peer_agree(ring, scene, region));
  region.deregister();
  WANT(ring_and_program_agree(ring, bytes));
}

CASE("io_uring pins registered memory", kAny, {"libc", "instruction", "libc, old ring", "instruction, old ring"}) {
  Scene scene(run);
  std::optional<Ring> ring;
  if (run.variant.ends_with("old ring")) ring.emplace(system_call_for(run));
  const Region region = scene.enroll(scene.allocate(1));
  if (!ring) ring.emplace(system_call_for(run));
  ring->pin(region.bytes);
  WANT(ring_and_peer_agree(*ring, scene, region));
  region.deregister();
  WANT(ring_and_program_agree(*ring, region.bytes));
  WANT(ring_and_peer_agree(*ring, scene, scene.enroll(region.bytes)));
}

CASE("pinned and registered pages stay together", kOneThread | kMemfd,
     {"libc, fork", "instruction, fork", "libc, thread", "instruction, thread", "libc, advice",
      "instruction, advice"}) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  Ring ring(system_call_for(run));
  ring.pin(region.bytes);
  if (run.variant.ends_with("fork")) {
    WANT(holds_in_child([&] { WANT(all_are(region.bytes, 1)), fill(region.bytes, 2); }));
    WANT(all_are(region.bytes, run.kind == kMemfd ? 2 : 1));
  }
  if (run.variant.ends_with("thread")) start_idle_thread();
  if (run.variant.ends_with("advice")) NEED(madvise(region.bytes.data(), kSize, MADV_DONTDUMP) == 0);
  WANT(ring_and_peer_agree(ring, scene, region));
}

CASE("registered pages that are remapped beside a ring can be discarded", kOneThread, {"libc", "instruction"}) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  const Ring ring(system_call_for(run));
  const Bytes elsewhere = scene.allocate(2);
  NEED(mremap(region.bytes.data(), kSize, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere.data()) == elsewhere.data());
  WANT(all_are(elsewhere, 1));
  WANT(madvise(elsewhere.data(), kSize, MADV_DONTNEED) == 0);
  WANT(all_are(elsewhere, 0));
}

CASE("a registered page that is remapped beside a ring grows by zeroes", kOneThread, {"libc", "instruction"}) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  const Ring ring(system_call_for(run));
  const Bytes elsewhere = scene.allocate(2);
  NEED(mremap(region.bytes.data(), kPage, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere.data()) == elsewhere.data());
  WANT(all_are(elsewhere.first(kPage), 1) && all_are(elsewhere.subspan(kPage), 0));
  fill(elsewhere, 3);
  WANT(all_are(region.bytes.subspan(kPage), 1));
}

CASE("fork advice on registered pages beside a ring works", kOneThread, {"libc", "instruction"}) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  const Ring ring(system_call_for(run));
  NEED(madvise(region.bytes.data(), kPage, MADV_DONTFORK) == 0);
  WANT(holds_in_child([&] { WANT(!is_mapped(region.bytes.data()) && is_mapped(&region.bytes[kPage])); }));
}

CASE("memory that was pinned across its deregistration is ordinary afterwards", kPrivatePages,
     {"libc", "instruction"}) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(1));
  Ring ring(system_call_for(run));
  ring.pin(region.bytes);
  region.deregister();
  ring.unpin();
  WANT(holds_in_child([&] { WANT(all_are(region.bytes, 1)), fill(region.bytes, 2); }));
  WANT(all_are(region.bytes, 1));
  WANT(madvise(region.bytes.data(), kSize, MADV_DONTNEED) == 0 && all_are(region.bytes, 0));
}

void await_sleep(pid_t task) {
  for (int asleep = 0; asleep < 3; usleep(1000)) {
    std::string status;
    std::getline(std::ifstream("/proc/" + std::to_string(task) + "/stat"), status);
    asleep = status.find(") S ") != std::string::npos ? asleep + 1 : 0;
  }
}

// A thread that is asleep on a semaphore once this is made. A lost wake-up hangs, until the case's time is up.
class Waiter {
 public:
  explicit Waiter(sem_t* semaphore) : semaphore_(semaphore) {
    thread_ = std::thread([this] {
      task_ = gettid();
      NEED(sem_wait(semaphore_) == 0);
    });
    while (task_ == 0) usleep(100);
    await_sleep(task_);
  }
  void wake() {
    NEED(sem_post(semaphore_) == 0);
    thread_.join();
  }

 private:
  sem_t* semaphore_;
  std::atomic<pid_t> task_ = 0;
  std::thread thread_;
};

sem_t* semaphore_in(Bytes bytes, bool process_shared) {
  auto* semaphore = reinterpret_cast<sem_t*>(&bytes[bytes.size() / 128 * 64]);
  NEED(sem_init(semaphore, process_shared ? 1 : 0, 0) == 0);
  return semaphore;
}

void check_waiters(Scene& scene, Bytes bytes, sem_t* semaphore) {
  Waiter before(semaphore);
  const Region region = scene.enroll(bytes);
  before.wake();
  Waiter during(semaphore);
  region.deregister();
  during.wake();
}

CASE("a waiter in registered static data wakes", kOneThread) {
  alignas(kPage) static std::array<uint8_t, 17 * kPage> statics;
  Scene scene(run);
  check_waiters(scene, statics, semaphore_in(statics, true));
}

CASE("a waiter wakes after registering and deregistering", kAny, {"process-shared", "private"}) {
  Scene scene(run);
  const Bytes bytes = scene.allocate(0);
  check_waiters(scene, bytes, semaphore_in(bytes, run.variant != "private"));
}

CASE("the first thread of a program waits in registered memory", kOneThread | kMalloc | kShared,
     {"deregister", "fork", "advice"}) {
  Scene scene(run);
  const Region region = scene.enroll(scene.allocate(0));
  Waiter waiter(semaphore_in(region.bytes, true));
  if (run.variant == "deregister") region.deregister();
  if (run.variant == "fork") NEED(holds_in_child([] {}));
  if (run.variant == "advice" && run.kind != kMalloc) NEED(madvise(region.bytes.data(), kSize, MADV_DONTDUMP) == 0);
  waiter.wake();
}

CASE("another process waits in a registered shared mapping", kShared) {
  Scene scene(run);
  const Bytes bytes = scene.allocate(0);
  sem_t* semaphore = semaphore_in(bytes, true);
  const pid_t child = fork();
  if (child == 0) alarm(20), _exit(sem_wait(semaphore) + sem_wait(semaphore));
  await_sleep(child);
  const Region region = scene.enroll(bytes);
  NEED(sem_post(semaphore) == 0);
  await_sleep(child);
  region.deregister();
  NEED(sem_post(semaphore) == 0 && succeeds(child));
}

// As a registration cache watches its memory. Whoever causes an event waits until it has been read.
int watch_for_unmapping(Bytes bytes, SystemCall call) {
  const int fd = static_cast<int>(call(SYS_userfaultfd, O_NONBLOCK | UFFD_USER_MODE_ONLY, 0, 0, 0, 0));
  if (fd < 0) skip("userfaultfd is not allowed here");
  uffdio_api api{UFFD_API, UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP, 0};
  uffdio_register range{{address_of(bytes.data()), bytes.size()}, UFFDIO_REGISTER_MODE_MISSING, 0};
  NEED(ioctl(fd, UFFDIO_API, &api) == 0 && ioctl(fd, UFFDIO_REGISTER, &range) == 0);
  return fd;
}

CASE("a program's userfaultfd hears only of what the program does", kPrivatePages | kMemfd,
     {"libc, watched first", "instruction, watched first", "libc, registered first", "instruction, registered first"}) {
  alarm(5);
  Scene scene(run);
  const Bytes bytes = scene.allocate(1);
  int fd = run.variant.ends_with("watched first") ? watch_for_unmapping(bytes, system_call_for(run)) : -1;
  const Region region = scene.enroll(bytes);
  if (fd < 0) fd = watch_for_unmapping(bytes, system_call_for(run));
  WANT(scene.works(region, 2));
  region.deregister();
  WANT(!readable(fd, 0) && all_are(bytes, 2));

  std::thread unmapper([&] { NEED(munmap(bytes.data(), kSize) == 0); });
  uffd_msg message{};
  NEED(readable(fd, 4000) && read(fd, &message, sizeof message) == sizeof message);
  WANT(message.event == UFFD_EVENT_UNMAP && message.arg.remove.start == address_of(bytes.data()));
  WANT(message.arg.remove.end == address_of(bytes.data()) + kSize);
  unmapper.join();
}

}  // namespace
}  // namespace roced::ordinary
