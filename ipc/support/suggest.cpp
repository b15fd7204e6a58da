#include "ipc/support/suggest.h"

#include <algorithm>

namespace roced::ipc {
namespace {

// Insertions, deletions, replacements and swaps of neighbours.
size_t edits_between(const std::string& a, const std::string& b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); i++) {
    for (size_t j = 0; j <= b.size(); j++) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

}  // namespace

std::optional<std::string> nearest(std::string word, const std::vector<std::string>& choices) {
  constexpr size_t kLongestWord = 64, kShortestPart = 4;
  if (word.size() > kLongestWord || choices.empty()) return std::nullopt;
  for (char& letter : word) letter = letter == '_' ? '-' : std::tolower(static_cast<unsigned char>(letter));
  const auto best =
      std::ranges::min_element(choices, {}, [&](const auto& choice) { return edits_between(word, choice); });
  if (edits_between(word, *best) <= (word.size() + 2) / 4) return *best;
  for (const std::string& choice : choices) {
    if (word.size() >= kShortestPart && (choice.find(word) != std::string::npos || word.starts_with(choice)))
      return choice;
  }
  return std::nullopt;
}

}  // namespace roced::ipc
