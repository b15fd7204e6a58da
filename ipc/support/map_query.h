#pragma once

#include <sys/ioctl.h>

#include <cstdint>

namespace roced::ipc {

// The kernel's procmap_query, which our headers predate.
struct MapQuery {
  static constexpr uint64_t kProtectionBits = 7, kShared = 8, kCoveringOrNext = 0x10;

  uint64_t size, query_flags, address;
  uint64_t start, end, flags, page_bytes, offset, inode;
  uint32_t major, minor, name_size, build_id_size;
  uint64_t name, build_id;

  // Asks an open /proc/PID/maps. False, with errno set, on failure: ENOENT if there is no such mapping.
  bool run(int maps_fd) {
    size = sizeof *this;
    return ioctl(maps_fd, _IOWR('f', 17, MapQuery), this) == 0;
  }
};

}  // namespace roced::ipc
