// The small types of the key table.
#pragma once

#include <cstdint>

namespace roced::keys {

// An lkey or rkey, which are the same value: a 24-bit index that the device owns, and an 8-bit tag.
class Key {
 public:
  constexpr Key() = default;
  constexpr explicit Key(uint32_t value) : value_(value) {}
  constexpr Key(uint32_t index, uint8_t tag) : value_(index << 8 | tag) {}

  constexpr uint32_t value() const { return value_; }
  constexpr uint32_t index() const { return value_ >> 8; }
  constexpr uint8_t tag() const { return value_ & 0xFF; }
  constexpr bool operator==(const Key&) const = default;

 private:
  uint32_t value_ = 0;
};

// Neither is ever reused, unlike a handle or a QP number.
enum class PdId : uint64_t {};
enum class QpId : uint64_t { kNone };

// Names one mapping of one key. It differs after every registration or bind, even if the tag repeats.
enum class Generation : uint64_t {
  kAny,    // no mapping has been seen yet
  kNever,  // the key mapped nothing when it was first looked at
};

enum class Kind : uint8_t { kRegion, kFastRegion, kWindow1, kWindow2 };

constexpr bool is_window(Kind kind) { return kind == Kind::kWindow1 || kind == Kind::kWindow2; }

// Rights are ibv_access_flags, plus this one, which every region has and no window has.
constexpr uint32_t kLocalUse = 1U << 31;

// Who uses or changes a key.
struct Actor {
  PdId pd;
  QpId qp;
};

}  // namespace roced::keys
