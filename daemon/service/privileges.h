#pragma once

#include "daemon/net/options.h"
#include "daemon/server/accounts.h"

namespace roced::service {

// Both act on every thread, and throw ipc::Error.

// Keeps the capabilities for now.
void become(const server::Account& user);
// For when the ports are open: keeps only the capabilities that they need later, and can never gain more.
void drop_privileges(const net::Options& network);

}  // namespace roced::service
