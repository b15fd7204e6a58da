#pragma once

namespace roced::worker {

// What a worker does when it has no work.
enum class Idle { kSleep, kPoll };

}  // namespace roced::worker
