// Reading the daemon's reports. It has made their text printable.
#pragma once

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "tools/observe/filter.h"

namespace roced::tools {

using Json = nlohmann::ordered_json;

inline std::string text(const Json& value) {
  if (value.is_null() || (value.is_string() && value.get_ref<const std::string&>().empty())) return "-";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

inline bool matches(const Json& row, const Filter& filter) {
  const auto agrees = [&](const auto& wanted) { return row.at(wanted.first) == wanted.second; };
  return std::ranges::all_of(filter.texts, agrees) && std::ranges::all_of(filter.numbers, agrees) &&
         (!filter.failed || !row.at("failure").is_null());
}

// Asks for one page after another.
template <class Request, class Visit>
void for_each_row(ipc::Connection& daemon, const Filter& filter, Visit visit) {
  Request request{{}, filter.selection(daemon)};
  for (;;) {
    const Json page = Json::parse(daemon.call(request));
    for (const Json& row : page["rows"]) {
      if (matches(row, filter)) visit(row);
    }
    if (page["next"].is_null()) return;
    request.selection.cursor = page["next"];
  }
}

// Prints an array as its elements come, one on a line.
class JsonList {
 public:
  void add(const Json& element) { fmt::print("{}{}", std::exchange(empty_, false) ? "[\n" : ",\n", element.dump()); }
  void finish() const { fmt::print("{}\n", empty_ ? "[]" : "\n]"); }

 private:
  bool empty_ = true;
};

}  // namespace roced::tools
