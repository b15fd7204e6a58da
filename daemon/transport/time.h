#pragma once

#include <chrono>

namespace roced::transport {

// Time on whatever clock drives the core.
using Time = std::chrono::nanoseconds;
constexpr Time kNever = Time::max();

}  // namespace roced::transport
