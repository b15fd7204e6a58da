#include "tools/launch/run_record.h"

#include <fcntl.h>

#include "tools/observe/json.h"
#include "tools/trace/chrome_json.h"

namespace roced::tools {
namespace {

std::string times(uint64_t count) { return count == 1 ? "once" : fmt::format("{} times", count); }

}  // namespace

RunRecord::RunRecord(const LaunchOptions& options, bool takes_census) : options_(options), takes_census_(takes_census) {
  if (options.trace.empty()) return;
  // It holds keys and addresses, so a new file is its owner's alone.
  trace_output_ = ipc::Fd(open(options.trace.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!trace_output_) ipc::throw_errno("cannot write to " + options.trace);
  trace_memory_ = ipc::make_sealed_memory("roced-trace", ipc::Trace::bytes_for(options.trace_events));
}

void RunRecord::prepare(const std::string& socket, uint32_t host, const std::string& host_name) const {
  ipc::Connection daemon(socket);
  if (trace_memory_) daemon.call(ipc::StartTrace{{}, host}, std::array{trace_memory_.get()});
  for (uint32_t number = 0; number < options_.rules.size(); number++)
    install_rule(daemon, host_name, options_.rules[number], number + 1, options_.faults.faults.seed);
}

void RunRecord::collect(const std::string& socket, const std::string& host_name) {
  try {
    ipc::Connection daemon(socket);
    totals.add(daemon);
    for (uint32_t nth = 1; takes_census_; nth++) {
      const Json process =
          Json::parse(daemon.call(ipc::CountCalls{{}, static_cast<uint32_t>(options_.rules.size()), nth}));
      if (process.is_null()) return;
      census.push_back(
          {host_name, process.at("process"), nth, process.at("calls").get<std::map<std::string, uint64_t>>()});
    }
  } catch (const ipc::Error&) {
    return;
  }
}

void RunRecord::finish(bool is_cluster) const {
  std::map<uint32_t, std::string> texts;
  for (uint32_t number = 0; number < options_.rules.size(); number++)
    texts[number + 1] = options_.rules[number].rule.text.data();
  for (const auto& [id, row] : totals.rules) {
    texts[id] = row.text;
    const std::string outcome = row.fired != 0     ? "fired " + times(row.fired)
                                : row.matched != 0 ? "never fired, though it matched " + times(row.matched)
                                                   : "never fired, since nothing matched it";
    fmt::print(stderr, "roce: rule {} ({}) {}\n", id, row.text, outcome);
  }
  if (!trace_memory_) return;
  const ipc::Trace trace(trace_memory_.get(), 0);
  trace::write_chrome_json(trace::build_timeline(trace.events()), {is_cluster, texts, trace.left_out()},
                           trace_output_.get(), options_.trace);
  if (trace.left_out() != 0) {
    fmt::print(stderr, "roce: the trace has the first {} events, and lacks the {} after them; see --trace-events\n",
               trace.events().size(), trace.left_out());
  }
}

}  // namespace roced::tools
