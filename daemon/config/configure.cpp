#include <algorithm>

#include "daemon/config/config_text.h"
#include "daemon/config/like.h"
#include "ipc/socket.h"

namespace roced::config {
namespace {

// The checks speak of flags. For a file, this has them speak of keys.
std::string complaint_about(const Assignment& assignment, std::string reason) {
  if (assignment.place.empty()) return reason;
  for (const Setting& setting : settings()) {
    for (size_t at = 0; (at = reason.find("--" + setting.name)) != std::string::npos;) reason.erase(at, 2);
  }
  return assignment.place + ": " + reason;
}

// A port is checked as a whole once the next begins, so that the fault has that port's place.
void check_ports(const Config& config, const Assignment* last_port) {
  if (last_port == nullptr) return;
  try {
    net::validate(config.network);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(complaint_about(*last_port, error.what()));
  }
}

void note_fixed(Config& config, const Assignment& assignment) {
  const Setting& setting = *assignment.setting;
  const bool of_port = setting.scope != Setting::Scope::kDaemon;
  std::string& values =
      config.fixed_settings[setting.name + (of_port ? " of port " + std::to_string(config.network.ports.size()) : "")];
  values += (values.empty() ? "" : " ") + assignment.value;
}

void check_rates(const Config& config, const Assignments& assignments) {
  if (config.congestion.least_rate <= config.congestion.line_rate) return;
  const auto last = std::find_if(assignments.rbegin(), assignments.rend(), [](const Assignment& assignment) {
    return assignment.setting->name == "dcqcn-least-rate" || assignment.setting->name == "dcqcn-line-rate";
  });
  throw std::invalid_argument(
      complaint_about(*last, "--dcqcn-least-rate is above --dcqcn-line-rate; lower the one or raise the other"));
}

}  // namespace

Config configure(Assignments assignments) {
  std::stable_partition(assignments.begin(), assignments.end(),
                        [](const Assignment& one) { return one.setting->name == kLikeSetting; });
  Config config;
  config.socket = ipc::expand_home(ipc::default_socket_path());
  std::vector<std::string> faults;
  const Assignment* port = nullptr;
  for (const Assignment& assignment : assignments) {
    const Setting& setting = *assignment.setting;
    if (setting.scope == Setting::Scope::kNewPort) {
      if (faults.empty()) check_ports(config, port);
      port = &assignment;
    }
    try {
      setting.apply(config, assignment.value);
      if (setting.fixed) note_fixed(config, assignment);
    } catch (const std::exception& error) {
      const std::string reason = error.what();
      faults.push_back(
          complaint_about(assignment, (reason.starts_with("--") ? "" : "--" + setting.name + ": ") + reason));
      if (port == &assignment) break;  // what follows would describe the wrong port
    }
  }
  refuse_if_any(faults);
  check_ports(config, port);
  check_rates(config, assignments);
  return config;
}

}  // namespace roced::config
