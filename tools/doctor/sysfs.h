// Reading the kernel's files. What is missing reads as empty.
#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace roced::tools {

inline std::string first_line_of(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

inline std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder) {
  std::error_code none;
  std::vector<std::filesystem::path> entries(std::filesystem::directory_iterator(folder, none), {});
  std::ranges::sort(entries);
  return entries;
}

// From a list such as 0,2-3.
inline std::vector<unsigned> cores_in(const std::string& text) {
  std::istringstream list(text);
  std::vector<unsigned> cores;
  for (unsigned first = 0; list >> first; list.ignore()) {
    unsigned last = first;
    if (list.peek() == '-') list.ignore() >> last;
    for (unsigned core = first; core <= last; core++) cores.push_back(core);
  }
  return cores;
}

}  // namespace roced::tools
