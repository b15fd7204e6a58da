#include "tools/faults/sweep.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <iostream>

#include "ipc/support/units.h"
#include "tools/launch/socket_folder.h"
#include "tools/observe/json.h"
#include "tools/parsed_option.h"
#include "tools/run.h"

namespace roced::tools {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Counts = std::map<std::string, uint64_t>;

constexpr uint64_t kMostRepeated = 4;

struct Outcome {  // NOLINT(bugprone-exception-escape): it is wrong about Json's constructor
  int status = 0;
  bool hung = false, fired = false;
  Counts left;
  Json census;
};

struct Trial {
  std::string rule, process;
  bool releases;
};

struct Stopped {
  int status;
};

class Sweep {
 public:
  Sweep(const SweepOptions& options, const LaunchOptions& launch,
        const std::function<int(const LaunchOptions&, RunRecord&)>& run)
      : options_(options), launch_(launch), run_(run) {
    for (const std::string& call : options.calls) calls_.insert(parse_rule("call=" + call + ",count").rule.kinds);
    parse_rule("call=any,errno=" + options.error);
  }

  int run() {
    const Clock::time_point start = Clock::now();
    usual_ =
        run_once("call=any,count", true, options_.timeout_ns ? std::chrono::nanoseconds(*options_.timeout_ns) : 24h);
    if (usual_.status != 0 || usual_.hung) {
      std::cerr << std::ifstream(folder_.file("log")).rdbuf();
      throw ipc::Error(EIO, "the command must pass when no call fails, and " +
                                (usual_.hung ? "it hung" : fmt::format("its status was {}", usual_.status)));
    }
    const Clock::duration limit =
        options_.timeout_ns ? std::chrono::nanoseconds(*options_.timeout_ns) : 5s + 10 * (Clock::now() - start);
    const std::vector<Trial> trials = plan();
    ipc::require(!trials.empty(), ENOENT, "the command made no call that could be failed");
    fmt::print(stderr, "roce: failing {} calls in turn{}\n", trials.size(),
               left_out_ == 0 ? "" : fmt::format(", and leaving out {} repeats (see --most)", left_out_));
    for (const Trial& trial : trials) judge(trial, run_once(trial.rule, false, limit));
    std::vector<std::string> parts;
    for (const auto& [verdict, count] : verdicts_) parts.push_back(fmt::format("{} {}", count, verdict));
    fmt::print("{} runs: {}\n", trials.size(), fmt::join(parts, ", "));
    return has_findings_ ? 1 : 0;
  }

 private:
  std::vector<Trial> plan() {
    std::vector<Trial> trials;
    for (const Json& process : usual_.census) {
      const std::string host = process.at("host");
      for (uint32_t number = 0; number < ipc::kCalls.size(); number++) {
        if (!calls_.empty() && !calls_.contains(number) && !calls_.contains(ipc::Rule::kAny)) continue;
        const ipc::CallInfo& call = ipc::kCalls[number];
        const uint64_t made = process.at("calls").value(std::string(call.name), uint64_t{0});
        const uint64_t count =
            std::min(made, options_.most.value_or(call.kind == ipc::CallInfo::kRepeated ? kMostRepeated : made));
        left_out_ += made - count;
        for (uint64_t nth = 1; nth <= count; nth++) {
          trials.push_back({fmt::format("call={},nth={},errno={},{}nth-process={}", call.name, nth, options_.error,
                                        host.empty() ? "" : "host=" + host + ",", text(process.at("nth"))),
                            process.at("name"), call.kind == ipc::CallInfo::kReleases});
        }
      }
    }
    return trials;
  }

  // As in "CQs: 1, PDs: 2".
  std::string leaks_of(const Outcome& outcome) const {
    std::vector<std::string> parts;
    for (const auto& [kind, count] : outcome.left) {
      const uint64_t usual = usual_.left.contains(kind) ? usual_.left.at(kind) : 0;
      if (count > usual) parts.push_back(fmt::format("{}: {}", kind, count - usual));
    }
    return fmt::format("{}", fmt::join(parts, ", "));
  }

