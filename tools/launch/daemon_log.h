#pragma once

#include <string>

#include "tools/launch/process.h"

namespace roced::tools {

// The lines about failed QPs, kept so that a failed run can end with them.
class FailureSummary {
 public:
  // Ignores a line about anything else.
  void note(const std::string& label, const std::string& line);
  void print() const;

 private:
  static constexpr size_t kShown = 5;

  std::vector<std::string> first_;
  size_t count_ = 0;
};

// Copies what a child writes to a pipe to standard error, a line at a time, each after a label such as "node1: ".
class DaemonLog {
 public:
  DaemonLog(std::string label, ipc::Fd pipe, FailureSummary& failures)
      : label_(std::move(label)), pipe_(std::move(pipe)), failures_(failures) {}

  // -1 once every writer has gone.
  int fd() const { return pipe_.get(); }
  // Copies what has come, or comes within that time.
  void relay(int milliseconds = 0);
  // Copies until every writer has gone, or for 5 s.
  void drain();

 private:
  std::string label_, unfinished_;
  ipc::Fd pipe_;
  FailureSummary& failures_;
};

}  // namespace roced::tools
