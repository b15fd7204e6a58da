#include "tools/doctor/doctor.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "ipc/support/printable.h"
#include "tools/doctor/checks.h"

namespace roced::tools {
namespace {

Findings examine(const std::string& socket) {
  Findings findings;
  const std::optional<DaemonFacts> daemon = check_daemon(socket, findings);
  check_socket(socket, findings);
  check_libraries(findings);
  check_cores(daemon, findings);
  check_hugepages(findings);
  check_iommu(findings);
  check_memlock(findings);
  if (daemon) check_mtu(*daemon, findings);
  if (daemon) check_ports(*daemon, findings);
  check_userfaultfd(findings);
  check_kernel(findings);
  return findings;
}

void print_findings(const Findings& findings, bool as_json) {
  constexpr std::array<const char*, 4> kLevels{"ok", "note", "warning", "failure"};
  auto list = nlohmann::ordered_json::array();
  for (const Finding& finding : findings) {
    const char* level = kLevels.at(static_cast<size_t>(finding.level));
    const std::string text = ipc::printable(finding.text), fix = ipc::printable(finding.fix);
    list.push_back({{"check", finding.check}, {"level", level}, {"text", text}, {"fix", nullptr}});
    if (!fix.empty()) list.back()["fix"] = fix;
    if (as_json) continue;
    fmt::print("{:<8} {:<12} {}\n", level, finding.check, text);
    if (!fix.empty()) fmt::print("{:<21} fix: {}\n", "", fix);
  }
  if (as_json) fmt::print("{}\n", list.dump(2));
  std::fflush(stdout);
}

}  // namespace

void add_doctor_command(CLI::App& app, const std::string& socket) {
  CLI::App* doctor =
      app.add_subcommand("doctor", "Check the daemon and this machine, and name the fix for each finding");
  const CLI::Option* json = doctor->add_flag("--json")->description("Print JSON");
  doctor->callback([json, &socket] {
    const Findings findings = examine(socket);
    print_findings(findings, json->count() != 0);
    const auto failures = std::ranges::count(findings, Finding::Level::kFailure, &Finding::level);
    if (failures != 0) throw std::runtime_error(fmt::format("{} check{} failed", failures, failures == 1 ? "" : "s"));
  });
}

}  // namespace roced::tools
