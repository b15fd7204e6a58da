#pragma once

#include <nlohmann/json.hpp>

namespace roced::observe {

using Json = nlohmann::ordered_json;

// An interface's name need not be UTF-8, and must not make this throw.
inline std::string serialise(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

template <class Value>
Json value_if(bool known, const Value& value) {
  return known ? Json(value) : Json();
}

}  // namespace roced::observe
