#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>

namespace roced::ipc {

// A failure on the control path: the errno for the caller, and a sentence for a person.
class Error : public std::runtime_error {
 public:
  Error(int code, const std::string& reason) : std::runtime_error(reason), code_(code) {}
  int code() const { return code_; }

 private:
  int code_;
};

[[noreturn]] inline void throw_errno(const std::string& what) {
  const int code = errno;
  throw Error(code, what + ": " + std::generic_category().message(code));
}

inline void require(bool condition, int code, const char* reason) {
  if (!condition) throw Error(code, reason);
}

}  // namespace roced::ipc
