#pragma once

#include "daemon/control/objects/client.h"
#include "ipc/socket.h"

namespace roced::server {

using control::Client;
using control::Daemon;

// Carries out one request from `client` and gives the reply. Whatever is wrong with it, the reply is an error.
ipc::Message answer(const Daemon& daemon, Client& client, ipc::Message request);

}  // namespace roced::server
