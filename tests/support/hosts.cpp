#include "tests/support/hosts.h"

#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

namespace roced::test {
namespace {

using namespace std::chrono_literals;

std::string contents(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::filesystem::path namespace_of(pid_t pid) {
  return std::filesystem::read_symlink("/proc/" + std::to_string(pid) + "/ns/net");
}

bool found_nobody_listening(const Output& client) {
  // perftest prints RDMA_CM_EVENT_REJECTED by its number, and rping can exit with 0 after it.
  return std::ranges::any_of(
      std::array{"Couldn't connect to", "Connection refused", "EVENT_REJECTED, error 8", "blka 8"},
      [&](const char* sign) { return client.text.find(sign) != std::string::npos; });
}

}  // namespace

bool can_make_hosts() {
  static const bool able = geteuid() == 0 && shell("unshare -n true").status == 0;
  if (!able) skip("network namespaces need root");
  return able;
}

Job::~Job() {
  if (runner_) kill(-runner_->pid(), SIGKILL);
}

bool Job::done() const { return contents(path_ + ".status").ends_with('\n'); }
std::string Job::text() const { return contents(path_ + ".out"); }

Output Job::wait() const {
  const auto deadline = std::chrono::steady_clock::now() + 90s;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) return {-1, text() + "\n(it did not finish)"};
    std::this_thread::sleep_for(5ms);
  }
  return {std::stoi(contents(path_ + ".status")), text()};
}

std::string Machine::run(const std::string& script) {
  const Output output = start(script).wait();
  INFO(script << "\n" << output.text);
  REQUIRE(output.status == 0);
  return output.text;
}

std::string Machine::write_script(const std::string& script) {
  std::string name = "job" + std::to_string(++jobs_);
  std::ofstream(directory_ / name + ".sh") << "set -eo pipefail\nPATH=$PATH:/usr/sbin:/sbin\n" << script << '\n';
  return name;
}

Host::Host()
    : holder_([] {
        alarm(0);
        return unshare(CLONE_NEWNET) == 0 && pause() == 0;
      }) {
  REQUIRE(eventually([&] { return namespace_of(holder_.pid()) != namespace_of(getpid()); }));
  run("ip link set lo up; sysctl -q net.ipv6.conf.default.accept_dad=0");
}

Job Host::start(const std::string& script) {
  const std::string path = directory_ / write_script(script);
  // If the test is killed, the runner takes all of the job's processes with it.
  const std::string command = "trap 'kill -KILL 0' TERM; " + enter() + "bash " + path + ".sh >" + path +
                              ".out 2>&1 </dev/null & wait $!; echo $? >" + path + ".status";
  auto runner = std::make_unique<Child>([&] {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    alarm(0);
    if (daemon) daemon->use();
    return execl("/bin/sh", "sh", "-c", command.c_str(), nullptr) == 0;
  });
  setpgid(runner->pid(), runner->pid());
  return Job(path, std::move(runner));
}

void Host::plug(const std::string& name, Host& other, const std::string& other_name) {
  run("ip link add " + name + " up type veth peer name " + other_name + " netns " +
      std::to_string(other.holder_.pid()) + "; " + other.enter() + "ip link set " + other_name + " up");
}

Daemon& Host::start_daemon(const std::string& flags, const std::string& launcher) {
  daemon.reset();
  daemon = std::make_unique<Daemon>(flags, enter() + launcher + " " + kRoced);
  return *daemon;
}

uint64_t Host::kernel_count(const std::string& name) {
  return std::stoull(run("nstat -asz " + name + " | awk 'NR == 2 { print $2 }'"));
}

uint64_t Host::rule_count(const std::string& comment) {
  return std::stoull(run("nft list ruleset | sed -n 's/.*counter packets \\([0-9]*\\) .*\"" + comment + "\"/\\1/p'"));
}

std::string run_pair(Machine& server, const std::string& serve, Machine& client, const std::string& call) {
  const Job serving = server.start(serve);
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  Output called = client.start(call).wait();
  while (found_nobody_listening(called) && !serving.done() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(200ms);
    called = client.start(call).wait();
  }
  INFO("the client: " << call << "\n" << called.text);
  if (called.status != 0) std::this_thread::sleep_for(2s);  // for the server to give its side
  const Output served = called.status == 0 ? serving.wait() : Output{0, serving.text()};
  INFO("the server: " << serve << "\n" << served.text);
  REQUIRE(called.status == 0);
  REQUIRE(served.status == 0);
  return served.text + called.text;
}

}  // namespace roced::test
