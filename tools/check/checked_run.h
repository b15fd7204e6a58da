#pragma once

#include <functional>

#include "tools/check/options.h"

namespace roced::tools::check {

// For a run whose command succeeded, but had findings.
constexpr int kStatusForFindings = 66;

// Runs `launch` in a child whose commands are checked, and prints what they find. Gives the run's status. Throws
// ipc::Error, or std::invalid_argument for a bad file.
int run_checked(Options options, const std::function<int()>& launch);

}  // namespace roced::tools::check
