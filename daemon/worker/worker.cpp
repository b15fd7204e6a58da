#include "daemon/worker/worker.h"

#include <sys/prctl.h>

#include "daemon/net/dpdk/eal.h"
#include "ipc/support/assert.h"

namespace roced::worker {
namespace {

// With Idle::kSleep the core may be shared, perhaps with the very client that the worker is waiting for.
constexpr transport::Time kYieldAfter = std::chrono::microseconds(10);
constexpr transport::Time kSleepAfter = Scheduler::kLinger;
// Reading the clock is a quarter of a brief pass, so the passes that follow one keep its time.
constexpr uint32_t kBriefFrames = 2, kMostOnOldTime = 2;

std::vector<transport::FrameSink*> sinks_of(std::vector<net::LinkQueue>& links) {
  std::vector<transport::FrameSink*> sinks;
  sinks.reserve(links.size());
  for (net::LinkQueue& link : links) sinks.push_back(&link.sink());
  return sinks;
}

}  // namespace

Worker::Worker(Setup setup, std::function<void()> after_command)
    : core_(setup.core),
      idle_(setup.idle),
      context_{setup.keys, keys::EventLog(setup.keys, std::move(setup.on_refusal)), setup.number},
      links_(std::move(setup.links)),
      scheduler_(context_, sinks_of(links_), std::move(setup.on_management)),
      rx_path_(setup.number, setup.hand_off_queues, scheduler_, context_),
      tx_path_(context_, links_, setup.hand_off_queues),
      wakeup_(setup.hand_off_queues.wakeup(setup.number)),
      after_command_(std::move(after_command)) {
  for (const net::LinkQueue& link : links_) {
    if (link.wake_fd() >= 0) wakeup_.watch(link.wake_fd());
  }
  start_thread();
}

Worker::~Worker() {
  post([this](State /*unused*/) { running_ = false; });
  pthread_join(thread_, nullptr);
}

void Worker::start_thread() {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (core_) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(*core_, &cores);
    pthread_attr_setaffinity_np(&attributes, sizeof cores, &cores);
  }
  const auto body = [](void* self) -> void* {
    prctl(PR_SET_TIMERSLACK, 1000UL);
    net::register_thread();
    static_cast<Worker*>(self)->run();
    return nullptr;
  };
  const int error = pthread_create(&thread_, &attributes, body, this);
  pthread_attr_destroy(&attributes);
  if (error == EINVAL && core_)
    throw ipc::Error(error, "--cores: core " + std::to_string(*core_) + " is not available to this process");
  if (error != 0) throw ipc::Error(error, "cannot start a worker: " + std::generic_category().message(error));
  pthread_setname_np(thread_, ("worker" + std::to_string(context_.worker)).c_str());
}

Worker::Posted Worker::post(Command command) {
  const uint64_t number = commands_.push(std::move(command), clock_now());
  return {number, !wakeup_.wake()};
}

void Worker::run() {
  keys::Quiescence& quiescence = context_.keys.quiescence();
  quiescence.go_online(context_.worker);
  transport::Time last_work = clock_now();
  transport::Counters& counters = context_.counters;
  uint32_t on_old_time = 0;  // passes in a row
  for (bool busy = false, brief = false; running_;) {
    if (brief && on_old_time < kMostOnOldTime) {
      on_old_time++;
    } else {
      const transport::Time before = std::exchange(context_.now, clock_now());
      if (std::exchange(busy, false)) counters.busy += context_.now - before;
      load_meter_.update(context_.now, counters.frames_sent + counters.frames_received);
      on_old_time = 0;
    }
    counters.passes++;
    const uint64_t sent_before = counters.frames_sent;
    const bool useful = step();
    brief = useful && counters.frames_sent - sent_before <= kBriefFrames;
    busy |= useful;
    if (useful) {
      counters.useful_passes++;
      last_work = context_.now;
    } else if (idle_ == Idle::kSleep && (context_.now - last_work >= kYieldAfter || backoff_.crowded())) {
      rest(context_.now - last_work);
    }
  }
  quiescence.go_offline(context_.worker);
}

// Returns whether there was anything to do.
bool Worker::step() {
  keys::Quiescence& quiescence = context_.keys.quiescence();
  const bool commanded = commands_.has_next();
  bool worked = commanded;
  worked |= poll_doorbells();
  worked |= rx_path_.poll(links_);
  quiescence.announce(context_.worker);
  worked |= scheduler_.run();
  quiescence.announce(context_.worker);
  worked |= tx_path_.flush();
  if (commanded) [[unlikely]] {
    commands_.run_next({context_, scheduler_, wakeup_, rx_path_, tx_path_});
    after_command_();
  }
  return worked;
}

bool Worker::poll_doorbells() {
  bool rung = false;
  for (const auto [doorbell, own_slots] : wakeup_.doorbells()) {
    if (!doorbell->rung()) continue;
    doorbell->drain(*own_slots, [&](uint32_t slot) { scheduler_.doorbell(slot); });
    rung = true;
  }
  return rung;
}

bool Worker::has_work_in_hand() const {
  return scheduler_.has_active() || rx_path_.holds_frames() || tx_path_.has_frames();
}

transport::Time Worker::longest_sleep() const {
  const transport::Time deadline = std::min(scheduler_.next_deadline(), tx_path_.next_deadline());
  transport::Time limit =
      deadline == transport::kNever ? deadline : std::max(deadline - context_.now, transport::Time{});
  for (const net::LinkQueue& link : links_) limit = std::min(limit, link.longest_sleep());
  return limit;
}

// Goes offline while it is off the processor, so that no revocation waits for it.
void Worker::rest(transport::Time idle_for) {
  const bool sleepy = idle_for >= kSleepAfter && !has_work_in_hand();
  if (sleepy) wakeup_.announce(true);
  if (!sleepy || (!step() && !has_work_in_hand())) {
    context_.keys.quiescence().go_offline(context_.worker);
    if (sleepy) {
      wakeup_.wait(longest_sleep());
      context_.counters.asleep += clock_now() - context_.now;
    } else {
      backoff_.yield();
    }
    context_.keys.quiescence().go_online(context_.worker);
  }
  if (sleepy) wakeup_.announce(false);
}

}  // namespace roced::worker
