// The commands that look at a running daemon. Each prints for a person, or JSON. They throw ipc::Error.
#pragma once

#include "ipc/connection.h"

namespace roced::tools {

void show_status(ipc::Connection& daemon, bool json);
void list_keys(ipc::Connection& daemon, bool json);
void explain_key(ipc::Connection& daemon, uint32_t key, bool json);

}  // namespace roced::tools
