// The parts of the daemon's log that `roce` looks for.
#pragma once

#include <string_view>

namespace roced::ipc {

constexpr std::string_view kQpFailedMark = "a QP failed: ";

}  // namespace roced::ipc
