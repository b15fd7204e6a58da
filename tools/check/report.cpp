#include "tools/check/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <nlohmann/json.hpp>

namespace roced::tools::check {
namespace {

using Json = nlohmann::ordered_json;

const char* name_of(ipc::check::Kind kind) { return ipc::check::kKindNames.at(static_cast<size_t>(kind)); }

std::string counted(uint64_t count, const std::string& noun, const char* ending = "s") {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : ending);
}

std::string describe(const Process& process) {
  return fmt::format("process {} ({}) on {}", process.pid, process.name, process.host);
}

std::string describe(const Frame& frame) {
  const std::string place =
      !frame.file.empty()
          ? fmt::format("{}:{}", frame.file, frame.line)
          : fmt::format("{}+{:#x}", std::filesystem::path(frame.module).filename().string(), frame.offset);
  return frame.function.empty() ? place : frame.function + " at " + place;
}

std::string describe(const std::string& label, const Frames& frames) {
  std::string text = frames.empty() ? "" : "  " + label + ":\n";
  for (size_t i = 0; i < frames.size(); i++) text += fmt::format("    #{} {}\n", i, describe(frames[i]));
  return text;
}

std::string describe(const Finding& finding) {
  const ipc::check::Finding& facts = finding.facts;
  std::string text =
      fmt::format("roce: {}: {}\n  {}", name_of(facts.kind), finding.sentence, describe(finding.process));
  if (facts.qpn != 0) text += fmt::format(", QP {:#08x}", facts.qpn);
  if (!finding.operation.empty()) text += ", " + finding.operation;
  if (facts.has_request != 0) text += fmt::format(" with wr_id {}", facts.wr_id);
  if (facts.bytes != 0) text += fmt::format(", {} at {:#x}", counted(facts.bytes, "byte"), facts.address);
  text += '\n';
  for (const LabelledStack& cause : finding.causes) text += describe(cause.label, cause.frames);
  return text + describe("noticed in", finding.noticed);
}

std::string place_of(const Frames& frames) { return frames.empty() ? "an unknown place" : describe(frames.front()); }

template <class Value>
Json if_known(bool known, const Value& value) {
  return known ? Json(value) : Json();
}

Json json_of(const Frames& frames) {
  Json list = Json::array();
  for (const Frame& frame : frames) {
    list.push_back({{"function", if_known(!frame.function.empty(), frame.function)},
                    {"file", if_known(!frame.file.empty(), frame.file)},
                    {"line", if_known(!frame.file.empty(), frame.line)},
                    {"module", frame.module},
                    {"offset", frame.offset}});
  }
  return list;
}

}  // namespace

uint64_t& Report::add(Finding finding) {
  const auto is_covered = [&](const LabelledStack& stack) {
    return suppressions_.covers(name_of(finding.facts.kind), finding.operation, stack.frames);
  };
  if (std::ranges::any_of(finding.causes, is_covered)) return suppressed_;
  Counted*& known = by_causes_[{finding.facts.kind, finding.causes}];
  if (known == nullptr) {
    std::cerr << describe(finding);
    known = &findings_.emplace_back(Counted{std::move(finding)});
  }
  return known->count;
}

void Report::add_leak(const std::string& kind, const Frames& made_by, uint64_t count) {
  if (!suppressions_.covers(kLeakKind, kind, made_by)) leaks_[{kind, made_by}] += count;
}

void Report::add_remark(const Process& process, const std::string& sentence) {
  remarks_.push_back(describe(process) + ": " + sentence);
  std::cerr << "roce: note: " + remarks_.back() + '\n';
}

void Report::print_summary() const {
  constexpr size_t kMostLeaks = 20;
  std::string text = leaks_.empty() ? "" : "roce: note: these objects were never destroyed\n";
  size_t shown = 0;
  for (const auto& [leak, count] : leaks_) {
    if (shown++ < kMostLeaks) text += fmt::format("  {} x {}, made by {}\n", count, leak.first, place_of(leak.second));
  }
  if (shown > kMostLeaks)
    text += fmt::format("  and more from {}; --check-report lists all\n", counted(shown - kMostLeaks, "place"));
  text += fmt::format(
      "roce: check: {} in {}{} (--seed {})\n", findings_.empty() ? "no findings" : counted(findings_.size(), "finding"),
      counted(processes, "process", "es"), suppressed_ != 0 ? fmt::format(", {} suppressed", suppressed_) : "", seed_);
  for (const auto& [finding, count] : findings_) {
    text += fmt::format("  {}, {}", name_of(finding.facts.kind), counted(count, "time"));
    text += finding.causes.empty() ? "\n" : ": " + place_of(finding.causes.front().frames) + '\n';
  }
  std::cerr << text;
}

Json Report::json() const {
  Json findings = Json::array(), leaks = Json::array();
  for (const auto& [finding, count] : findings_) {
    const ipc::check::Finding& facts = finding.facts;
    Json stacks = Json::array();
    for (const LabelledStack& cause : finding.causes)
      stacks.push_back({{"label", cause.label}, {"frames", json_of(cause.frames)}});
    if (!finding.noticed.empty()) stacks.push_back({{"label", "noticed in"}, {"frames", json_of(finding.noticed)}});
    findings.push_back({{"kind", name_of(facts.kind)},
                        {"message", finding.sentence},
                        {"count", count},
                        {"pid", finding.process.pid},
                        {"program", finding.process.name},
                        {"host", finding.process.host},
                        {"qp", if_known(facts.qpn != 0, facts.qpn)},
                        {"operation", if_known(!finding.operation.empty(), finding.operation)},
                        {"wr_id", if_known(facts.has_request != 0, facts.wr_id)},
                        {"address", if_known(facts.bytes != 0, facts.address)},
                        {"bytes", facts.bytes},
                        {"stacks", stacks}});
  }
  for (const auto& [leak, count] : leaks_)
    leaks.push_back({{"object", leak.first}, {"count", count}, {"frames", json_of(leak.second)}});
  return {{"seed", seed_},  {"processes", processes}, {"findings", findings}, {"suppressed", suppressed_},
          {"leaks", leaks}, {"notes", remarks_}};
}

}  // namespace roced::tools::check
