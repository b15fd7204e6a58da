#pragma once

namespace roced::ipc {

// As in "0.1.0 (commit 0123456789ab)". It has a file of its own, so that a new commit recompiles nothing else.
const char* version_and_commit();

}  // namespace roced::ipc
