#include "daemon/config/cores.h"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

#include "daemon/config/config_text.h"
#include "ipc/bounds.h"

namespace roced::config {
namespace {

unsigned core_number(std::string_view text) {
  text = trimmed(text);
  unsigned core = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), core);
  if (error != std::errc() || end != text.end() || core >= CPU_SETSIZE) {
    throw std::invalid_argument(fmt::format("'{}' is not a core number; write a list such as 0,2-3", text));
  }
  return core;
}

// An isolated core is not in the affinity that a process starts with, so ask for all and see which are granted.
cpu_set_t usable_cores() {
  cpu_set_t before, usable;
  CPU_ZERO(&usable);
  for (int core = 0; core < CPU_SETSIZE; core++) CPU_SET(core, &usable);
  if (sched_getaffinity(0, sizeof before, &before) != 0 || sched_setaffinity(0, sizeof usable, &usable) != 0)
    return usable;
  sched_getaffinity(0, sizeof usable, &usable);
  sched_setaffinity(0, sizeof before, &before);
  return usable;
}

}  // namespace

std::vector<unsigned> parse_cores(std::string_view list) {
  std::vector<unsigned> cores;
  for (size_t start = 0; start <= list.size();) {
    const std::string_view item = list.substr(start, list.find(',', start) - start);
    const size_t dash = item.find('-');
    const unsigned first = core_number(item.substr(0, dash));
    const unsigned last = dash == std::string_view::npos ? first : core_number(item.substr(dash + 1));
    if (last < first) {
      throw std::invalid_argument(fmt::format("the range {} runs backwards; write {}-{}", item, last, first));
    }
    for (unsigned core = first; core <= last; core++) {
      if (std::ranges::count(cores, core) != 0) {
        throw std::invalid_argument(fmt::format("core {} is listed twice; list it once", core));
      }
      cores.push_back(core);
    }
    start += item.size() + 1;
  }
  if (cores.size() > ipc::kMaxWorkers) {
    throw std::invalid_argument(fmt::format("at most {} cores can be used", ipc::kMaxWorkers));
  }
  const cpu_set_t usable = usable_cores();
  for (const unsigned core : cores) {
    if (CPU_ISSET(core, &usable)) continue;
    throw std::invalid_argument(
        fmt::format("core {} is not available to this process; `lscpu -e` lists the cores, which count from 0", core));
  }
  return cores;
}

}  // namespace roced::config
