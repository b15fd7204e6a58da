#include "tools/faults/rule_totals.h"

#include "ipc/rules.h"
#include "tools/observe/json.h"

namespace roced::tools {

void RuleTotals::add(ipc::Connection& daemon) {
  const Json report = Json::parse(daemon.call(ipc::ListRules{}));
  for (const Json& one : report.at("rules")) {
    Row& row = rules[one.at("id").get<uint32_t>()];
    row.text = one.at("rule");
    row.matched += one.at("matched").get<uint64_t>();
    row.fired += one.at("fired").get<uint64_t>();
    row.held += one.at("held").get<uint64_t>();
  }
  last_id = std::max(last_id, report.at("last_id").get<uint32_t>());
  for (const auto& kind : report.at("left").items()) left[kind.key()] += kind.value().get<uint64_t>();
}

}  // namespace roced::tools
