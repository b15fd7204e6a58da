// The life of a context's copy engine, and what it is allowed.
#include <sys/mman.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "tests/system/other_qps.h"

namespace roced::test {
namespace {

using Catch::Contains;

std::string proc_file(pid_t task, const std::string& name) {
  std::ifstream file("/proc/" + std::to_string(task) + "/" + name);
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

bool is_running(pid_t task) {
  const std::string status = proc_file(task, "status");
  return !status.empty() && status.find("(zombie)") == std::string::npos;
}

// The oldest first.
std::vector<pid_t> engines_of(pid_t program) {
  std::istringstream children(proc_file(program, "task/" + std::to_string(program) + "/children"));
  std::vector<pid_t> engines;
  for (pid_t child = 0; children >> child;) {
    if (proc_file(child, "comm") == "roced-copy\n") engines.push_back(child);
  }
  return engines;
}

TEST_CASE("an engine starts with the first region that needs one, and ends with its context") {
  Daemon::with_one_worker();
  const std::vector<pid_t> before = engines_of(getpid());
  {
    Device device(0);
    void* mapped = roced_alloc(kPage);
    device.adopt(mapped, kPage);
    CHECK(engines_of(getpid()) == before);
    device.buffer(kPage);
    device.buffer(kPage);
    CHECK(engines_of(getpid()).size() == before.size() + 1);
    roced_free(mapped);
  }
  CHECK(engines_of(getpid()) == before);
}

TEST_CASE_METHOD(Link, "an engine is confined, holds none of the program's files, and sleeps when it has no work") {
  REQUIRE(a.run(IBV_WR_RDMA_WRITE, {local.all()}, remote.all()) == kOk);
  const pid_t engine = engines_of(getpid()).back();
  CHECK_THAT(proc_file(engine, "status"), Contains("NoNewPrivs:\t1") && Contains("Seccomp:\t2"));
  for (const auto& fd : std::filesystem::directory_iterator("/proc/" + std::to_string(engine) + "/fd"))
    CHECK_THAT(read_symlink(fd.path()), Contains("socket:") || Contains("eventfd"));
  CHECK(eventually([&] { return proc_file(engine, "status").find("(sleeping)") != std::string::npos; }));
}

TEST_CASE("an engine does not outlive its program or the daemon") {
  const std::string end = GENERATE("exit", "kill", "exec", "the daemon's death");
  CAPTURE(end);
  Daemon daemon;
  const Child program([&] {
    Device device(0);
    device.buffer(kPage);
    raise(SIGSTOP);
    if (end == "exec") execlp("sleep", "sleep", "60", nullptr);
    _exit(0);
    return false;
  });
  REQUIRE(eventually([&] { return proc_file(program.pid(), "status").find("(stopped)") != std::string::npos; }));
  const pid_t engine = engines_of(program.pid()).at(0);
  REQUIRE(is_running(engine));
  end == "the daemon's death" ? daemon.stop(SIGKILL) : kill(program.pid(), end == "kill" ? SIGKILL : SIGCONT);
  CHECK(eventually([&] { return !is_running(engine); }));
}

TEST_CASE_METHOD(Link, "a context whose engine is killed is told that its device has failed") {
  kill(engines_of(getpid()).back(), SIGKILL);
  CHECK(eventually([&] { return std::ranges::count(target.events(), IBV_EVENT_DEVICE_FATAL) != 0; }));
  CHECK(ibv_dereg_mr(remote.mr) == 0);
  Link afresh;
  CHECK(afresh.probe(afresh.remote.sge(0, 8)) == kOk);
}

TEST_CASE("a program that may start no task is refused private memory, and can try again") {
  Daemon::with_one_worker();
  CHECK(Child([] {
          become_ordinary_user();
          const Device device(0);
          Bytes memory(100);
          rlimit tasks{};
          getrlimit(RLIMIT_NPROC, &tasks);
          const rlimit none{0, tasks.rlim_max};
          const auto enroll = [&] { return ibv_reg_mr(device.pd, memory.data(), memory.size(), kEverything); };
          return setrlimit(RLIMIT_NPROC, &none) == 0 && enroll() == nullptr && errno == EAGAIN &&
                 setrlimit(RLIMIT_NPROC, &tasks) == 0 && enroll() != nullptr;
        }).succeeded());
}

// The engine is asleep each time, so the call would otherwise reach the worker before the bytes do.
TEST_CASE_METHOD(Link, "a call that ends a QP or shrinks its CQ does not overtake the sends that were posted before") {
  const auto await_sleep = [engine = engines_of(getpid()).end()[-2]] {
    REQUIRE(eventually([&] { return proc_file(engine, "status").find("(sleeping)") != std::string::npos; }));
  };
  enum Call : uint8_t { kToError, kToReset, kDestroy, kShrink };
  const Call call = GENERATE(kToError, kToReset, kDestroy, kShrink);
  CAPTURE(call);
  for (int round = 0; round < 20; round++) {
    const Qp from = make_qp(initiator.pd, IBV_QPT_UC), to = make_qp(target.pd, IBV_QPT_UC);
    start_unreliable(from, &to);
    start_unreliable(to, &from);
    for (int i = 0; i < 2; i++) to.receive({remote.all()});
    await_sleep();
    for (int i = 0; i < 2; i++) REQUIRE(from.post(IBV_WR_SEND, {local.all()}) == 0);
    switch (call) {
      case kToError: REQUIRE(from.move_to(IBV_QPS_ERR) == 0); break;
      case kToReset: REQUIRE(from.move_to(IBV_QPS_RESET) == 0); break;
      case kDestroy: REQUIRE(ibv_destroy_qp(from.qp) == 0); break;
      case kShrink: REQUIRE(ibv_resize_cq(from.qp->send_cq, 1) == EINVAL); break;
    }
    for (int i = 0; i < 2; i++) REQUIRE(to.received().status == kOk);
  }
}

// It has no thread-local storage, so even a call that only sets errno would write to one of the program's threads.
TEST_CASE("an engine's code calls nothing outside itself") {
  const Output symbols = shell("nm " ROCED_BUILD_DIR "/lib/libengine-task.a");
  CHECK_THAT(symbols.text, Contains("start_engine_task") && !Contains(" U "));
}

}  // namespace
}  // namespace roced::test
