#pragma once

#include <charconv>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

namespace roced::perf {

using Arguments = std::vector<std::string>;

// The body of main for the small programs that bench/run calls. `usage` is the program's name and one word for each
// argument. Gives the exit status.
inline int run_program(const Arguments& usage, int argc, char** argv, void (*body)(const Arguments&)) {
  try {
    if (static_cast<size_t>(argc) != usage.size()) throw std::invalid_argument("wrong number of arguments");
    body({argv + 1, argv + argc});
    return 0;
  } catch (const std::invalid_argument& error) {
    std::string line;
    for (const std::string& word : usage) line.append(" ").append(word);
    std::fprintf(stderr, "%s; usage:%s\n", error.what(), line.c_str());
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", usage.front().c_str(), error.what());
    return 1;
  }
}

inline uint32_t number_up_to(uint32_t most, const std::string& text) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number == 0 || number > most) {
    throw std::invalid_argument("'" + text + "' is not a number from 1 to " + std::to_string(most));
  }
  return number;
}

}  // namespace roced::perf
