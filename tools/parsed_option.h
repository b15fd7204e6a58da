#pragma once

#include <CLI/CLI.hpp>

namespace roced::tools {

// Adds a flag whose text goes through `parse`, which throws std::invalid_argument as those of units.h do.
template <class Value, class Parse>
CLI::Option* add_parsed(CLI::App& command, const std::string& name, const char* type, Value& value, Parse parse,
                        const char* help) {
  const auto take = [name, &value, parse](const std::string& text) {
    try {
      value = static_cast<Value>(parse(text));
    } catch (const std::invalid_argument& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
  return command.add_option_function<std::string>(name, take, help)->type_name(type);
}

}  // namespace roced::tools
