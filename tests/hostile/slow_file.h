#pragma once

#include <atomic>

#include "tests/hostile/shared.h"
#include "tests/support/verbs.h"

namespace roced::test {

// A file of zeroes whose FUSE server answers when the test lets it. It is mounted nowhere, and goes with this object.
class SlowFile {
 public:
  static constexpr size_t kBytes = 1 << 20;

  // These apply to reading a page, and to closing the file.
  struct Controls {
    std::atomic<bool> hung = false;
    std::atomic<uint32_t> delay_ms = 0;
    std::atomic<uint32_t> kept_waiting = 0;  // requests so far
  };

  SlowFile();

  // False if FUSE cannot be used here. The test has then been skipped.
  explicit operator bool() const { return static_cast<bool>(mount_); }
  ipc::Fd open() const;

  const Shared<Controls> controls;

 private:
  ipc::Fd mount_;
  std::optional<Child> server_;
};

// All of an open SlowFile, privately.
void* map_slow(const ipc::Fd& file);
// A region of which every page must come from the file when it is first touched.
Buffer register_slow(const Device& device, const SlowFile& file);

}  // namespace roced::test
