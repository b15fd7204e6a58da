#pragma once

#include <string>
#include <vector>

namespace roced::tools {

// Columns as wide as their contents.
class Table {
 public:
  using Row = std::vector<std::string>;

  // A heading that starts with '>' puts its column to the right.
  explicit Table(Row headings);

  void add(Row row) { rows_.push_back(std::move(row)); }
  void print() const;

 private:
  std::vector<bool> to_right_;
  std::vector<Row> rows_;
};

}  // namespace roced::tools
