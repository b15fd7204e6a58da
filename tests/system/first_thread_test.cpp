// A process whose first thread has ended, as a launcher's may. Much of /proc/PID is then empty.
#include <sys/syscall.h>

#include <fstream>
#include <thread>

#include "tests/support/verbs.h"

namespace roced::test {
namespace {

bool first_thread_has_ended() {
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status);
  return status.find(") Z ") != std::string::npos;
}

// From a region that is registered now.
bool moves_bytes(Link& link, const Buffer& to) {
  const size_t size = to.bytes.size();
  const Buffer written = link.initiator.buffer(size).fill(2), sent = link.initiator.buffer(size).fill(3);
  if (link.a.run(IBV_WR_RDMA_WRITE, {written.all()}, to.all()) != kOk) return false;
  if (!std::ranges::equal(to.bytes, written.bytes)) return false;
  link.b.receive({to.all()});
  return link.a.run(IBV_WR_SEND, {sent.all()}) == kOk && link.b.received().status == kOk &&
         std::ranges::equal(to.bytes, sent.bytes);
}

TEST_CASE("the first thread may end, and another do all the work") {
  const Daemon& daemon = Daemon::with_one_worker();
  CHECK(Child([&] {
          Link early(daemon);
          const Buffer region = early.target.buffer(256 * kPage);
          std::thread([&] {
            if (!eventually(first_thread_has_ended) || !moves_bytes(early, region)) std::_Exit(1);
            Link late(daemon);
            std::_Exit(moves_bytes(late, late.remote) ? 0 : 1);
          }).detach();
          // pthread_exit would unwind, and so destroy what the other thread uses.
          return syscall(SYS_exit, 1) == 0;
        }).succeeded());
}

}  // namespace
}  // namespace roced::test