  // What a failed destroy leaves is no fault of the program's.
  void judge(const Trial& trial, const Outcome& outcome) {
    constexpr int kBySignal = 128;
    const std::string leaks = trial.releases || options_.ignores_leaks ? "" : leaks_of(outcome);
    const bool crashed = outcome.status > kBySignal && outcome.status < kBySignal + NSIG;
    const bool bad = outcome.hung || crashed || (outcome.fired && !leaks.empty());
    const char* verdict = outcome.hung          ? "hung"
                          : crashed             ? "crashed"
                          : bad                 ? "leaked"
                          : !outcome.fired      ? "did not reach the call"
                          : outcome.status != 0 ? "failed cleanly"
                                                : "passed";
    verdicts_[verdict]++;
    if (!bad) return;
    has_findings_ = true;
    const std::string detail = outcome.hung ? "" : crashed ? strsignal(outcome.status - kBySignal) : leaks;
    fmt::print("{:<7}  --fault {}  in {}{}\n", verdict, trial.rule, trial.process,
               detail.empty() ? "" : " (" + detail + ")");
    std::fflush(stdout);
  }

  // In a child, which leads a session of its own.
  int run_here(const std::string& rule, bool takes_census) const {
    setsid();
    dup2(ipc::Fd(open("/dev/null", O_RDONLY | O_CLOEXEC)).get(), STDIN_FILENO);
    const ipc::Fd log(open(folder_.file("log").c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(log.get(), stream);
    std::ofstream result(folder_.file("result"));
    setenv("TMPDIR", scratch().c_str(), 1);               // so that nothing is left if the run is killed
    prepend_to_list("ASAN_OPTIONS", "abort_on_error=1");  // so that what it finds counts as a crash
    LaunchOptions launch = launch_;
    launch.rules.push_back(parse_rule(rule));
    RunRecord record(launch, takes_census);
    const int status = run_(launch, record);
    Json census = Json::array();
    for (const RunRecord::Census& one : record.census)
      census.push_back({{"host", one.host}, {"name", one.process}, {"nth", one.nth_process}, {"calls", one.calls}});
    result << Json{{"fired", record.totals.rules[launch.rules.size()].fired != 0},
                   {"left", record.totals.left},
                   {"census", census}};
    return status;
  }

  Outcome run_once(const std::string& rule, bool takes_census, Clock::duration limit) {
    std::filesystem::create_directory(scratch());
    std::filesystem::permissions(scratch(), std::filesystem::perms(01777));
    const pid_t child = spawn([&] { return run_here(rule, takes_census); });
    Outcome outcome;
    std::optional<int> stopped;
    // It is not reaped until its group has been killed, so that the number is still its own.
    siginfo_t ended{};
    for (const Clock::time_point deadline = Clock::now() + limit;
         !stopped && !outcome.hung && waitid(P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 &&
         ended.si_pid == 0;) {
      await_input({signals_.fd()}, 50);
      stopped = signals_.take_stop();
      outcome.hung = Clock::now() >= deadline;
    }
    if (kill(-child, SIGKILL) != 0) kill(child, SIGKILL);
    int status = 0;
    waitpid(child, &status, 0);
    if (stopped) throw Stopped{*stopped};
    outcome.status = shell_status(status);
    const Json result = Json::parse(std::ifstream(folder_.file("result")), nullptr, false);
    if (!result.is_object()) return outcome;
    outcome.fired = result.at("fired");
    outcome.left = result.at("left").get<Counts>();
    outcome.census = result.at("census");
    return outcome;
  }

  std::string scratch() const { return folder_.file("t"); }

  const SweepOptions& options_;
  const LaunchOptions& launch_;
  const std::function<int(const LaunchOptions&, RunRecord&)>& run_;
  Signals signals_;
  const SocketFolder folder_;
  std::set<uint32_t> calls_;
  Outcome usual_;
  uint64_t left_out_ = 0;
  Counts verdicts_;
  bool has_findings_ = false;
};

}  // namespace

void add_sweep_options(CLI::App& command, SweepOptions& options) {
  command.add_option("--calls", options.calls, "Fail only these calls")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("CALL,...");
  command.add_option("--errno", options.error, "What they fail with")->type_name("NAME")->capture_default_str();
  add_parsed(command, "--most", "N", options.most, ipc::parse_number,
             "Of each call in each process, fail only the first N (default: all, but 4 of posts, polls and waits)");
  add_parsed(command, "--timeout", "TIME", options.timeout_ns, ipc::parse_nanoseconds,
             "When a run counts as hung (default: 5s more than ten times the first run)");
  command.add_flag("--ignore-leaks", options.ignores_leaks, "Do not list runs that only left objects behind");
}

int sweep(const SweepOptions& options, const LaunchOptions& launch,
          const std::function<int(const LaunchOptions&, RunRecord&)>& run) {
  try {
    return Sweep(options, launch, run).run();
  } catch (const Stopped& stopped) {
    return stopped.status;
  }
}

}  // namespace roced::tools
