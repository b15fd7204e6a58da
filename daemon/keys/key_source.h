#pragma once

#include <array>
#include <cstdint>

#include "daemon/keys/key.h"

namespace roced::keys {

using Secret = std::array<uint8_t, 16>;

// Every 32-bit value once, in an order that cannot be predicted without the secret: a counter, enciphered by a
// Feistel network over SipHash.
class KeySource {
 public:
  explicit KeySource(const Secret& secret) : secret_(secret) {}
  Key next();

 private:
  Secret secret_;
  uint32_t counter_ = 0;
};

// From the kernel's generator. Throws ipc::Error.
Secret random_secret();

}  // namespace roced::keys
