#pragma once

#include <nlohmann/json.hpp>

#include "bench/perf/roles.h"

namespace roced::perf {

// One row of results, under the names that --json prints.
nlohmann::json bandwidth_row(uint32_t size, const Bandwidth& bandwidth);
nlohmann::json latency_row(uint32_t size, Latency latency);

// Prints perftest's columns row by row, or one JSON object at the end.
class Report {
 public:
  Report(const Options& options, const Endpoint& end);
  void add(const nlohmann::json& row);
  void finish() const;

 private:
  const Options& options_;
  nlohmann::json document_;
};

}  // namespace roced::perf
