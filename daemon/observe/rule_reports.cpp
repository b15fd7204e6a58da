#include "daemon/observe/rule_reports.h"

#include "daemon/control/cm_service.h"
#include "daemon/observe/json.h"
#include "daemon/observe/view.h"
#include "ipc/support/printable.h"

namespace roced::observe {
namespace {

using ObjectCounts = std::map<std::string, uint64_t>;

void count_objects(const control::Daemon& daemon, const control::Client& client, bool with_connection,
                   ObjectCounts& counts) {
  const auto add = [&](const char* kind, uint64_t count) {
    if (count != 0) counts[kind] += count;
  };
  if (with_connection) add("CM ids", daemon.cm.manager().ids_of(client.socket.get()));
  if (!client.context) return;
  const ResourceUsage usage = resource_usage_of(client);
  add("contexts", with_connection ? 1 : 0);
  add("PDs", usage.pds);
  add("regions and windows", usage.keys);
  add("CQs", usage.cqs);
  add("SRQs", usage.srqs);
  add("QPs", usage.qps);
  add("completion channels", client.context->cqs.channel_count());
  add("address handles", client.context->addresses.count());
}

}  // namespace

std::string report_rules(const control::Daemon& daemon) {
  control::RuleBook& book = daemon.shared.rules;
  Json rules = Json::array();
  for (const control::RuleBook::Entry& entry : book.entries()) {
    rules.push_back({{"id", entry.rule.id},
                     {"rule", ipc::printable(entry.rule.text.data())},
                     {"matched", entry.frames ? entry.frames->matched() : entry.matched},
                     {"fired", entry.frames ? entry.frames->fired() : entry.fired},
                     {"held", book.holds.count(entry.rule.id)}});
  }
  ObjectCounts left = book.left_behind;
  for (const auto& [socket, client] : daemon.clients) {
    if (!client.finished) count_objects(daemon, client, true, left);
  }
  return serialise({{"rules", rules}, {"last_id", book.last_id()}, {"left", left}});
}

std::string report_calls(const control::Daemon& daemon, const ipc::CountCalls& request) {
  control::RuleBook& book = daemon.shared.rules;
  const control::RuleBook::Process* process = book.nth_process(request.nth_process);
  if (process == nullptr) return "null";
  Json calls = Json::object();
  for (const control::RuleBook::Entry& entry : book.entries()) {
    const auto tally = entry.tallies.find(process->nth);
    if (entry.rule.id != request.id || entry.rule.subject != ipc::Rule::Subject::kCall || tally == entry.tallies.end())
      continue;
    for (const auto& [call, count] : tally->second.by_kind) calls[std::string(ipc::kCalls[call].name)] = count;
  }
  return serialise({{"process", process->name}, {"calls", calls}});
}

void note_left_behind(const control::Daemon& daemon, const control::Client& client, bool finished) {
  count_objects(daemon, client, finished, daemon.shared.rules.left_behind);
}

}  // namespace roced::observe
