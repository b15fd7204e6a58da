#pragma once

#include <optional>

#include "daemon/wire/icrc.h"

namespace roced::wire {

// The kernel for Arm's CRC32 instructions, if this processor has them.
std::optional<IcrcKernel> arm_icrc_kernel();

}  // namespace roced::wire
