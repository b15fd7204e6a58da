// What a checked run has found, as text and as JSON.
#pragma once

#include <list>
#include <map>
#include <nlohmann/json_fwd.hpp>

#include "ipc/check.h"
#include "tools/check/suppressions.h"

namespace roced::tools::check {

// All texts in these are printable.
struct Process {
  int pid = 0;
  std::string name, host;
};

struct LabelledStack {
  auto operator<=>(const LabelledStack&) const =
      default;  // NOLINT(modernize-use-nullptr): it sees the 0 of a comparison

  std::string label;
  Frames frames;
};

struct Finding {
  ipc::check::Finding facts;
  Process process;
  std::string sentence, operation;
  std::vector<LabelledStack> causes;
  Frames noticed;
};

class Report {
 public:
  Report(const Suppressions& suppressions, uint64_t seed) : suppressions_(suppressions), seed_(seed) {}

  // Prints it, unless it is suppressed, or one of that kind with the same causes has come before. Returns the number
  // that counts it, to which the caller adds.
  uint64_t& add(Finding finding);
  void add_leak(const std::string& kind, const Frames& made_by, uint64_t count);
  void add_remark(const Process& process, const std::string& sentence);

  bool has_findings() const { return !findings_.empty(); }
  void print_summary() const;
  nlohmann::ordered_json json() const;

  uint32_t processes = 0;

 private:
  struct Counted {
    Finding first;
    uint64_t count = 0;
  };

  const Suppressions& suppressions_;
  const uint64_t seed_;
  std::list<Counted> findings_;
  std::map<std::pair<ipc::check::Kind, std::vector<LabelledStack>>, Counted*> by_causes_;
  uint64_t suppressed_ = 0;
  std::map<std::pair<std::string, Frames>, uint64_t> leaks_;
  std::vector<std::string> remarks_;
};

}  // namespace roced::tools::check
