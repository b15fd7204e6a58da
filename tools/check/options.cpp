#include "tools/check/options.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "ipc/support/printable.h"

namespace roced::tools::check {
namespace {

uint32_t bits_of(const std::vector<std::string>& names) {
  uint32_t bits = 0;
  for (const std::string& name : names) bits |= 1U << static_cast<uint32_t>(kind_named(name));
  return bits;
}

}  // namespace

ipc::check::Kind kind_named(const std::string& name) {
  using ipc::check::kKindNames;
  const auto* found = std::ranges::find(kKindNames, name);
  if (found == kKindNames.end()) {
    throw std::invalid_argument(
        fmt::format("'{}' is no kind of finding; the kinds are {}", ipc::printable(name), fmt::join(kKindNames, ", ")));
  }
  return static_cast<ipc::check::Kind>(found - kKindNames.begin());
}

void add_options(CLI::App& command, Options& options) {
  using Names = std::vector<std::string>;
  ipc::check::Settings& settings = options.settings;
  CLI::Option* check =
      command.add_flag("--check", options.enabled, "Find the program's RDMA mistakes, and fail if there are any");
  const auto add_kinds = [&](const char* flag, const std::function<void(const Names&)>& apply, const char* help) {
    command.add_option_function<Names>(flag, apply, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->type_name("KIND,...")
        ->needs(check);
  };
  add_kinds(
      "--check-only", [&](const Names& names) { settings.kinds &= bits_of(names); }, "Look only for these kinds");
  add_kinds(
      "--check-skip", [&](const Names& names) { settings.kinds &= ~bits_of(names); }, "Do not look for these kinds");
  command.add_option("--check-report", options.report, "Also write the findings as JSON")
      ->type_name("FILE")
      ->needs(check);
  command.add_option("--check-suppressions", options.suppressions, "Ignore the findings that this file lists")
      ->allow_extra_args(false)
      ->type_name("FILE")
      ->needs(check);
  CLI::Option* calm = command
                          .add_flag_callback(
                              "--check-calm", [&] { settings.provokes = false; }, "Do not delay or reorder anything")
                          ->needs(check);
  command.add_flag("--check-relaxed", settings.relaxes_all, "Let WRITEs into every region land in any order")
      ->needs(check)
      ->excludes(calm);
}

}  // namespace roced::tools::check
