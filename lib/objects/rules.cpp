#include "lib/objects/rules.h"

#include <sys/mman.h>

#include "ipc/support/uncancellable.h"
#include "lib/memory/blocked_signals.h"
#include "lib/objects/qp.h"

namespace roced::lib {
namespace {

const ipc::RuleFlags kNoRules{};

// Other threads may be using an old one, so none is ever freed.
struct TraceOfRun {
  ipc::Trace trace;
  uint32_t pid;
};
std::atomic<const TraceOfRun*> trace_of_run = nullptr;

struct Watch {
  std::mutex mutex;
  uint64_t instance = 0;  // of the daemon
  std::string socket;
  std::unique_ptr<ipc::Connection> connection;  // made when there is first something to ask
};

std::atomic<bool> has_watched = false;
thread_local int nested_calls = 0;

// A child is another process to the daemon, so it starts afresh. Until then it goes by its parent's flags.
Watch& watch() {
  static Watch* const own = [] {
    pthread_atfork(nullptr, nullptr, [] {
      Watch& parents = watch();
      new (&parents.mutex) std::mutex;
      parents.instance = 0;
      has_watched = false;
      if (ipc::Connection* connection = parents.connection.release()) connection->abandon();
    });
    return new Watch;
  }();
  return *own;
}

// The new page takes the old one's place, since other threads may be reading that.
void map_flags(int fd) {
  void* old = rule_flags == &kNoRules ? nullptr : const_cast<ipc::RuleFlags*>(rule_flags.load());
  void* page = mmap(old, sizeof(ipc::RuleFlags), PROT_READ, MAP_SHARED | (old != nullptr ? MAP_FIXED : 0), fd, 0);
  if (page == MAP_FAILED) ipc::throw_errno("mmap");
  rule_flags = static_cast<const ipc::RuleFlags*>(page);
}

// Runs `body` without changing errno.
template <class Body>
void quietly(Body body) {
  const ipc::Uncancellable whole;
  const int before = errno;
  errno_of(body);
  errno = before;
}

}  // namespace

std::atomic<const ipc::RuleFlags*> rule_flags = &kNoRules;

void watch_rules(ipc::Connection& daemon, const std::string& socket) {
  quietly([&] {
    Watch& own = watch();
    const std::lock_guard lock(own.mutex);
    has_watched = true;
    if (own.instance == daemon.welcome().instance) return;
    own.connection.reset();
    own.socket = socket;
    std::vector<ipc::Fd> fds;
    const ipc::RulesWatched watched = daemon.call(ipc::WatchRules{}, {}, &fds);
    map_flags(only_fd(fds).get());
    trace_of_run =
        fds.size() < 2 ? nullptr : new TraceOfRun{{fds[1].get(), static_cast<uint8_t>(watched.host)}, watched.pid};
    own.instance = daemon.welcome().instance;
  });
}

ipc::Ruling ask_rules(const ipc::AskRules& question) {
  ipc::Ruling ruling{};
  quietly([&] {
    const BlockedSignals blocked;  // a handler may make calls too
    Watch& own = watch();
    const std::lock_guard lock(own.mutex);
    if (!own.connection) own.connection = std::make_unique<ipc::Connection>(own.socket);
    ruling = own.connection->call(question);
  });
  return ruling;
}

void trace(ipc::TraceEvent event) {
  const TraceOfRun* run = trace_of_run.load(std::memory_order_acquire);
  if (run == nullptr) return;
  event.pid = run->pid;
  run->trace.add(event);
}

}  // namespace roced::lib

using namespace roced;
using namespace roced::lib;

int ibv_roced_injected_error(uint32_t call, const ibv_device* device, const ibv_qp* qp) {
  if (nested_calls != 0 || (device != nullptr && !is_ours(device))) return 0;
  // A call with no device may be a process's first.
  if (device == nullptr && !has_watched.exchange(true)) {
    quietly([] {
      const std::string socket = ipc::find_socket_path();
      ipc::Connection daemon(socket);
      watch_rules(daemon, socket);
    });
  }
  if (rule_flags.load()->calls[call] == 0) return 0;
  ipc::AskRules question{{}, ipc::Rule::Subject::kCall, call};
  if (device != nullptr) question.device = static_cast<const Device*>(device)->number;
  if (qp != nullptr) {
    question.qpn = qp->qp_num;
    question.nth_qp = Qp::of(const_cast<ibv_qp*>(qp)).nth;
  }
  return static_cast<int>(ask_rules(question).error);
}

void ibv_roced_nest_calls(int change) { nested_calls += change; }
