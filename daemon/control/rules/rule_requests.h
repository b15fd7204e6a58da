// Serves the requests of ipc/rules.h that change something. Every failure throws ipc::Error.
#pragma once

#include "daemon/control/objects/client.h"

namespace roced::control {

ipc::RulesWatched watch_rules(const Daemon& daemon, const Client& client, Fds& fds);
ipc::Ruling ask_rules(const Daemon& daemon, const Client& client, const ipc::AskRules& question);
ipc::Done add_rule(const Daemon& daemon, const ipc::Rule& rule);
ipc::Handle remove_rules(const Daemon& daemon, uint32_t id);

// Due when the RuleBook's descriptor is readable.
void follow_rule_timer(const Daemon& daemon);
// Due when a QP has been modified, since rules on its frames need to know its peer.
void follow_modified_qp(const Daemon& daemon, const Client& client, uint32_t handle);

}  // namespace roced::control
