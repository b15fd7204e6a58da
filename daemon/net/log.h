// The daemon's log, without its heavy header.
#pragma once

#include <string>

namespace roced::net {

void log_info(const std::string& line);
void log_warning(const std::string& line);

}  // namespace roced::net
