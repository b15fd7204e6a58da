// The answers to operator requests, as JSON. docs/observing.md describes the fields. Each answer is one message, and
// takes each worker one short command at most.
#pragma once

#include "daemon/observe/view.h"

namespace roced::observe {

// These hold only totals, which anyone who can connect may see.
std::string report_status(const control::Daemon& daemon);
std::string report_stats(const control::Daemon& daemon);

std::string report(const View& view, const ipc::ListClients& request);
std::string report(const View& view, const ipc::ListQps& request);
std::string report(const View& view, const ipc::ListCqs& request);
std::string report(const View& view, const ipc::ListCmIds& request);
ipc::QpSamples report(const View& view, const ipc::SampleQps& request);

// One page of live keys, in index order.
std::string report(const View& view, const ipc::ListKeys& request);
// A key that the view does not show is reported as one that was never made.
std::string report(const View& view, const ipc::ExplainKey& request);

}  // namespace roced::observe
