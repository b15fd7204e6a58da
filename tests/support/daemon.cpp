#include "tests/support/daemon.h"

#include <grp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <thread>

#include "ipc/connection.h"

namespace roced::test {

namespace {

pid_t start_process(const std::string& command, const std::string& log) {
  const std::string line = "exec " + command + " 2>" + log;
  const pid_t pid = fork();
  if (pid != 0) return pid;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  umask(0);  // so that any user may connect
  execl("/bin/sh", "sh", "-c", line.c_str(), nullptr);
  std::_Exit(127);
}

const char* workers_wanted() { return std::getenv("ROCED_TEST_WORKERS"); }

}  // namespace

Daemon::Daemon(const std::string& flags, const std::string& program)
    : workers_replaced_(workers_wanted() != nullptr && flags.find("--cores") == std::string::npos &&
                        flags.find("--workers") == std::string::npos) {
  const char* stand_in = std::getenv("ROCED_TEST_DAEMON");
  command_ = (program == kRoced && stand_in != nullptr ? stand_in : program) + " --socket " + socket() +
             (workers_replaced_ ? std::string(" --workers ") + workers_wanted() : "") + " " + flags;
  pid_ = start_process(command_, directory_ / "log");
  use();
  if (!logs("ready: ")) FAIL("the daemon did not start: " << log());
}

Daemon::~Daemon() {
  if (pid_ > 0) stop(SIGTERM);
}

Daemon& Daemon::with_one_worker() {
  static Daemon daemon;
  daemon.use();
  return daemon;
}

Daemon* Daemon::with_workers(int count) {
  if (count == 1 || workers_wanted() != nullptr) return &with_one_worker();
  const std::optional<std::string> cores = need_two_cores();
  if (!cores) return nullptr;
  static Daemon daemon(*cores);
  daemon.use();
  return &daemon;
}

void Daemon::use() const { setenv("ROCED_SOCKET", socket().c_str(), 1); }

int Daemon::stop(int signal) {
  int status = 0;
  kill(pid_, signal);
  waitpid(std::exchange(pid_, 0), &status, 0);
  return status;
}

Output Daemon::take_over(const std::string& more, const std::string& launcher) {
  const std::string log = directory_ / "next-log";
  std::filesystem::remove(log);
  const pid_t next = start_process(launcher + " " + command_ + " --take-over " + more, log);
  Output result{};
  bool ended = false;
  const bool decided = eventually([&] {
    ended = waitpid(next, &result.status, WNOHANG) == next;
    result.text = (std::ostringstream() << std::ifstream(log).rdbuf()).str();
    return ended || result.text.find("ready: ") != std::string::npos;
  });
  INFO(result.text);
  REQUIRE(decided);
  if (ended) return result;
  int status = -1;
  REQUIRE(eventually([&] { return waitpid(pid_, &status, WNOHANG) == pid_; }));
  CHECK(status == 0);
  pid_ = next;
  std::filesystem::rename(log, directory_ / "log");
  return result;
}

Output Daemon::roce(const std::string& arguments) const {
  return shell(kRoce + " --socket " + socket() + " " + arguments);
}

uint64_t Daemon::count(const std::string& pointer) const {
  const std::string first_worker = "/workers/0/";
  if (workers_replaced_ && pointer.starts_with(first_worker)) return total(pointer.substr(first_worker.size()));
  return nlohmann::json::parse(ipc::Connection(socket()).call(ipc::Status{})).at(nlohmann::json::json_pointer(pointer));
}

uint64_t Daemon::total(const std::string& counter) const {
  const auto status = nlohmann::json::parse(ipc::Connection(socket()).call(ipc::Status{}));
  uint64_t sum = 0;
  for (const auto& worker : status.at("workers")) sum += worker.at(counter).get<uint64_t>();
  return sum;
}

std::string Daemon::log() const {
  std::ostringstream text;
  text << std::ifstream(directory_ / "log").rdbuf();
  return text.str();
}

bool Daemon::logs(const std::string& text) const {
  return eventually([&] { return log().find(text) != std::string::npos; });
}

std::optional<std::string> need_two_cores() {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<std::string> cores;
  for (int core = 0; core < CPU_SETSIZE; core++) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(std::to_string(core));
  }
  if (cores.size() >= 2) return "--cores " + cores[0] + "," + cores[1];
  skip("two workers need two cores");
  return std::nullopt;
}

bool eventually(const std::function<bool()>& condition) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  while (!condition()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > 30s) return false;
    if (waited > 200us) std::this_thread::sleep_for(waited > 20ms ? 2ms : 20us);
  }
  return true;
}

Child::Child(const std::function<bool()>& body) : pid_(fork()) {
  if (pid_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int signal : {SIGSEGV, SIGABRT, SIGTERM}) std::signal(signal, SIG_DFL);  // Catch2's are the parent's
  alarm(120);
  try {
    std::_Exit(body() ? 0 : 1);
  } catch (const std::exception& error) {
    std::cerr << "in a child: " << error.what() << '\n';
  } catch (...) {
    std::cerr << "a REQUIRE failed in a child\n";
  }
  std::_Exit(2);
}

Child::~Child() {
  if (pid_ > 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
}

bool Child::succeeded() {
  int status = -1;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return status == 0;
}

void become_ordinary_user() {
  if (geteuid() != 0) return;
  if (setgroups(0, nullptr) != 0 || setgid(kNobody) != 0 || setuid(kNobody) != 0) std::_Exit(3);
  prctl(PR_SET_DUMPABLE, 1);  // as after an exec
}

}  // namespace roced::test
