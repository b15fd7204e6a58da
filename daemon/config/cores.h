#pragma once

#include <string_view>
#include <vector>

namespace roced::config {

// As in "0,2-3". Throws std::invalid_argument, also for a core that this process may not run on.
std::vector<unsigned> parse_cores(std::string_view list);

}  // namespace roced::config
