// Access flags that <infiniband/verbs.h> lacks in the oldest release we build against, and groups of flags.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace roced::ipc {

constexpr uint32_t kAccessFlushGlobal = 0x100;
constexpr uint32_t kAccessFlushPersistent = 0x200;
constexpr uint32_t kAccessOptionalHints = 0x3FF00000;

constexpr uint32_t kAccessRemoteModify = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr uint32_t kAccessRemote = kAccessRemoteModify | IBV_ACCESS_REMOTE_READ | kAccessFlushGlobal;
constexpr uint32_t kAccessModify = kAccessRemoteModify | IBV_ACCESS_LOCAL_WRITE;

// A window over a region could let a peer write, but only if the region has local write (C10-74).
constexpr bool is_writable(uint32_t access) { return (access & kAccessModify) != 0; }

// The address by which packets and work requests name the first byte of a region or window.
constexpr uint64_t base_address(uint32_t access, uint64_t address) {
  return (access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : address;
}

}  // namespace roced::ipc
