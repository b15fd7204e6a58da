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
      runtime_{setup.keys, keys::EventLog(setup.keys, std::move(setup.on_refusal)), setup.number},
      links_(std::move(setup.links)),
      scheduler_(runtime_, sinks_of(links_)),
      receiver_(scheduler_, std::move(setup.on_management)),
      rx_path_(setup.number, setup.hand_off_queues, receiver_, runtime_),
      tx_path_(runtime_, links_, setup.hand_off_queues),
      wakeup_(setup.hand_off_queues.wakeup(setup.number)),
      after_command_(std::move(after_command)) {
  for (const net::LinkQueue& link : links_) {
    if (link.wake_fd() >= 0) wakeup_.watch(link.wake_fd());
  }
  sem_init(&released_, 0, 0);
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
  pthread_setname_np(thread_, ("worker" + std::to_string(runtime_.worker)).c_str());
}

Worker::Posted Worker::hold() {
  return post([this](State /*unused*/) { must_hold_ = true; });
}

Worker::State Worker::borrowed_state() {
  ROCED_ASSERT(borrowed_);
  return state();
}

bool Worker::drain() {
  ROCED_ASSERT(borrowed_);
  runtime_.now = clock_now();
  bool moved = outbox_.send();
  moved |= rx_path_.drain(links_);
  scheduler_.settle();
  runtime_.keys.quiescence().announce(runtime_.worker);
  return tx_path_.send() || moved;
}

void Worker::release() {
  borrowed_ = false;
  sem_post(&released_);
}

Worker::Posted Worker::post(Command command) {
  if (borrowed_) {
    runtime_.now = clock_now();
    command(state());
    runtime_.keys.quiescence().announce(runtime_.worker);
    return {0, true};
  }
  const uint64_t number = commands_.push(std::move(command), clock_now());
  return {number, !wakeup_.wake()};
}

void Worker::run() {
  keys::Quiescence& quiescence = runtime_.keys.quiescence();
  quiescence.go_online(runtime_.worker);
  transport::Time last_work = clock_now();
  transport::Counters& counters = runtime_.counters;
  uint32_t on_old_time = 0;  // passes in a row
  for (bool busy = false, brief = false; running_;) {
    if (brief && on_old_time < kMostOnOldTime) {
      on_old_time++;
    } else {
      const transport::Time before = std::exchange(runtime_.now, clock_now());
      if (std::exchange(busy, false)) counters.busy += runtime_.now - before;
      load_meter_.update(runtime_.now, counters.frames_sent + counters.frames_received);
      on_old_time = 0;
    }
    counters.passes++;
    const uint64_t sent_before = counters.frames_sent;
    const bool useful = step();
    brief = useful && counters.frames_sent - sent_before <= kBriefFrames;
    busy |= useful;
    if (useful) {
      counters.useful_passes++;
      last_work = runtime_.now;
    } else if (idle_ == Idle::kSleep && (runtime_.now - last_work >= kYieldAfter || backoff_.crowded())) {
      rest(runtime_.now - last_work);
    }
  }
  quiescence.go_offline(runtime_.worker);
}

// Returns whether there was anything to do.
bool Worker::step() {
  keys::Quiescence& quiescence = runtime_.keys.quiescence();
  const bool commanded = commands_.has_next();
  bool worked = commanded;
  worked |= poll_doorbells();
  worked |= !outbox_.empty() && outbox_.send();
  worked |= rx_path_.poll(links_);
  quiescence.announce(runtime_.worker);
  worked |= scheduler_.run();
  quiescence.announce(runtime_.worker);
  worked |= tx_path_.send();
  if (commanded) [[unlikely]] {
    commands_.run_next(state());
    after_command_();
    if (std::exchange(must_hold_, false)) TEMP_FAILURE_RETRY(sem_wait(&released_));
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
  return scheduler_.has_active() || !outbox_.empty() || rx_path_.holds_frames() || tx_path_.has_frames();
}

transport::Time Worker::longest_sleep() const {
  const transport::Time deadline = std::min(scheduler_.next_deadline(), tx_path_.next_deadline());
  transport::Time limit =
      deadline == transport::kNever ? deadline : std::max(deadline - runtime_.now, transport::Time{});
  for (const net::LinkQueue& link : links_) limit = std::min(limit, link.longest_sleep());
  return limit;
}

// Goes offline while it is off the processor, so that no revocation waits for it.
void Worker::rest(transport::Time idle_for) {
  const bool sleepy = idle_for >= kSleepAfter && !has_work_in_hand();
  if (sleepy) wakeup_.announce(true);
  if (!sleepy || (!step() && !has_work_in_hand())) {
    runtime_.keys.quiescence().go_offline(runtime_.worker);
    if (sleepy) {
      wakeup_.wait(longest_sleep());
      runtime_.counters.asleep += clock_now() - runtime_.now;
    } else {
      backoff_.yield();
    }
    runtime_.keys.quiescence().go_online(runtime_.worker);
  }
  if (sleepy) wakeup_.announce(false);
}

}  // namespace roced::worker
