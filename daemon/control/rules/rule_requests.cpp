#include "daemon/control/rules/rule_requests.h"

#include "daemon/control/faults.h"
#include "daemon/control/rules/events.h"

namespace roced::control {
namespace {

using ipc::Rule;

void trace_firing(const RuleBook& book, const Rule& rule) {
  if (book.trace() == nullptr || rule.effect == Rule::Effect::kCount) return;
  book.trace()->add({.kind = ipc::TraceKind::kFault, .pid = rule.pid, .qpn = rule.qpn, .number = rule.id});
}

bool hold(const Daemon& daemon, const Rule& rule, const ipc::AskRules& question) {
  std::optional<Holds::Place> place;
  for (const auto& [socket, client] : daemon.clients) {
    if (!client.context || static_cast<uint32_t>(client.peer.pid) != rule.pid) continue;
    if (const ClientQps::Qp* qp = client.context->qps.find(wire::Qpn{question.qpn}))
      place = {qp->state->number, qp->state->actor.qp};
  }
  RuleBook& book = daemon.shared.rules;
  const transport::Time until = rule.nanoseconds == Rule::kUntilReleased
                                    ? transport::kNever
                                    : worker::clock_now() + transport::Time(rule.nanoseconds);
  if (!place || !book.holds.add(*place, {question.index, rule.id, until}, question.completed)) return false;
  book.set_timer();
  return true;
}

// The rules on frames that name the QP, or its process.
worker::FrameRules rules_naming(const Daemon& daemon, const Client& client, const ClientQps::Qp& qp) {
  worker::FrameRules rules;
  for (const RuleBook::Entry& entry : daemon.shared.rules.entries()) {
    if (entry.frames && (entry.rule.names_process() || entry.rule.names_qp()) &&
        entry.is_for(daemon.process_of(client)) && entry.is_for_qp(value(qp.state->number), qp.nth())) {
      rules.push_back(entry.frames);
    }
  }
  return rules;
}

void include_in_frame_rules(const Daemon& daemon, const Client& client, const ClientQps::Qp& qp) {
  const worker::FrameRules rules = rules_naming(daemon, client, qp);
  if (rules.empty()) return;
  client.context->qps.try_on_owner(qp, [&](WorkerState /*state*/, const worker::ScheduledQp& own) {
    for (const auto& rule : rules) rule->include(value(own.service == wire::Service::kUd ? own.number : own.peer()));
  });
}

void hand_out_frame_rules(const Daemon& daemon) {
  for (const net::Device& device : daemon.shared.devices.all()) impair_device(daemon.shared, device.number, false);
}

}  // namespace

ipc::RulesWatched watch_rules(const Daemon& daemon, const Client& client, Fds& fds) {
  const RuleBook& book = daemon.shared.rules;
  const RuleBook::Process& process = daemon.process_of(client);
  fds.push_back(book.flags_file().duplicate());
  if (book.trace() == nullptr) return {};
  fds.push_back(book.trace_file().duplicate());
  book.trace()->add({.kind = ipc::TraceKind::kProcess, .pid = process.pid}, process.name);
  return {book.trace()->host(), process.pid};
}

ipc::Ruling ask_rules(const Daemon& daemon, const Client& client, const ipc::AskRules& question) {
  ipc::Ruling ruling{};
  for (Rule& rule : daemon.shared.rules.match(daemon.process_of(client), question)) {
    // What the rule does, it does to what made it fire.
    rule.pid = client.peer.pid;
    rule.device = question.device;
    rule.qpn = question.qpn;
    trace_firing(daemon.shared.rules, rule);
    if (rule.effect == Rule::Effect::kErrno) ruling.error = rule.code;
    if (rule.effect == Rule::Effect::kStatus) ruling.mark = ipc::mark_for(rule.code);
    if (rule.effect == Rule::Effect::kHold && question.kind != ipc::kReceiveRequest && hold(daemon, rule, question))
      ruling.mark = ipc::Mark::kHeld;
    if (rule.effect == Rule::Effect::kEvent) raise_event(daemon, rule);
  }
  return ruling;
}

ipc::Done add_rule(const Daemon& daemon, const Rule& rule) {
  if (rule.device != Rule::kAny) daemon.shared.devices.at(rule.device);
  daemon.shared.rules.add(rule);
  if (rule.subject == Rule::Subject::kTime) follow_rule_timer(daemon);
  if (rule.subject != Rule::Subject::kFrame) return {};
  daemon.visit_contexts([&](const Client& client) {
    for (const auto& [handle, qp] : client.context->qps.qps().all()) include_in_frame_rules(daemon, client, *qp);
  });
  hand_out_frame_rules(daemon);
  return {};
}

ipc::Handle remove_rules(const Daemon& daemon, uint32_t id) {
  const uint32_t count = daemon.shared.rules.remove(id);
  hand_out_frame_rules(daemon);
  return {count};
}

void follow_rule_timer(const Daemon& daemon) {
  RuleBook& book = daemon.shared.rules;
  const transport::Time now = worker::clock_now();
  book.holds.release_due(now);
  // The rules may change while an event is raised.
  std::vector<Rule> due;
  for (RuleBook::Entry& entry : book.entries()) {
    if (entry.due > now) continue;
    entry.due = transport::kNever;
    due.push_back(entry.rule);
  }
  book.set_timer();
  for (const Rule& rule : due) {
    if (!raise_event(daemon, rule)) continue;
    trace_firing(book, rule);
    for (RuleBook::Entry& entry : book.entries()) {
      if (entry.rule.id == rule.id) entry.matched = entry.fired = 1;
    }
  }
}

void follow_modified_qp(const Daemon& daemon, const Client& client, uint32_t handle) {
  include_in_frame_rules(daemon, client, *client.context->qps.qps().at(handle));
}

}  // namespace roced::control
