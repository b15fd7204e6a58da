// The JSON that ipc/rules.h describes.
#pragma once

#include "daemon/control/objects/client.h"

namespace roced::observe {

std::string report_rules(const control::Daemon& daemon);
std::string report_calls(const control::Daemon& daemon, const ipc::CountCalls& request);

// Due when a client is about to lose its context. With `finished` it has gone, and loses its connections too.
void note_left_behind(const control::Daemon& daemon, const control::Client& client, bool finished);

}  // namespace roced::observe
