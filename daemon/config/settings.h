// The one table of settings. The flags, the file's keys, --help, and through that the man page and the completion,
// all come from it.
#pragma once

#include <functional>

#include "daemon/config/config.h"

namespace roced::config {

struct Setting {
  // What the file may hold. A flag's value is always text.
  enum class Type {
    kText,
    kSwitch,
    kNumber,    // or text, as for a unit
    kMode,      // a number in octal
    kList,      // or an array, which stands for its items with commas between
    kRepeated,  // text, or an array that stands for the flag given once for each item
  };
  enum class Scope { kDaemon, kNewPort, kLastPort };

  std::string name;  // the key, and the flag without its dashes
  Type type;
  std::string value_name;
  std::string example;  // in TOML
  std::string help;
  std::function<void(Config&, const std::string&)> apply;  // throws std::invalid_argument
  Scope scope = Scope::kDaemon;
  bool fixed = false;      // a take-over cannot change it
  std::string group = {};  // its heading in --help
};

const std::vector<Setting>& settings();

// For a setting's `apply`. Both throw std::invalid_argument.
std::string one_of(const std::string& text, const std::vector<std::string>& choices);
uint64_t between(const std::string& text, uint64_t (*parse)(std::string_view), const std::string& least,
                 const std::string& most);

struct Assignment {
  const Setting* setting;
  std::string value;
  std::string place;  // as in "roced.toml:3"; empty for a flag
};
using Assignments = std::vector<Assignment>;

// The defaults, with these applied in order, but `like` first. Throws std::invalid_argument with a line for each fault.
Config configure(Assignments assignments);

}  // namespace roced::config
