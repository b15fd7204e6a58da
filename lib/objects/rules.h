// This process's side of fault rules and of the trace.
#pragma once

#include "ipc/connection.h"
#include "ipc/rules.h"
#include "ipc/trace.h"

namespace roced::lib {

// Of the daemon that this process last listed or opened a device of.
extern std::atomic<const ipc::RuleFlags*> rule_flags;

// Whether posts and polls must take the long way, by the functions of inspection.h.
inline bool is_inspecting() {
  return rule_flags.load(std::memory_order_acquire)->data_path.load(std::memory_order_relaxed) != 0;
}

// Due on each new connection. A failure leaves the process with no rules.
void watch_rules(ipc::Connection& daemon, const std::string& socket);

// A daemon that does not answer has no rules.
ipc::Ruling ask_rules(const ipc::AskRules& question);

// Does nothing if the run is not traced.
void trace(ipc::TraceEvent event);

}  // namespace roced::lib
