// The settings that make the devices stand in for another kind.
#pragma once

#include "daemon/config/settings.h"

namespace roced::config {

constexpr const char* kLikeSetting = "like";

std::vector<Setting> device_settings();

// For the output of `ibv_devinfo -v`. No limit rises above Roced's own. Throws std::invalid_argument.
void imitate_listing(Config& config, const std::string& text, const std::string& path);

}  // namespace roced::config
