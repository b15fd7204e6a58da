#pragma once

#include "daemon/control/objects/client.h"

namespace roced::observe {

// The daemon's counters in Prometheus's text format. Only `with_clients` do they say who holds what.
std::string render_metrics(const control::Daemon& daemon, bool with_clients);

}  // namespace roced::observe
