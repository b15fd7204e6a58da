#include "daemon/keys/key_source.h"

#include <sodium/crypto_shorthash.h>
#include <sys/random.h>

#include <cstring>

#include "ipc/support/error.h"

namespace roced::keys {

Key KeySource::next() {
  static_assert(sizeof(Secret) == crypto_shorthash_KEYBYTES);
  constexpr uint16_t kRounds = 10;
  uint16_t left = counter_ >> 16, right = counter_ & 0xFFFF;
  counter_++;
  for (uint16_t round = 0; round < kRounds; round++) {
    const std::array<uint16_t, 2> input{round, right};
    std::array<uint8_t, crypto_shorthash_BYTES> hash{};
    crypto_shorthash(hash.data(), reinterpret_cast<const uint8_t*>(input.data()), sizeof input, secret_.data());
    const uint16_t mixed = left ^ (hash[0] << 8 | hash[1]);
    left = right;
    right = mixed;
  }
  return Key(uint32_t{left} << 16 | right);
}

Secret random_secret() {
  Secret secret{};
  if (getrandom(secret.data(), secret.size(), 0) != static_cast<ssize_t>(secret.size())) ipc::throw_errno("getrandom");
  return secret;
}

}  // namespace roced::keys
