#include "tools/cluster/supervisor.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "tools/cluster/host.h"
#include "tools/cluster/isolation.h"
#include "tools/cluster/links.h"
#include "tools/cluster/sockets.h"
#include "tools/launch/own_daemon.h"

namespace roced::tools::cluster {
namespace {

// The supervisor's side of a host that is up. The host dies with it.
class RunningHost {
 public:
  RunningHost(uint32_t number, const Shape& shape, const LaunchOptions& options, FailureSummary& failures) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) ipc::throw_errno("socketpair");
    channel_ = ipc::Fd(ends[0]);
    ipc::Fd hosts_end(ends[1]);
    Pipe log;
    pid_ = fork_host();
    if (pid_ == 0) {
      channel_ = {};
      exit_with([&] { return serve_as_host(number, shape, options, std::move(hosts_end), std::move(log.writer)); });
    }
    daemon_.emplace(name_of(number), daemon_socket_of(number), std::move(log.reader), failures);
  }
  RunningHost(const RunningHost&) = delete;
  RunningHost& operator=(const RunningHost&) = delete;
  ~RunningHost() {
    daemon_.reset();
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  pid_t pid() const { return pid_; }
  int channel() const { return channel_.get(); }
  OwnDaemon& daemon() { return *daemon_; }
  void order(Order order) const { ipc::send_message(channel(), static_cast<uint32_t>(order), ""); }

 private:
  pid_t pid_;
  ipc::Fd channel_;
  std::optional<OwnDaemon> daemon_;
};

class Supervisor {
 public:
  Supervisor(const Shape& shape, const LaunchOptions& options, RunRecord& record)
      : shape_(shape),
        options_(options),
        record_(record),
        links_(shape),
        hosts_(shape.hosts),
        boots_(shape.hosts),
        rails_(shape.rails) {
    links_.add_bridges();
    for (uint32_t host = 0; host < shape.hosts; host++) boot(host);
    for (uint32_t host = 0; host < shape.hosts && hosts_[host]->daemon().await_ready(true); host++) prepare(host);
  }

  int run() {
    // The terminal's signals have had no command to reach yet.
    if (const std::optional<int> stopped = signals_.take_stop()) return *stopped;
    hosts_[0]->order(Order::kRunCommand);
    int status = await_command();
    for (uint32_t host = 0; host < hosts_.size(); host++) take_leave(host);
    for (const auto& host : hosts_) {
      if (host) host->order(Order::kShutDown);
    }
    for (const auto& host : hosts_) {
      if (host) host->daemon().log().drain();
    }
    record_.finish(true);
    if (options_.require_traffic) status = judge_traffic(status, frames_);
    if (status != 0) failures_.print();
    return status;
  }

 private:
  void boot(uint32_t host) {
    auto booting = std::make_unique<RunningHost>(host, shape_, options_, failures_);
    links_.plug_in(host, booting->pid());
    if (sides_[host] != 0) apply_partition(host);
    booting->order(Order::kBoot);
    hosts_[host] = std::move(booting);
  }

  void prepare(uint32_t host) {
    const uint32_t earlier = boots_[host]++;
    record_.prepare(hosts_[host]->daemon().socket(), host, name_of(host));
    hosts_[host]->daemon().prepare(options_, earlier * kMaxHosts + host,
                                   name_of(host) + (earlier == 0 ? "" : "-boot" + std::to_string(earlier + 1)));
  }

  // Takes from a host what must outlast it.
  void take_leave(uint32_t host) {
    if (!hosts_[host]) return;
    OwnDaemon& daemon = hosts_[host]->daemon();
    daemon.end_captures();
    record_.collect(daemon.socket(), name_of(host));
    try {
      if (options_.require_traffic) frames_ += frames_received(daemon.socket());
    } catch (const ipc::Error&) {
      // The command may have killed the daemon, and its count with it.
    }
  }

