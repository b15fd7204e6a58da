#include "tools/observe/table.h"

#include <fmt/format.h>

#include <algorithm>

namespace roced::tools {
namespace {

size_t characters_in(const std::string& utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

Table::Table(Row headings) {
  for (std::string& heading : headings) {
    to_right_.push_back(heading.starts_with('>'));
    if (to_right_.back()) heading.erase(0, 1);
  }
  add(std::move(headings));
}

void Table::print() const {
  std::vector<size_t> widths(to_right_.size());
  for (const Row& row : rows_) {
    for (size_t i = 0; i < widths.size(); i++) widths[i] = std::max(widths[i], characters_in(row.at(i)));
  }
  for (const Row& row : rows_) {
    std::string line;
    for (size_t i = 0; i < widths.size(); i++) {
      const std::string padding(widths[i] - characters_in(row[i]), ' ');
      line.append(to_right_[i] ? padding + row[i] : row[i] + padding).append("  ");
    }
    fmt::print("{}\n", line.erase(line.find_last_not_of(' ') + 1));
  }
}

}  // namespace roced::tools
