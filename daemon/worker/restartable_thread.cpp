#include "daemon/worker/restartable_thread.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include <map>

#include "daemon/net/dpdk/eal.h"

namespace roced::worker {
namespace {

using namespace std::chrono_literals;

constexpr transport::Time kLongestTick = 10ms;
constexpr uint32_t kQuietTicks = 50;   // without a transfer, before the watcher sleeps
constexpr int kTimeoutsOfOneUser = 2;  // so one program that hangs does not cost its user the others

// Whether a thread is waiting for something other than a processor. Nothing if that cannot be found out.
std::optional<bool> is_blocked(pid_t thread) {
  const ipc::Fd file(open(("/proc/self/task/" + std::to_string(thread) + "/stat").c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 64> start{};
  if (read(file.get(), start.data(), start.size() - 3) <= 0) return std::nullopt;
  const char* name_end = std::strrchr(start.data(), ')');
  return name_end != nullptr && (name_end[2] == 'S' || name_end[2] == 'D');
}

transport::Time processor_time(pthread_t thread) {
  clockid_t clock{};
  timespec time{};
  if (pthread_getcpuclockid(thread, &clock) == 0) clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

// One thread's time under the loop, and all that the thread may touch once it has been abandoned.
struct RestartableThread::ThreadState {
  static constexpr uint64_t kBeingAbandoned = UINT64_MAX - 1, kAbandoned = UINT64_MAX;

  std::atomic<uint64_t> call = 0;  // odd during a transfer, which the next three describe
  std::atomic<memory::ClientProcess*> client = nullptr;
  std::atomic<memory::ClientUser*> user = nullptr;
  std::atomic<uint64_t> pass = 0;
  std::atomic<pid_t> thread = 0;
  std::shared_ptr<memory::ClientProcess> timed_out;
  std::shared_ptr<const ipc::Fd> alarm;

  // A transfer that is not of the copy batch's bytes goes through the second, since a frame's buffer is soon reused.
  alignas(64) std::array<uint8_t, transport::CopyBatch::kBytes> copy_batch;
  alignas(64) std::array<uint8_t, memory::Transfer::kMaxBytes> bounce;
};

RestartableThread::RestartableThread(Setup setup, transport::Context& context, std::function<void()> loop)
    : setup_(std::move(setup)), context_(context), loop_(std::move(loop)) {
  sem_init(&wanted_, 0, 0);
  const int error = start_thread();
  if (error == EINVAL && setup_.core) {
    throw ipc::Error(error, "--cores: core " + std::to_string(*setup_.core) + " is not available to this process");
  }
  if (error != 0) throw ipc::Error(error, "cannot start a worker: " + std::generic_category().message(error));
  if (setup_.timeout != transport::Time{}) watcher_ = std::thread([this] { watch(); });
}

RestartableThread::~RestartableThread() {
  stopping_ = true;
  sem_post(&wanted_);
  if (watcher_.joinable()) watcher_.join();
  pthread_join(thread_, nullptr);
  sem_destroy(&wanted_);
}

int RestartableThread::start_thread() {
  state_ = std::make_shared<ThreadState>();
  state_->alarm = setup_.alarm;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (setup_.core) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(*setup_.core, &cores);
    pthread_attr_setaffinity_np(&attributes, sizeof cores, &cores);
  }
  const auto body = [](void* self) -> void* {
    const std::shared_ptr<ThreadState> state = static_cast<RestartableThread*>(self)->state_;
    static_cast<RestartableThread*>(self)->thread_main(*state);
    return nullptr;
  };
  const int error = pthread_create(&thread_, &attributes, body, this);
  pthread_attr_destroy(&attributes);
  if (error == 0) pthread_setname_np(thread_, ("worker" + std::to_string(context_.worker)).c_str());
  return error;
}

void RestartableThread::thread_main(ThreadState& state) {
  state.thread = gettid();
  prctl(PR_SET_TIMERSLACK, 1000UL);
  if (lcore_) net::succeed_thread(*lcore_);
  if (!lcore_) lcore_ = net::register_thread();
  if (setup_.timeout != transport::Time{}) current = this;
  context_.copy_batch.use_buffer(state.copy_batch);
  pieces_moved_ = 0;
  for (uint64_t call = 1; loop_.resume(); call += 2) {
    const memory::Transfer transfer = *transfer_;
    state.client.store(transfer.process.client, std::memory_order_relaxed);
    state.user.store(transfer.process.client->user.get(), std::memory_order_relaxed);
    state.pass.store(context_.counters.passes, std::memory_order_relaxed);
    state.call = call;
    if (!watching_ && !watching_.exchange(true)) sem_post(&wanted_);
    const size_t moved = transfer.call_kernel();
    if (uint64_t expected = call; !state.call.compare_exchange_strong(expected, call + 1)) {
      state.call.wait(ThreadState::kBeingAbandoned);
      state.timed_out->stuck_call_returned();
      eventfd_write(state.alarm->get(), 1);
      return;
    }
    pieces_moved_ = moved;
  }
}

size_t RestartableThread::step_down(const memory::Transfer& transfer) {
  transfer_ = &transfer;
  loop_.suspend();
  return pieces_moved_;
}

size_t RestartableThread::run(const memory::Transfer& transfer) {
  ThreadState& state = *state_;
  const auto is_in_batch = [&](const memory::Transfer::Piece& piece) {
    return reinterpret_cast<uintptr_t>(piece.own) - reinterpret_cast<uintptr_t>(state.copy_batch.data()) <
           state.copy_batch.size();
  };
  if (std::ranges::all_of(transfer.pieces, is_in_batch)) return step_down(transfer);

  memory::Transfer bounced = transfer;
  uint8_t* next = state.bounce.data();
  for (memory::Transfer::Piece& piece : bounced.pieces) {
    if (transfer.writing) std::memcpy(next, piece.own, piece.bytes);
    piece.own = std::exchange(next, next + piece.bytes);
  }
  const size_t moved = step_down(bounced);
  for (size_t i = 0; i < moved && !transfer.writing; i++)
    std::memcpy(transfer.pieces[i].own, bounced.pieces[i].own, bounced.pieces[i].bytes);
  return moved;
}

// It counts ticks, not time, so a daemon that was stopped or starved of the processor blames nobody for that.
void RestartableThread::watch() {
  pthread_setname_np(pthread_self(), ("watcher" + std::to_string(context_.worker)).c_str());
  const transport::Time tick = std::min(kLongestTick, setup_.timeout / 10);
  std::map<const void*, transport::Time> held_for;  // by client, and by user
  uint64_t last_call = 0, pass = 0;
  transport::Time last_running{};
  for (uint32_t quiet = kQuietTicks; !stopping_; std::this_thread::sleep_for(tick)) {
    const uint64_t call = state_->call;
    const bool same_call = call == std::exchange(last_call, call);
    if (call % 2 == 0) {
      quiet = same_call ? quiet + 1 : 0;
      if (quiet > kQuietTicks) await_transfers(call);
      continue;
    }
    memory::ClientProcess* client = state_->client;
    const memory::ClientUser* user = state_->user;
    const bool same_pass = state_->pass == std::exchange(pass, state_->pass);
    if (!same_pass) held_for.clear();
    const transport::Time running = processor_time(thread_), ran = running - std::exchange(last_running, running);
    const bool blocked = is_blocked(state_->thread).value_or(same_call);
    const transport::Time held = blocked ? tick : same_pass ? std::clamp(ran, {}, tick) : transport::Time{};
    if (held == transport::Time{} || state_->call != call) continue;
    const bool whole_user = user != nullptr && (held_for[user] += held) >= kTimeoutsOfOneUser * setup_.timeout;
    if ((held_for[client] += held) >= setup_.timeout || whole_user) abandon_thread(call, client, whole_user);
  }
}

void RestartableThread::await_transfers(uint64_t last_call) {
  watching_ = false;
  if (state_->call == last_call) TEMP_FAILURE_RETRY(sem_wait(&wanted_));
}

void RestartableThread::abandon_thread(uint64_t call, memory::ClientProcess* client, bool whole_user) {
  if (!state_->call.compare_exchange_strong(call, ThreadState::kBeingAbandoned)) return;
  // The loop stands still with its grant in hand, so the client is still there.
  state_->timed_out = client->shared_from_this();
  client->mark_timed_out();
  if (whole_user) client->user->timed_out = true;
  state_->call = ThreadState::kAbandoned;
  state_->call.notify_one();
  eventfd_write(setup_.alarm->get(), 1);
  pthread_detach(thread_);
  while (start_thread() != 0) std::this_thread::sleep_for(kLongestTick);
}

}  // namespace roced::worker
