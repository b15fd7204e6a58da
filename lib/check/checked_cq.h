// A CQ whose completions come late, in bursts, and with one QP's ahead of another's.
#pragma once

#include <deque>

#include "lib/check/checker.h"
#include "lib/objects/cq.h"

namespace roced::lib::check {

class CheckedCq final : public CqWatcher {
 public:
  CheckedCq(Checker& checker, Cq& cq);
  ~CheckedCq() override;

  bool take(ipc::Completion& completion) override;
  void arm(bool solicited_only, const std::function<void()>& set_flag) override;
  void catch_up(uint32_t destroyed_qpn) override;
  // It needs a Guard, but not the CQ's lock.
  void look_for_overrun();

 private:
  // It has been read from its lane, but keeps its slot there.
  struct Entry {
    ipc::Completion completion;  // with the program's wr_id
    uint64_t id;
    uint32_t lane;
  };
  // What an event promises the program.
  enum class Armed { kNo, kForNext, kForSolicited };

  bool has_new() const;
  // These need a Guard.
  void read_lanes();
  void add(const Entry& entry);
  void release(Clock::time_point now);
  void finish(const Entry& entry, bool polled);

  Checker& checker_;
  Cq& cq_;
  const Stack* made_;
  Delays delays_ = checker_.new_delays();
  std::deque<Entry> ready_;
  std::multimap<Clock::time_point, Entry> late_;
  std::unordered_map<uint32_t, Clock::time_point> late_until_;  // for each QP that has had some since `late_` was empty
  Armed armed_ = Armed::kNo;
  uint32_t events_seen_ = 0;
  bool found_empty_ = false, overrun_reported_ = false;
};

}  // namespace roced::lib::check
