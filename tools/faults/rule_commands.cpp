#include "tools/faults/rule_commands.h"

#include <list>
#include <random>

#include "ipc/support/printable.h"
#include "ipc/support/units.h"
#include "tools/cluster/sockets.h"
#include "tools/faults/rule_totals.h"
#include "tools/observe/json.h"
#include "tools/observe/table.h"

namespace roced::tools {
namespace {

// The daemons of all the hosts that are up, or else the one at the socket.
class Daemons {
 public:
  explicit Daemons(const std::string& socket) {
    if (socket != ipc::kSystemSocket || access(cluster::kSupervisorSocket.c_str(), F_OK) != 0) {
      all.emplace_back("", socket);
      return;
    }
    hosts = cluster::count_hosts();
    for (uint32_t host = 0; host < hosts; host++) {
      if (cluster::connect_to(cluster::exec_socket_of(host)))
        all.emplace_back(cluster::name_of(host), cluster::daemon_socket_of(host));
    }
  }

  RuleTotals totals() {
    RuleTotals sum;
    for (auto& [host, daemon] : all) sum.add(daemon);
    return sum;
  }

  template <class Request>
  uint32_t sum_of(const Request& request) {
    uint32_t sum = 0;
    for (auto& [host, daemon] : all) sum += daemon.call(request).value;
    return sum;
  }

  uint32_t hosts = 0;
  std::list<std::pair<std::string, ipc::Connection>> all;
};

void add_rules(Daemons daemons, const std::vector<std::string>& texts) {
  std::vector<ParsedRule> rules;
  for (const std::string& text : texts) check_host(rules.emplace_back(parse_rule(text)), daemons.hosts);
  uint32_t id = daemons.totals().last_id;
  const uint64_t seed = std::random_device()();
  for (const ParsedRule& rule : rules) {
    id++;
    for (auto& [host, daemon] : daemons.all) install_rule(daemon, host, rule, id, seed);
    fmt::print("{}\n", id);
    if (rule.is_random()) fmt::print(stderr, "roce: rule {} has seed={}\n", id, seed);
  }
}

void list_rules(const RuleTotals& totals, bool json) {
  Table table({">ID", ">MATCHED", ">FIRED", ">HELD", "RULE"});
  JsonList list;
  for (const auto& [id, row] : totals.rules) {
    if (json)
      list.add({{"id", id}, {"rule", row.text}, {"matched", row.matched}, {"fired", row.fired}, {"held", row.held}});
    table.add({std::to_string(id), std::to_string(row.matched), std::to_string(row.fired), std::to_string(row.held),
               row.text});
  }
  json ? list.finish() : table.print();
}

// No text stands for all of them.
uint32_t existing_rule(Daemons& daemons, const std::string& text) {
  if (text.empty()) return ipc::Rule::kAny;
  const uint64_t id = ipc::parse_number(text);
  if (id > UINT32_MAX || !daemons.totals().rules.contains(id))
    throw ipc::Error(ENOENT, "there is no rule " + text + "; see `roce fault list`");
  return id;
}

void clear(const std::string& socket, const std::string& what) {
  if (!what.empty() && std::isdigit(static_cast<uint8_t>(what.front())) == 0) {
    ipc::Connection daemon(socket);
    daemon.call(ipc::SetFaults{{}, daemon.device_named(what), {}});
    return;
  }
  Daemons daemons(socket);
  daemons.sum_of(ipc::RemoveRules{{}, existing_rule(daemons, what)});
  for (auto& [host, daemon] : daemons.all) {
    for (uint32_t device = 0; what.empty() && device < daemon.welcome().device_count; device++)
      daemon.call(ipc::SetFaults{{}, device, {}});
  }
}

}  // namespace

void check_host(const ParsedRule& rule, uint32_t hosts) {
  for (uint32_t host = 0; host < hosts; host++) {
    if (rule.host == cluster::name_of(host)) return;
  }
  if (rule.host.empty()) return;
  throw std::invalid_argument(fmt::format(
      "the rule '{}': {}", ipc::printable(rule.rule.text.data()),
      hosts == 0 ? "host= is only for a cluster" : "the hosts are node0 to " + cluster::name_of(hosts - 1)));
}

void add_rule_commands(CLI::App& fault, const std::string& socket) {
  struct Arguments {
    std::vector<std::string> rules;
    std::string what;
    bool json = false;
  };
  const auto arguments = std::make_shared<Arguments>();

  CLI::App* add = fault.add_subcommand("add", "Add rules, and print the number of each");
  add->add_option("RULE", arguments->rules, "As in request=write,nth=3,status=rem_access_err")->required();
  add->callback([arguments, &socket] { add_rules(Daemons(socket), arguments->rules); });

  CLI::App* list = fault.add_subcommand("list", "Show the rules, and what each has done");
  list->add_flag("--json", arguments->json, "Print JSON");
  list->callback([arguments, &socket] { list_rules(Daemons(socket).totals(), arguments->json); });

  CLI::App* release = fault.add_subcommand("release", "Let held requests go, and print how many there were");
  release->add_option("ID", arguments->what, "Only those that this rule holds");
  release->callback([arguments, &socket] {
    Daemons daemons(socket);
    fmt::print("{}\n", daemons.sum_of(ipc::ReleaseHolds{{}, existing_rule(daemons, arguments->what)}));
  });

  CLI::App* end = fault.add_subcommand("clear", "Remove a rule, or a device's impairment; or else all of both");
  end->add_option("WHAT", arguments->what, "A rule's number, or a device such as roced0");
  end->callback([arguments, &socket] { clear(socket, arguments->what); });
}

}  // namespace roced::tools
