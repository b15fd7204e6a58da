// ibv_poll_cq, and the iterator of ibv_cq_ex.
#include "lib/datapath/daemon_gone.h"
#include "lib/objects/inspection.h"
#include "lib/objects/strict_queues.h"

namespace roced::lib {
namespace {

template <class Take>
[[gnu::noinline]] int drain_watched(Cq& cq, int room, Take take) {
  int count = 0;
  for (ipc::Completion completion{}; count < room && cq.watcher->take(completion); count++) take(completion);
  cq.empty_polls = count == 0 ? cq.empty_polls + 1 : 0;
  return count;
}

// Calls take(completion) for at most `room` of them. Each poll starts at another lane, so that a busy worker cannot
// hide the others' completions.
template <class Take>
int drain(Cq& cq, int room, Take take) {
  constexpr uint32_t kMostPrefetched = 16;
  if (cq.watcher) [[unlikely]]
    return drain_watched(cq, room, take);
  int count = 0;
  size_t number = cq.first_lane = cq.first_lane + 1 == cq.lanes.size() ? 0 : cq.first_lane + 1;
  for (size_t i = 0; i < cq.lanes.size(); i++) {
    Cq::Lane& lane = cq.lanes[number];
    const int before = count;
    for (; count < room && ipc::is_ready(lane.ring.at(lane.consumed), lane.consumed); count++) {
      const ipc::Cqe& entry = lane.ring.at(lane.consumed++);
      for (uint32_t ahead = 0; ahead < std::min<uint32_t>(entry.followers, kMostPrefetched); ahead++)
        __builtin_prefetch(&lane.ring.at(lane.consumed + ahead));
      take(entry.completion);
    }
    if (!cq.strict_qps.empty()) [[unlikely]] {
      for (uint32_t index = lane.consumed - (count - before); index != lane.consumed; index++)
        free_slots(cq, lane.ring.at(index).completion);
    }
    if (count != before) lane.ring.header->consumed.store(lane.consumed, std::memory_order_release);
    if (++number == cq.lanes.size()) number = 0;
  }
  cq.empty_polls = count == 0 ? cq.empty_polls + 1 : 0;
  return count;
}

// True about 15 times a second.
bool is_time_to_look(Cq& cq) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  const int64_t period = now.tv_sec << 4 | now.tv_nsec >> 26;
  if (period == cq.last_look.load(std::memory_order_relaxed)) return false;
  cq.last_look.store(period, std::memory_order_relaxed);
  return true;
}

enum class Rest { kStillEmpty, kPollAgain, kDaemonGone };

// After a poll that found nothing. Now and then it yields, and more rarely it looks whether the daemon has gone.
// Much may happen during a yield, and "empty" must not be old news: libfabric would go on to read that its peer has
// disconnected, and destroy the QP with the peer's last message in the CQ.
Rest rest(Context& context, Cq& cq, uint32_t polls) {
  constexpr uint32_t kYieldIfCrowded = 4, kYieldIfAlone = 2048, kReadClock = 32;
  if (context.lost.load(std::memory_order_acquire) ||
      (polls % kReadClock == 0 && is_time_to_look(cq) && check_daemon_gone(context))) {
    return Rest::kDaemonGone;
  }
  if (polls % (cq.backoff.crowded() ? kYieldIfCrowded : kYieldIfAlone) != 0) {
    ipc::relax();
    return Rest::kStillEmpty;
  }
  cq.backoff.yield();
  return Rest::kPollAgain;
}

template <bool inspecting>
int poll_as(ibv_cq* handle, int room, ibv_wc* out) {
  Cq& cq = Cq::of(handle);
  Context& context = Context::of(handle);
  if (context.inherited()) return fail(ipc::kDaemonGone, -1);
  std::unique_lock lock(cq.lock);
  const int count = drain(cq, room, [&cq, next = out](const ipc::Completion& completion) mutable {
    if (inspecting) inspect_completion(cq, completion);
    ibv_wc& wc = *next++ = {};
    wc.wr_id = completion.wr_id;
    wc.status = static_cast<ibv_wc_status>(completion.status);
    wc.opcode = static_cast<ibv_wc_opcode>(completion.opcode);
    wc.byte_len = completion.byte_length;
    wc.imm_data = completion.immediate;
    wc.qp_num = completion.qpn;
    wc.src_qp = completion.source_qpn;
    wc.sl = completion.sl;
    wc.wc_flags = completion.flags;
  });
  const uint32_t empty_polls = cq.empty_polls;
  lock.unlock();
  mark_written(out, count);
  const Rest next = count != 0 || room <= 0 ? Rest::kStillEmpty : rest(context, cq, empty_polls);
  if (next == Rest::kStillEmpty) return count;
  return next == Rest::kPollAgain || flush_into(context, cq) ? poll_as<inspecting>(handle, room, out)
                                                             : fail(ipc::kDaemonGone, -1);
}

[[gnu::noinline]] int poll_inspected(ibv_cq* handle, int room, ibv_wc* out) {
  ROCED_MAY_FAIL(ibv_poll_cq, handle, -1);
  return poll_as<true>(handle, room, out);
}

int poll_cq(ibv_cq* handle, int room, ibv_wc* out) {
  return is_inspecting() ? poll_inspected(handle, room, out) : poll_as<false>(handle, room, out);
}

int take_current(ibv_cq_ex* handle, bool inspecting) {
  Cq& cq = Cq::of(handle);
  if (drain(cq, 1, [&](const ipc::Completion& completion) { cq.current = completion; }) == 0) return ENOENT;
  cq.wr_id = cq.current.wr_id;
  cq.status = static_cast<ibv_wc_status>(cq.current.status);
  if (inspecting) [[unlikely]]
    inspect_completion(cq, cq.current);
  return 0;
}

int next_poll(ibv_cq_ex* handle) {
  if (!is_inspecting()) return take_current(handle, false);
  ROCED_MAY_FAIL(ibv_next_poll, handle, error);
  return take_current(handle, true);
}

// Keeps the lock, until ibv_end_poll, only if it succeeds.
int start_iterating(ibv_cq_ex* handle, bool inspecting) {
  Cq& cq = Cq::of(handle);
  Context& context = Context::of(handle);
  if (context.inherited()) return ipc::kDaemonGone;
  cq.lock.lock();
  if (take_current(handle, inspecting) == 0) {
    if (cq.watcher) cq.iterating = pthread_self();
    return 0;
  }
  const uint32_t empty_polls = cq.empty_polls;
  cq.lock.unlock();
  const Rest next = rest(context, cq, empty_polls);
  if (next == Rest::kStillEmpty) return ENOENT;
  return next == Rest::kPollAgain || flush_into(context, cq) ? start_iterating(handle, inspecting) : ipc::kDaemonGone;
}

int start_poll(ibv_cq_ex* handle, ibv_poll_cq_attr* attributes) {
  if (attributes != nullptr && attributes->comp_mask != 0) return EINVAL;
  if (!is_inspecting()) return start_iterating(handle, false);
  ROCED_MAY_FAIL(ibv_start_poll, handle, error);
  return start_iterating(handle, true);
}

template <class Result, auto field>
Result read_field(ibv_cq_ex* cq) {
  return static_cast<Result>(Cq::of(cq).current.*field);
}

template <class Result>
Result read_zero(ibv_cq_ex* /*cq*/) {
  return 0;
}

std::chrono::nanoseconds coarse_time(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

// Within one tick the coarse clocks differ by exactly the kernel's offset, which changes only when the time is set. The
// fine ones would add the time between their readings, and so let times step back.
uint64_t read_wallclock(ibv_cq_ex* cq) {
  for (;;) {
    const auto monotonic = coarse_time(CLOCK_MONOTONIC_COARSE), wall = coarse_time(CLOCK_REALTIME_COARSE);
    if (coarse_time(CLOCK_MONOTONIC_COARSE) == monotonic) return Cq::of(cq).current.time + (wall - monotonic).count();
  }
}

}  // namespace

void install_polling(Context& context) { context.context.ops.poll_cq = poll_cq; }

void install_polling(Cq& cq) {
  using ipc::Completion;
  cq.start_poll = start_poll;
  cq.next_poll = next_poll;
  cq.end_poll = [](ibv_cq_ex* handle) {
    Cq::of(handle).iterating.store({}, std::memory_order_relaxed);
    Cq::of(handle).lock.unlock();
  };
  cq.read_opcode = read_field<ibv_wc_opcode, &Completion::opcode>;
  cq.read_byte_len = read_field<uint32_t, &Completion::byte_length>;
  cq.read_imm_data = read_field<uint32_t, &Completion::immediate>;
  cq.read_qp_num = read_field<uint32_t, &Completion::qpn>;
  cq.read_src_qp = read_field<uint32_t, &Completion::source_qpn>;
  cq.read_wc_flags = read_field<unsigned, &Completion::flags>;
  cq.read_completion_ts = read_field<uint64_t, &Completion::time>;
  cq.read_completion_wallclock_ns = read_wallclock;
  cq.read_vendor_err = cq.read_slid = read_zero<uint32_t>;
  cq.read_sl = read_field<uint8_t, &Completion::sl>;
  cq.read_dlid_path_bits = read_zero<uint8_t>;
}

}  // namespace roced::lib
