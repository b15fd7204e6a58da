#pragma once

#include <chrono>

namespace roced::transport {

// Time on whatever clock drives the core.
using Time = std::chrono::nanoseconds;
constexpr Time kNever = Time::max();

// Unlike std::min, this never goes through memory.
constexpr Time earlier(Time a, Time b) { return Time(a.count() < b.count() ? a.count() : b.count()); }

constexpr Time later_by(Time time, Time delay) { return time == kNever ? kNever : time + delay; }

}  // namespace roced::transport
