// Limits that the daemon enforces and the library reports. docs/limits.md lists them for users.
#pragma once

#include <cstdint>

namespace roced::ipc {

constexpr uint32_t kMaxWorkers = 16;
constexpr uint32_t kMaxDevices = 8;
constexpr uint32_t kMaxGids = 32;                            // of one device
constexpr uint32_t kMaxGroups = 256, kMaxGroupMembers = 64;  // multicast, of one device

// For one open device context.
constexpr uint32_t kMaxQps = 65536;
constexpr uint32_t kMaxCqs = 65536;
constexpr uint32_t kMaxSrqs = 65536;
constexpr uint32_t kMaxAddresses = 65536;
constexpr uint32_t kMaxPds = 65536;
constexpr uint32_t kMaxChannels = 65536;
constexpr uint32_t kMaxKeys = 1U << 20;
constexpr uint32_t kMaxExtents = 8192;  // separately mapped stretches of memory; further ones are copied

constexpr uint32_t kMaxQueueDepth = 16384;
constexpr uint32_t kMaxCqDepth = 1U << 22;
constexpr uint32_t kMaxSrqDepth = 1U << 18;
constexpr uint32_t kMaxSges = 32;
constexpr uint32_t kMaxInline = 1024;
constexpr uint32_t kMaxReadsAndAtomics = 128;
constexpr uint32_t kMaxFastSegments = 512;
constexpr uint64_t kMaxMessage = 1ULL << 31;

constexpr uint32_t kLeastRateLimit = 1000;  // kb/s

}  // namespace roced::ipc
