// `roce cluster exec`. A process cannot enter a sibling's PID namespace, so the host's first process starts the command
// for it, as sshd would. After the request, each message to the host is a signal, and the reply is the exit status.
#pragma once

#include "ipc/socket.h"
#include "tools/launch/process.h"

namespace roced::tools::cluster {

// As with ssh, this says that the host could not be reached, or went down.
constexpr int kHostDown = 255;

// Runs the command on a host, with this process's standard streams, folder, umask and environment. Gives its status.
int run_on_host(uint32_t host, const Words& command);

// For a child of the host's first process: takes on all that the request brings, and gives the command.
Words adopt_request(const ipc::Message& request);

}  // namespace roced::tools::cluster
