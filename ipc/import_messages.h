// The control messages for device memory, and for importing a device and its objects. A context's ring file is its
// cmd_fd, and to hold that descriptor is to be allowed to import from it.
#pragma once

#include "ipc/messages.h"

namespace roced::ipc {

constexpr uint64_t kMaxDeviceMemory = 4 << 20;  // in one allocation

// Both receive the memory's file.
struct AllocDeviceMemory : Request<Type::kAllocDeviceMemory, Handle> {
  uint64_t length;
};
struct ImportDeviceMemory : Request<Type::kImportDeviceMemory, Done> {
  uint32_t handle;
};
using FreeDeviceMemory = Destroy<Type::kFreeDeviceMemory>;

// Sends a cmd_fd, and answers with the number of its device. If this connection has that device open and has made
// nothing on it, its context joins the family of the cmd_fd's.
struct ImportContext : Request<Type::kImportContext, Handle> {};

// The handles are of any context in the family.
struct ImportPd : Request<Type::kImportPd, Handle> {  // answers with a handle of this context's own
  uint32_t handle;
};

struct RegionImported {
  uint32_t key;
  uint64_t length;
};

struct ImportRegion : Request<Type::kImportRegion, RegionImported> {
  uint32_t pd, handle;
};

}  // namespace roced::ipc
