#pragma once

#include <list>
#include <map>

#include "daemon/control/rules/holds.h"
#include "daemon/state/image.h"
#include "daemon/worker/frame_rules.h"

namespace roced::control {

// The fault rules, and what each has matched. It changes nothing of a client's: rule_requests.h does that.
class RuleBook {
 public:
  // Beyond this, the first to come are forgotten, and count again from the start.
  static constexpr size_t kMostProcesses = 4096;

  struct Process {
    uint32_t pid, nth;
    std::string name;  // printable
  };
  // Calls and requests are counted for each process, so that the order in which processes run does not matter.
  struct Tally {
    uint64_t matched = 0, fired = 0;
    std::map<uint32_t, uint64_t> by_kind;
  };
  struct Entry {
    bool is_for(const Process& process) const;
    bool is_for_qp(uint32_t qpn, uint32_t nth_qp) const;
    bool is_for_device(uint32_t device) const { return rule.device == ipc::Rule::kAny || rule.device == device; }

    ipc::Rule rule;
    std::shared_ptr<worker::FrameRule> frames;  // for a rule on frames, which counts for itself
    transport::Time due = transport::kNever;    // of a rule on time
    uint64_t matched = 0, fired = 0;
    std::map<uint32_t, Tally> tallies = {};  // by Process::nth
  };

  // Throws ipc::Error.
  RuleBook(const WorkerPool& workers, const ipc::DeviceLimits& limits);

  // Throws ipc::Error.
  Entry& add(const ipc::Rule& rule);
  uint32_t remove(uint32_t id);
  std::list<Entry>& entries() { return entries_; }
  uint32_t last_id() const { return last_id_; }
  worker::FrameRules frame_rules(uint32_t device) const;

  // Processes are numbered in the order in which they are first seen here.
  const Process& process(uint32_t pid, std::string name);
  const Process* nth_process(uint32_t nth) const;
  // Counts it for every rule that matches, and returns those that fire.
  std::vector<ipc::Rule> match(const Process& process, const ipc::AskRules& question);

  // Readable when a rule on time, or a hold, may be due. Call `set_timer` after a change to either.
  int fd() const { return timer_.get(); }
  void set_timer() const;

  const ipc::Fd& flags_file() const { return flags_for_clients_; }
  // Throws ipc::Error.
  void start_trace(ipc::Fd file, uint8_t host);
  const ipc::Fd& trace_file() const { return trace_file_; }
  // Null if there is none.
  const ipc::Trace* trace() const { return trace_ ? &*trace_ : nullptr; }

  // The flags, which clients have mapped. Throws ipc::Error if there is a rule or a trace.
  void carry(state::Image& image);

  Holds holds;
  std::map<std::string, uint64_t> left_behind;  // the objects of clients that have gone, by kind

 private:
  void publish_flags() const;

  const bool restricts_requests_;
  ipc::Fd timer_ = ipc::make_timer(), flags_file_, flags_for_clients_, trace_file_;
  ipc::Mapping flags_;
  std::optional<ipc::Trace> trace_;
  std::list<Entry> entries_;
  uint32_t last_id_ = 0, last_process_ = 0;
  std::map<uint32_t, Process> processes_;  // by Process::nth
  std::map<uint32_t, uint32_t> by_pid_;
};

}  // namespace roced::control
