// A capture: one ring of frames for each worker, in a sealed memfd. A worker never waits for the reader and never
// signals it. What does not fit is counted and left out.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "ipc/messages.h"

namespace roced::ipc {

constexpr uint32_t kMaxCaptures = 4;  // at a time
constexpr uint32_t kLeastCaptureBuffer = 256U << 10, kMostCaptureBuffer = 64U << 20, kMostSnapLength = 65535;

enum CaptureDirection : uint16_t { kCaptureIn = 1, kCaptureOut = 2 };

// Followed by `kept` bytes of the frame.
struct CapturedFrame {
  int64_t time_ns;  // by the monotonic clock
  uint32_t length;
  uint16_t kept, direction;
};

struct CaptureHeader {
  alignas(kIsolated) std::atomic<uint64_t> produced;  // running counts of bytes
  alignas(kIsolated) std::atomic<uint64_t> consumed;
  alignas(kIsolated) std::atomic<uint64_t> dropped;  // frames
};

// Records follow one another with no padding, and wrap around the end.
struct CaptureRing {
  CaptureHeader* header;
  uint8_t* data;
  uint32_t size;

  void write(uint64_t position, const void* from, size_t bytes) const {
    const size_t start = position % size, first = std::min(bytes, size - start);
    std::memcpy(data + start, from, first);
    std::memcpy(data, static_cast<const uint8_t*>(from) + first, bytes - first);
  }
  void read(uint64_t position, void* to, size_t bytes) const {
    const size_t start = position % size, first = std::min(bytes, size - start);
    std::memcpy(to, data + start, first);
    std::memcpy(static_cast<uint8_t*>(to) + first, data, bytes - first);
  }
};

struct CaptureShape {
  uint32_t rings, ring_bytes;

  size_t bytes() const { return rings * stride(); }
  CaptureRing ring(uint8_t* base, uint32_t worker) const {
    auto* header = reinterpret_cast<CaptureHeader*>(base + worker * stride());
    return {header, reinterpret_cast<uint8_t*>(header + 1), ring_bytes};
  }

 private:
  size_t stride() const { return round_up(sizeof(CaptureHeader) + ring_bytes, kIsolated); }
};

// Receives the memfd. The capture lasts until StopCapture, or the end of the connection.
struct StartCapture : Request<Type::kStartCapture, CaptureShape> {
  uint32_t device;
  uint32_t directions;  // CaptureDirection bits
  uint32_t snap_length;
  uint32_t buffer_bytes;  // for all the rings together
};

// Once it is answered the rings no longer change.
struct StopCapture : Request<Type::kStopCapture, Done> {};

}  // namespace roced::ipc