  int await_command() {
    for (;;) {
      std::vector<int> fds{hosts_[0]->channel(), listener_.get(), signals_.fd()};
      for (const auto& host : hosts_) fds.push_back(host ? host->daemon().log().fd() : -1);
      const std::vector<bool> ready = await_input(fds);
      if (ready[0]) break;
      for (uint32_t host = 0; host < hosts_.size(); host++) {
        if (ready[3 + host]) hosts_[host]->daemon().log().relay();
      }
      if (ready[1]) answer(accept_from(listener_));
      signals_.pass_to(hosts_[0]->pid());
    }
    const std::optional<ipc::Message> end = ipc::receive_message(hosts_[0]->channel());
    ipc::require(end.has_value(), EHOSTDOWN, "node0 went down, and the command with it");
    return static_cast<int>(end->head);
  }

  void answer(const ipc::Fd& caller) {
    const std::optional<ipc::Message> request = caller ? ipc::receive_message(caller.get()) : std::nullopt;
    if (!request) return;
    try {
      if (Request{request->head} == Request::kPartition) {
        partition(ipc::body_as<Sides>(*request));
      } else if (Request{request->head} == Request::kSetRail) {
        set_rail(ipc::body_as<RailChange>(*request));
      } else {
        const auto host = ipc::body_as<uint32_t>(*request);
        ipc::require(host != 0 && host < hosts_.size(), EINVAL, "node0 runs the command; choose another host");
        crash(host);
        if (Request{request->head} == Request::kRestart) restart(host);
      }
      ipc::send_message(caller.get(), 0, "");
    } catch (const ipc::Error& error) {
      ipc::send_message(caller.get(), error.code(), error.what());
    }
  }

  void set_rail(const RailChange& change) {
    if (change.rail >= shape_.rails)
      throw ipc::Error(EINVAL, fmt::format("the last rail is {}; see --rails", shape_.rails - 1));
    links_.set_rail(change.rail, rails_[change.rail] = change.state);
  }

  void partition(const Sides& sides) {
    const Sides before = std::exchange(sides_, sides);
    for (uint32_t host = 0; host < hosts_.size(); host++) {
      if (hosts_[host] && (before[host] != 0 || sides[host] != 0)) apply_partition(host);
    }
  }

  void apply_partition(uint32_t host) {
    std::vector<uint32_t> others;
    for (uint32_t other = 0; other < hosts_.size(); other++) {
      if (sides_[host] != 0 && sides_[other] != 0 && sides_[other] != sides_[host]) others.push_back(other);
    }
    links_.cut_off(host, others);
  }

  // The cable goes first. Otherwise the kernel and the daemon would say goodbye to the peers of each dying process.
  void crash(uint32_t host) {
    if (!hosts_[host]) return;
    take_leave(host);
    const std::unique_ptr<RunningHost> dying = std::move(hosts_[host]);
    links_.unplug(host);
    kill(dying->pid(), SIGKILL);
    dying->daemon().log().drain();
  }

  void restart(uint32_t host) {
    boot(host);
    try {
      hosts_[host]->daemon().await_ready(false);
      prepare(host);
      for (uint32_t rail = 0; rail < shape_.rails; rail++) links_.set_rail(rail, rails_[rail]);
    } catch (const ipc::Error&) {
      hosts_[host].reset();
      throw;
    }
  }

  const Shape shape_;
  const LaunchOptions& options_;
  RunRecord& record_;
  Signals signals_;
  Links links_;
  FailureSummary failures_;
  ipc::Fd listener_ = listen_at(kSupervisorSocket);
  std::vector<std::unique_ptr<RunningHost>> hosts_;  // null while one is down
  std::vector<uint32_t> boots_;
  std::vector<RailState> rails_;
  Sides sides_{};
  uint64_t frames_ = 0;  // of the hosts that have been taken leave of
};

}  // namespace

int run_cluster(const Shape& shape, const LaunchOptions& options, RunRecord& record) {
  isolate_cluster(shape);
  return Supervisor(shape, options, record).run();
}

}  // namespace roced::tools::cluster
