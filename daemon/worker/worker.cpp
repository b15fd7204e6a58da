#include "daemon/worker/worker.h"

#include <sched.h>
#include <sys/prctl.h>

#include "daemon/net/eal.h"

namespace roced::worker {
namespace {

// With Idle::kSleep the core may be shared, perhaps with the very client that the worker is waiting for.
constexpr transport::Time kYieldAfter = std::chrono::microseconds(10);
constexpr transport::Time kSleepAfter = Scheduler::kLinger;

std::vector<transport::FrameSink*> sinks_of(std::vector<net::LinkQueue>& links) {
  std::vector<transport::FrameSink*> sinks;
  sinks.reserve(links.size());
  for (net::LinkQueue& link : links) sinks.push_back(&link.sink());
  return sinks;
}

}  // namespace

Worker::Worker(Setup setup)
    : core_(setup.core),
      idle_(setup.idle),
      context_{setup.keys, keys::Recorder(setup.keys, std::move(setup.on_refusal)), setup.number},
      links_(std::move(setup.links)),
      scheduler_(context_, sinks_of(links_)),
      intake_(setup.number, setup.exchange, scheduler_),
      sleeper_(setup.exchange.sleeper(setup.number)) {
  sem_init(&command_done_, 0, 0);
  thread_ = std::thread([this] { run(); });
  pthread_setname_np(thread_.native_handle(), ("worker" + std::to_string(setup.number)).c_str());
  if (!core_) return;
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(*core_, &cores);
  if (const int error = pthread_setaffinity_np(thread_.native_handle(), sizeof cores, &cores); error != 0) {
    stop();
    throw ipc::Error(error, "--cores: core " + std::to_string(*core_) + " is not available to this process");
  }
}

Worker::~Worker() { stop(); }

void Worker::stop() {
  call([this](State /*unused*/) { running_ = false; });
  thread_.join();
  sem_destroy(&command_done_);
}

void Worker::call(const std::function<void(State)>& command) {
  commands_.push(&command);
  sleeper_.wake();
  TEMP_FAILURE_RETRY(sem_wait(&command_done_));
}

void Worker::run() {
  net::register_thread();
  prctl(PR_SET_TIMERSLACK, 1000UL);
  keys::Quiescence& quiescence = context_.keys.quiescence();
  quiescence.go_online(context_.worker);
  transport::Time last_work = clock_now();
  while (running_) {
    context_.now = clock_now();
    if (step()) {
      last_work = context_.now;
    } else if (idle_ == Idle::kSleep && (context_.now - last_work >= kYieldAfter || yielder_.crowded())) {
      rest(context_.now - last_work);
    }
  }
  quiescence.go_offline(context_.worker);
}

// Returns whether there was anything to do.
bool Worker::step() {
  keys::Quiescence& quiescence = context_.keys.quiescence();
  bool worked = run_command();
  worked |= poll_doorbells();
  worked |= intake_.poll(links_);
  quiescence.announce(context_.worker);
  worked |= scheduler_.run();
  quiescence.announce(context_.worker);
  worked |= flush_links();
  return worked;
}

bool Worker::run_command() {
  const std::function<void(State)>* command = nullptr;
  if (!commands_.pop(command)) return false;
  (*command)({context_, scheduler_, sleeper_, intake_});
  sem_post(&command_done_);
  return true;
}

bool Worker::poll_doorbells() {
  bool rung = false;
  for (ipc::Doorbell* doorbell : sleeper_.doorbells()) {
    if (!doorbell->rung()) continue;
    doorbell->drain([&](uint32_t slot) { scheduler_.doorbell(slot); });
    rung = true;
  }
  return rung;
}

bool Worker::flush_links() {
  uint32_t sent = 0;
  for (net::LinkQueue& link : links_) sent += link.has_output() ? link.flush() : 0;
  context_.counters.frames_sent += sent;
  return sent != 0;
}

bool Worker::has_work_in_hand() const {
  return scheduler_.has_active() || intake_.holds_frames() || std::ranges::any_of(links_, &net::LinkQueue::has_output);
}

// Goes offline while it is off the processor, so that no revocation waits for it.
void Worker::rest(transport::Time idle_for) {
  const bool sleepy = idle_for >= kSleepAfter && !has_work_in_hand();
  if (sleepy) sleeper_.announce(true);
  if (!sleepy || (!step() && !has_work_in_hand())) {
    context_.keys.quiescence().go_offline(context_.worker);
    if (sleepy) {
      const transport::Time deadline = scheduler_.next_deadline();
      sleeper_.wait(deadline == transport::kNever ? deadline : std::max(deadline - context_.now, transport::Time{}));
    } else {
      yielder_.yield();
    }
    context_.keys.quiescence().go_online(context_.worker);
  }
  if (sleepy) sleeper_.announce(false);
}

}  // namespace roced::worker
