#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "ipc/support/fd.h"
#include "ipc/support/mapping.h"

namespace roced::state {

// Raise it with any change to what is carried, or to the meaning of a field of a structure that is carried whole.
constexpr uint32_t kVersion = 1;

// State on its way from one daemon to the next: bytes in a memfd, and descriptors.
//
// To carry a value is to save it or to load it, as the image has been made for, so one function can serve both daemons.
// Plain structures go as they lie in memory. Failures throw ipc::Error.
class Image {
 public:
  // To save in. `room` bytes are faulted in now, and more as they are needed.
  explicit Image(size_t room = 4096)
      : file_(ipc::Fd::checked(memfd_create("roced-state", MFD_CLOEXEC), "memfd_create")) {
    resize(room);
    std::memset(memory_.data(), 0, room);
  }
  // To load from.
  Image(ipc::Fd file, size_t bytes, std::vector<ipc::Fd> fds)
      : file_(std::move(file)),
        memory_(ipc::Mapping::shared(file_.get(), std::max<size_t>(bytes, 1))),
        end_(bytes),
        loading_(true),
        loaded_fds_(std::move(fds)) {}

  bool is_loading() const { return loading_; }
  // What has been saved. The descriptors are still their owners'.
  const ipc::Fd& file() const { return file_; }
  size_t size() const { return position_; }
  std::span<const int> fds() const { return saved_fds_; }

  // Takes plain values, descriptors, standard containers of what it takes, and anything with a `carry` of its own.
  template <class... Values>
  void carry(Values&... values) {
    (carry_one(values), ...);
  }
  void carry_bytes(void* data, size_t bytes) {
    uint8_t* place = advance(bytes);
    loading_ ? std::memcpy(data, place, bytes) : std::memcpy(place, data, bytes);
  }
  // For memory that is not resident until it is written, and is zero when it is loaded into.
  template <class Value>
  void carry_unless_zero(Value& value) {
    static constexpr std::array<uint8_t, sizeof value> kZeroes{};
    if (pass(!loading_ && std::memcmp(kZeroes.data(), static_cast<void*>(&value), sizeof value) != 0)) carry(value);
  }
  // Gives the value that the saving side had.
  template <class Value>
  Value pass(Value value) {
    carry_one(value);
    return value;
  }

  // For code that only saves, or only loads.
  template <class... Values>
  void put(const Values&... values) {
    (carry_one(const_cast<Values&>(values)), ...);
  }
  template <class Value>
  Value get() {
    return pass(Value{});
  }
  // The next bytes, where they lie.
  uint8_t* advance(size_t bytes) {
    if (bytes > end_ - position_) [[unlikely]] {
      ipc::require(!loading_, EPROTO, "the other daemon's state is shorter than its version says");
      resize(2 * (position_ + bytes));
    }
    return memory_.data() + std::exchange(position_, position_ + bytes);
  }
  void require_all_loaded() const {
    ipc::require(position_ == end_ && next_fd_ == loaded_fds_.size(), EPROTO,
                 "the other daemon's state is longer than its version says");
  }

 private:
  void resize(size_t bytes) {
    if (ftruncate(file_.get(), static_cast<off_t>(bytes)) != 0) ipc::throw_errno("sizing the daemon's state");
    memory_ = ipc::Mapping::shared(file_.get(), end_ = bytes);
  }

  void carry_one(ipc::Fd& fd) {
    if (!pass(static_cast<bool>(fd))) return;
    if (!loading_) return saved_fds_.push_back(fd.get());
    fd = std::move(loaded_fds_.at(next_fd_++));
  }
  template <class Value>
  void carry_one(Value& value) {
    if constexpr (requires { value.carry(*this); }) {
      value.carry(*this);
    } else if constexpr (requires { std::tuple_size<Value>::value; } && !std::ranges::range<Value>) {
      std::apply([this](auto&... parts) { this->put(parts...); }, value);
    } else if constexpr (std::is_trivially_copyable_v<Value>) {
      carry_bytes(&value, sizeof value);
    } else if (loading_) {
      value.clear();
      for (auto left = get<size_t>(); left != 0; left--) load_into(value);
    } else {
      put(value.size());
      for (const auto& item : value) put(item);
    }
  }
  template <class Container>
  void load_into(Container& container) {
    if constexpr (requires { typename Container::mapped_type; }) {
      const auto key = get<typename Container::key_type>();
      container.emplace_hint(container.end(), key, get<typename Container::mapped_type>());
    } else {
      container.insert(container.end(), get<typename Container::value_type>());
    }
  }

  ipc::Fd file_;
  ipc::Mapping memory_;
  size_t position_ = 0, end_ = 0, next_fd_ = 0;
  bool loading_ = false;
  std::vector<int> saved_fds_;
  std::vector<ipc::Fd> loaded_fds_;
};

}  // namespace roced::state
