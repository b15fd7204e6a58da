#include "daemon/net/log.h"

#include <spdlog/spdlog.h>

namespace roced::net {

void log_info(const std::string& line) { spdlog::info(line); }
void log_warning(const std::string& line) { spdlog::warn(line); }

}  // namespace roced::net
