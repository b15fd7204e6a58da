// Importing a device, and then objects. A context and all that were imported from it are a family. Each member is a
// context of its own, whose objects end with it, but they draw their PDs' and device memories' handles from one count.
#pragma once

#include "daemon/control/objects/client.h"
#include "ipc/import_messages.h"

namespace roced::control {

// All throw ipc::Error.
ipc::Handle serve_import(const Clients& clients, Client& client, const ipc::ImportContext& request, const Fds& sent);
ipc::Handle serve_import(const Clients& clients, DeviceContext& context, const ipc::ImportPd& request);
ipc::RegionImported serve_import(const Clients& clients, const DeviceContext& context,
                                 const ipc::ImportRegion& request);
ipc::Done serve_import(const Clients& clients, const DeviceContext& context, const ipc::ImportDeviceMemory& request,
                       Fds& fds);

}  // namespace roced::control
