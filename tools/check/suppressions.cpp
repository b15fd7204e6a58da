#include "tools/check/suppressions.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <filesystem>
#include <fstream>

#include "tools/check/options.h"

namespace roced::tools::check {

void Suppressions::read(const std::string& path) {
  std::ifstream file(path);
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    try {
      if (number++ == 0 && line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
      if (line.find('\0') != std::string::npos) throw std::invalid_argument("this is not UTF-8; save the file as that");
      if (line.find('\r') < line.size() - 1) throw std::invalid_argument("lines must end in LF or CR LF");
      line = boost::trim_copy(line.substr(0, line.find('#')));
      if (line.empty()) continue;
      const size_t colon = line.find(':');
      if (colon >= line.size() - 1) throw std::invalid_argument("a line must be KIND:PATTERN");
      const size_t slash = std::min(line.find('/'), colon);
      const auto between = [&](size_t start, size_t end) { return boost::trim_copy(line.substr(start, end - start)); };
      const Rule rule{between(0, slash), between(std::min(slash + 1, colon), colon), between(colon + 1, line.size())};
      if (rule.kind != "*" && rule.kind != kLeakKind) kind_named(rule.kind);
      rules_.push_back(rule);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format("{}:{}: {}", path, number, error.what()));
    }
  }
  if (!file.eof()) throw std::invalid_argument("cannot read " + path + ": " + std::generic_category().message(errno));
}

bool Suppressions::covers(std::string_view kind, std::string_view operation, const Frames& frames) const {
  const auto has = [](const Frame& frame, const std::string& pattern) {
    const auto matches = [&](const std::string& text) { return fnmatch(pattern.c_str(), text.c_str(), 0) == 0; };
    const auto matches_path = [&](const std::filesystem::path& path) {
      return matches(path) || matches(path.filename());
    };
    return matches(frame.function) || matches(frame.function.substr(0, frame.function.rfind('('))) ||
           matches_path(frame.file) || matches_path(frame.module);
  };
  return std::ranges::any_of(rules_, [&](const Rule& rule) {
    return (rule.kind == "*" || rule.kind == kind) &&
           (rule.operation.empty() || boost::iequals(rule.operation, operation)) &&
           std::ranges::any_of(frames, [&](const Frame& frame) { return has(frame, rule.pattern); });
  });
}

}  // namespace roced::tools::check
