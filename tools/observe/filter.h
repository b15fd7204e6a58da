#pragma once

#include <map>

#include "ipc/connection.h"
#include "ipc/report_messages.h"

namespace roced::tools {

// The values that a row's fields must have.
struct Filter {
  std::map<std::string, std::string> texts;
  std::map<std::string, uint32_t> numbers;
  bool failed = false;  // only QPs that have failed at some time

  // The part that the daemon can apply. Throws ipc::Error for an unknown device.
  ipc::Selection selection(const ipc::Connection& daemon) const {
    ipc::Selection selected;
    if (texts.contains("device")) selected.device = daemon.device_named(texts.at("device"));
    if (numbers.contains("pid")) selected.pid = numbers.at("pid");
    if (numbers.contains("qpn")) selected.qpn = numbers.at("qpn");
    return selected;
  }
};

}  // namespace roced::tools
