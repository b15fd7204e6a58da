// One of two workers stands still, and all that does not need it must go on.
#include <sys/ptrace.h>
#include <sys/wait.h>

#include <future>

#include "ipc/rings.h"
#include "tests/hostile/bystander.h"
#include "tests/system/other_qps.h"

namespace roced::test {
namespace {

using Catch::Contains;

uint32_t worker_of(const Qp& qp) { return ipc::qp_owner(qp.qp->qp_num, 2); }

// Holds one worker's thread, as a debugger can.
class StoppedWorker {
 public:
  StoppedWorker(const Daemon& daemon, uint32_t worker)
      : thread_(std::stoi(shell("grep -lx worker" + std::to_string(worker) + " /proc/" + std::to_string(daemon.pid()) +
                                "/task/*/comm | cut -d / -f 5")
                              .text)) {
    stopped_ = ptrace(PTRACE_SEIZE, thread_, 0, 0) == 0 && ptrace(PTRACE_INTERRUPT, thread_, 0, 0) == 0 &&
               waitpid(thread_, nullptr, __WALL) == thread_;
    if (!stopped_) skip("stopping a thread needs ptrace");
  }
  StoppedWorker(const StoppedWorker&) = delete;
  StoppedWorker& operator=(const StoppedWorker&) = delete;
  ~StoppedWorker() { ptrace(PTRACE_DETACH, thread_, 0, 0); }

  explicit operator bool() const { return stopped_; }

 private:
  pid_t thread_;
  bool stopped_;
};

TEST_CASE("a stopped worker holds up neither the QPs of the other nor the control socket") {
  const Daemon daemon("--workers 2");
  Bystander bystander(daemon);
  Link victim(daemon);
  const Qp flooder = make_datagram_qp(bystander.initiator.pd);
  ibv_ah* address = make_address(bystander.initiator.pd, gid_of(victim.target.context));
  REQUIRE((worker_of(bystander.a) == 0 && worker_of(bystander.b) == 0 && worker_of(flooder) == 0));
  REQUIRE((worker_of(victim.a) == 1 && worker_of(victim.b) == 1));

  std::future<ibv_qp_state> query;
  {
    const StoppedWorker stopped(daemon, 1);
    if (!stopped) return;
    query = std::async(std::launch::async, [&] { return victim.a.state(); });
    REQUIRE(victim.a.post(IBV_WR_RDMA_WRITE, {victim.local.all()}, victim.remote.all()) == 0);
    // Far more than the queue to that worker holds, on the link that the bystander uses too.
    for (int i = 0; i < 2000; i++)
      REQUIRE(send_to(flooder, address, victim.b.qp->qp_num, bystander.local.sge(0, 8)) == kOk);
    CHECK(bystander.a.run(IBV_WR_RDMA_WRITE, {bystander.local.all()}, bystander.remote.all()) == kOk);
    CHECK(bystander.a.state() == IBV_QPS_RTS);

    CHECK(daemon.count("/drops/worker_stalled") > 1000);
    CHECK_THAT(daemon.roce("status").text,
               Contains("worker 1      not pinned, stalled") && Contains("worker 0      not pinned:"));
    CHECK_THAT(daemon.roce("qp").text, Contains("stalled") && Contains("RTS"));
    CHECK(daemon.roce("cq").status == 0);
    CHECK_THAT(daemon.roce("doctor").text, Contains("worker 1 is stalled"));
    for (int i = 0; i < 3; i++) CHECK(worker_of(bystander.target.add_qp()) == 0);
    CHECK(query.wait_for(std::chrono::seconds(0)) == std::future_status::timeout);
  }
  CHECK(query.get() == IBV_QPS_RTS);
  CHECK(victim.a.sent().status == kOk);
  CHECK_SAME(victim.remote.bytes, victim.local.bytes);
  CHECK_THAT(daemon.roce("status").text, !Contains(", stalled"));
}

TEST_CASE("a stopped worker holds up no client that has no QP on it") {
  const Daemon daemon("--workers 2");
  Bystander bystander(daemon);
  const StoppedWorker stopped(daemon, 1);
  if (!stopped) return;

  // Whoever tries that worker first finds out that it is stalled.
  CHECK(Child([&] { return Link(daemon).probe({}) == kOk; }).succeeded());
  CHECK_THAT(daemon.roce("status").text, Contains("worker 1      not pinned, stalled"));
  bystander.check_served();
  CHECK(ibv_resize_cq(bystander.a.qp->send_cq, 1000) == 0);
  CHECK(ibv_destroy_ah(make_address(bystander.initiator.pd, gid_of(bystander.target.context))) == 0);
  const Output stock = daemon.roce("run -- " + kRunPair + " ib_write_bw -n 100");
  INFO(stock.text);
  CHECK(stock.status == 0);
}

}  // namespace
}  // namespace roced::test
