#pragma once

#include "ipc/capture.h"
#include "ipc/connection.h"

namespace roced::tools {

struct CaptureOptions {
  static constexpr uint64_t kLeastSize = 1024, kFileSize = 1ULL << 30;

  std::string device, path;  // "-" is standard output
  ipc::StartCapture request{{}, 0, ipc::kCaptureIn | ipc::kCaptureOut, ipc::kMostSnapLength, 16U << 20};
  uint64_t count = 0, duration_ns = 0;  // 0 is no limit
  std::optional<uint64_t> max_bytes;    // by default kFileSize, but no limit for a pipe
};

// Writes pcapng until a limit, a stop signal or the end of the reader, then says how many frames were captured and
// dropped. Throws ipc::Error.
void capture(ipc::Connection& daemon, const CaptureOptions& options, bool json);

}  // namespace roced::tools
