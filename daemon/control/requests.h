#pragma once

#include "daemon/control/client.h"
#include "ipc/socket.h"

namespace roced::control {

// Carries out one request from `client` and gives the reply. Whatever is wrong with it, the reply is an error.
ipc::Message answer(const Daemon& daemon, Client& client, ipc::Message request);

}  // namespace roced::control
