#include "lib/check/checked_cq.h"

#include "lib/check/work_queues.h"

namespace roced::lib::check {

CheckedCq::CheckedCq(Checker& checker, Cq& cq) : checker_(checker), cq_(cq) {
  const Trace trace = Trace::here();
  const Guard guard(checker_);
  made_ = checker_.reporter.stack_of(trace);
  checker_.cqs.insert(this);
}

CheckedCq::~CheckedCq() {
  const Guard guard(checker_);
  look_for_overrun();
  checker_.cqs.erase(this);
}

void CheckedCq::look_for_overrun() {
  // Each worker has a lane of the full depth, so the daemon does not see every overrun.
  const bool overrun = cq_.shared().overflowed != 0 || ready_.size() + late_.size() > static_cast<size_t>(cq_.cqe);
  if (!overrun || std::exchange(overrun_reported_, true)) return;
  Finding finding{Kind::kQueueOverrun, "more completions came than the CQ's depth of " + std::to_string(cq_.cqe)};
  if (const Entry* oldest = !ready_.empty() ? &ready_.front() : !late_.empty() ? &late_.begin()->second : nullptr) {
    if (const auto request = checker_.requests.find(oldest->id); request != checker_.requests.end()) {
      finding = request->second.finding(finding.kind, finding.sentence);
      finding.causes[0].label = "that oldest request was posted by";
    }
  }
  finding.causes[1] = {"the CQ was made by", made_};
  checker_.reporter.report(finding);
}

bool CheckedCq::has_new() const {
  return std::ranges::any_of(
      cq_.lanes, [](const Cq::Lane& lane) { return ipc::is_ready(lane.ring.at(lane.consumed), lane.consumed); });
}

void CheckedCq::read_lanes() {
  for (uint32_t number = 0; number < cq_.lanes.size(); number++) {
    for (Cq::Lane& lane = cq_.lanes[number]; ipc::is_ready(lane.ring.at(lane.consumed), lane.consumed);) {
      Entry entry{lane.ring.at(lane.consumed++).completion, 0, number};
      entry.id = entry.completion.wr_id;
      if (const auto request = checker_.requests.find(entry.id); request != checker_.requests.end()) {
        entry.completion.wr_id = request->second.wr_id;
        request->second.qpn = entry.completion.qpn;  // an SRQ's had none
        add(entry);
      } else {
        finish(entry, false);  // its SRQ has been destroyed
      }
    }
  }
  look_for_overrun();
}

void CheckedCq::add(const Entry& entry) {
  const auto delay = delays_.next();
  // The program may have been told of these, by an event or by the QP's state.
  const bool promised = armed_ != Armed::kNo || entry.completion.status != IBV_WC_SUCCESS;
  if (armed_ == Armed::kForNext) armed_ = Armed::kNo;
  if (promised) release(Clock::time_point::max());
  if (promised || (delay == delay.zero() && !late_until_.contains(entry.completion.qpn)))
    return ready_.push_back(entry);
  Clock::time_point& until = late_until_[entry.completion.qpn];
  until = std::max(until, Clock::time_point(std::chrono::nanoseconds(entry.completion.time)) + delay);
  late_.emplace(until, entry);
}

void CheckedCq::release(Clock::time_point now) {
  if (late_.empty()) return;
  for (auto late = late_.begin(); late != late_.end() && late->first <= now; late = late_.erase(late))
    ready_.push_back(late->second);
  if (late_.empty()) late_until_.clear();
}

// After a reset, its request is no longer known.
void CheckedCq::finish(const Entry& entry, bool polled) {
  cq_.lanes[entry.lane].ring.header->consumed++;
  const auto request = checker_.requests.find(entry.id);
  if (request == checker_.requests.end()) return;
  const bool succeeded = polled && entry.completion.status == IBV_WC_SUCCESS;
  request->second.queue->complete(request->second, succeeded ? Buffers::End::kPolled : Buffers::End::kAbandoned);
}

bool CheckedCq::take(ipc::Completion& completion) {
  const uint32_t events = checker_.events;
  const bool hurried = std::exchange(events_seen_, events) != events;
  found_empty_ = ready_.empty() && !has_new() && (late_.empty() || (!hurried && late_.begin()->first > Clock::now()));
  if (found_empty_) return false;
  order_completion();
  const Guard guard(checker_);
  read_lanes();
  if (!late_.empty()) release(hurried ? Clock::time_point::max() : Clock::now());
  if ((found_empty_ = ready_.empty())) return false;
  const Entry entry = ready_.front();
  ready_.pop_front();
  finish(entry, true);
  completion = entry.completion;
  return true;
}

// What has come by now makes no event, so it must be there for the next poll.
void CheckedCq::arm(bool solicited_only, const std::function<void()>& set_flag) {
  if (std::exchange(found_empty_, false) && cq_.shared().armed == 0) {
    const Clock::time_point until = Clock::now() + delays_.next();
    while (late_.empty() && !has_new() && Clock::now() < until) sched_yield();
  }
  set_flag();
  const Guard guard(checker_);
  read_lanes();
  release(Clock::time_point::max());
  armed_ = solicited_only ? Armed::kForSolicited : Armed::kForNext;
}

void CheckedCq::catch_up(uint32_t destroyed_qpn) {
  const Guard guard(checker_);
  read_lanes();
  release(Clock::time_point::max());
  std::erase_if(ready_, [&](const Entry& entry) {
    if (entry.completion.qpn == destroyed_qpn) finish(entry, false);
    return entry.completion.qpn == destroyed_qpn;
  });
}

}  // namespace roced::lib::check
