#pragma once

#include <vector>

#include "daemon/wire/icrc.h"

namespace roced::wire {

// The carry-less multiplication kernels that this processor supports, fastest first. Empty on other architectures.
std::vector<IcrcKernel> x86_icrc_kernels();

}  // namespace roced::wire
