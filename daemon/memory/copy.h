// Copying a packet's payload.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>

namespace roced::memory {

constexpr size_t kLeastBulkCopy = 1024;
// The fastest way that this processor has to copy that many bytes or more.
extern void (*const copy_bulk)(uint8_t* to, const uint8_t* from, size_t bytes);

// As memcpy, but a few bytes are not worth a call.
inline void copy(uint8_t* to, const uint8_t* from, size_t bytes) {
  if (bytes - 4 <= 12) {
    const size_t middle = bytes / 8 * 4;  // 0, 4 or 8: with the two ends, these four words cover 4 to 16 bytes
    for (const size_t at : {size_t{0}, middle, bytes - 4 - middle, bytes - 4}) std::memcpy(to + at, from + at, 4);
  } else if (bytes < kLeastBulkCopy) {
    std::memcpy(to, from, bytes);
  } else {
    copy_bulk(to, from, bytes);
  }
}

}  // namespace roced::memory
