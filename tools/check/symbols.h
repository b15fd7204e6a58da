#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

struct Dwfl;

namespace roced::tools::check {

// Its texts are printable, and empty where they are not known.
struct Frame {
  auto operator<=>(const Frame&) const = default;  // NOLINT(modernize-use-nullptr): it sees the 0 of a comparison

  std::string function, file;
  int line = 0;
  std::string module;
  uint64_t offset = 0;
};

using Frames = std::vector<Frame>;

// Names the addresses of one process. It opens no file until it is asked to.
class Symbols {
 public:
  // As /proc/PID/maps has it.
  explicit Symbols(std::string maps) : maps_(std::move(maps)) {}

  // For return addresses. Inlined calls get frames of their own. It leaves out those inside Roced and outside `main`.
  Frames name(std::span<const uintptr_t> addresses);

 private:
  std::string maps_;
  std::shared_ptr<Dwfl> session_;
};

}  // namespace roced::tools::check
