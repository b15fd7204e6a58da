#pragma once

#include <map>
#include <string>

#include "ipc/connection.h"

namespace roced::tools {

// What the rules of one or more daemons have done, added up.
struct RuleTotals {
  struct Row {
    std::string text;
    uint64_t matched = 0, fired = 0, held = 0;
  };

  // Throws ipc::Error.
  void add(ipc::Connection& daemon);

  std::map<uint32_t, Row> rules;  // by id
  uint32_t last_id = 0;
  std::map<std::string, uint64_t> left;  // the objects that programs have not destroyed, by kind
};

}  // namespace roced::tools
