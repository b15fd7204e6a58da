#include "daemon/control/rules/rule_book.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "ipc/support/printable.h"

namespace roced::control {
namespace {

using ipc::require;
using ipc::Rule;

bool is_sound(const Rule& rule) {
  using enum Rule::Effect;
  const auto effect_is = [&](std::initializer_list<Rule::Effect> allowed) {
    return std::ranges::count(allowed, rule.effect) != 0;
  };
  if (rule.text.back() != '\0' || rule.process.back() != '\0' || rule.id == 0 || rule.id == Rule::kAny) return false;
  if (rule.nanoseconds > INT64_MAX / 2 && (rule.effect != kHold || rule.nanoseconds != Rule::kUntilReleased))
    return false;
  switch (rule.subject) {
    case Rule::Subject::kCall: return effect_is({kCount, kErrno, kEvent});
    case Rule::Subject::kRequest: return effect_is({kCount, kStatus, kHold, kEvent});
    case Rule::Subject::kFrame: return effect_is({kCount, kDrop, kDuplicate, kCorrupt, kDelay});
    case Rule::Subject::kTime: return effect_is({kEvent});
  }
  return false;
}

}  // namespace

bool RuleBook::Entry::is_for(const Process& process) const {
  return (rule.pid == 0 || rule.pid == process.pid) && (rule.nth_process == 0 || rule.nth_process == process.nth) &&
         (rule.process[0] == '\0' || ipc::printable(rule.process.data()) == process.name);
}

bool RuleBook::Entry::is_for_qp(uint32_t qpn, uint32_t nth_qp) const {
  return (rule.qpn == 0 || rule.qpn == qpn) && (rule.nth_qp == 0 || rule.nth_qp == nth_qp);
}

RuleBook::RuleBook(const WorkerPool& workers, const ipc::DeviceLimits& limits)
    : holds(workers),
      restricts_requests_(limits.restricts_requests()),
      flags_file_(ipc::make_sealed_memory("roced-rules", sizeof(ipc::RuleFlags))) {
  flags_ = ipc::Mapping::shared(flags_file_.get(), sizeof(ipc::RuleFlags));
  // A seal against writing would also keep out the next daemon.
  if (fchmod(flags_file_.get(), S_IRUSR) != 0) ipc::throw_errno("fchmod");
  const std::string path = "/proc/self/fd/" + std::to_string(flags_file_.get());
  flags_for_clients_ = ipc::Fd::checked(open(path.c_str(), O_RDONLY | O_CLOEXEC), "opening shared memory to read");
  publish_flags();
}

RuleBook::Entry& RuleBook::add(const Rule& rule) {
  require(is_sound(rule), EINVAL, "the rule is malformed");
  require(entries_.size() < ipc::kMaxRules, ENOSPC, "the daemon has its limit of 64 rules; see `roce fault clear`");
  require(rule.id > last_id_, EEXIST, "another rule has just been given that number; try again");
  Entry& entry = entries_.emplace_back(
      Entry{rule, rule.subject == Rule::Subject::kFrame ? std::make_shared<worker::FrameRule>(rule) : nullptr});
  if (rule.subject == Rule::Subject::kTime) entry.due = worker::clock_now() + transport::Time(rule.nanoseconds);
  last_id_ = rule.id;
  publish_flags();
  return entry;
}

uint32_t RuleBook::remove(uint32_t id) {
  holds.release(id);
  const uint32_t count =
      entries_.remove_if([&](const Entry& entry) { return id == Rule::kAny || entry.rule.id == id; });
  publish_flags();
  return count;
}

worker::FrameRules RuleBook::frame_rules(uint32_t device) const {
  worker::FrameRules rules;
  for (const Entry& entry : entries_) {
    if (entry.frames && entry.is_for_device(device)) rules.push_back(entry.frames);
  }
  return rules;
}

const RuleBook::Process& RuleBook::process(uint32_t pid, std::string name) {
  const auto [known, is_new] = by_pid_.try_emplace(pid, last_process_ + 1);
  if (is_new && ++last_process_ > kMostProcesses) {
    const Process oldest = processes_.extract(processes_.begin()).mapped();
    by_pid_.erase(oldest.pid);
    for (Entry& entry : entries_) entry.tallies.erase(oldest.nth);
  }
  return processes_[known->second] = {pid, known->second, std::move(name)};
}

const RuleBook::Process* RuleBook::nth_process(uint32_t nth) const {
  const auto found = processes_.find(nth);
  return found != processes_.end() ? &found->second : nullptr;
}

std::vector<Rule> RuleBook::match(const Process& process, const ipc::AskRules& question) {
  const bool is_call = question.subject == Rule::Subject::kCall;
  require(is_call ? question.kind < ipc::kCalls.size()
                  : question.subject == Rule::Subject::kRequest && question.kind <= ipc::kReceiveRequest,
          EINVAL, "there is no such call or request");
  std::vector<Rule> firing;
  bool decided = false;  // only one rule can fail or hold it
  for (Entry& entry : entries_) {
    if (!entry.rule.covers(question.subject, question.kind) || !entry.is_for(process) ||
        !entry.is_for_device(question.device) || !entry.is_for_qp(question.qpn, question.nth_qp)) {
      continue;
    }
    Tally& tally = entry.tallies[process.nth];
    entry.matched++;
    tally.by_kind[question.kind]++;
    if (!entry.rule.falls_on(++tally.matched) || tally.fired == entry.rule.times) continue;
    const bool decides = entry.rule.effect != Rule::Effect::kCount && entry.rule.effect != Rule::Effect::kEvent;
    if (decides && std::exchange(decided, true)) continue;
    tally.fired++;
    entry.fired++;
    firing.push_back(entry.rule);
  }
  return firing;
}

void RuleBook::set_timer() const {
  transport::Time next = holds.next_deadline();
  for (const Entry& entry : entries_) next = std::min(next, entry.due);
  const int64_t when = next == transport::kNever ? 0 : next.count();
  const itimerspec setting{{}, {when / std::nano::den, when % std::nano::den}};
  timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

void RuleBook::start_trace(ipc::Fd file, uint8_t host) {
  require(!trace_, EBUSY, "the daemon is being traced already");
  const int seals = fcntl(file.get(), F_GET_SEALS);
  require(seals >= 0 && (seals & F_SEAL_SHRINK) != 0 &&
              lseek(file.get(), 0, SEEK_END) >= static_cast<off_t>(ipc::Trace::bytes_for(0)),
          EINVAL, "a trace needs a sealed file in memory");
  trace_.emplace(file.get(), host);
  trace_file_ = std::move(file);
  publish_flags();
}

void RuleBook::publish_flags() const {
  auto& flags = *reinterpret_cast<ipc::RuleFlags*>(flags_.data());
  uint32_t requests = 0;
  for (const Entry& entry : entries_) requests |= entry.rule.subject == Rule::Subject::kRequest ? entry.rule.kinds : 0;
  flags.requests = requests;
  bool data_path = restricts_requests_ || trace_ || requests != 0;
  for (uint32_t call = 0; call < ipc::kCalls.size(); call++) {
    const bool covered = std::ranges::any_of(
        entries_, [&](const Entry& entry) { return entry.rule.covers(Rule::Subject::kCall, call); });
    flags.calls[call] = covered ? 1 : 0;
    data_path |= covered && ipc::kCalls[call].kind == ipc::CallInfo::kRepeated;
  }
  flags.data_path = data_path ? 1 : 0;
}

void RuleBook::carry(state::Image& image) {
  require(
      entries_.empty() && !trace_, EBUSY,
      "the running daemon has fault rules or a trace, which cannot be taken over; `roce fault clear` removes rules");
  image.carry(flags_file_, flags_for_clients_, last_id_);
  flags_ = ipc::Mapping::shared(flags_file_.get(), sizeof(ipc::RuleFlags));
}

}  // namespace roced::control
