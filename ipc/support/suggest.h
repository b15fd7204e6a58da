#pragma once

#include <optional>
#include <string>
#include <vector>

namespace roced::ipc {

// The choice that `word` is most likely a slip for, if any is close.
std::optional<std::string> nearest(std::string word, const std::vector<std::string>& choices);

}  // namespace roced::ipc
