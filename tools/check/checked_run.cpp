#include "tools/check/checked_run.h"

#include <fcntl.h>

#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "tools/check/collector.h"
#include "tools/launch/process.h"
#include "tools/launch/socket_folder.h"

namespace roced::tools::check {

int run_checked(Options options, const std::function<int()>& launch) {
  Suppressions suppressions;
  for (const std::string& path : options.suppressions) suppressions.read(ipc::expand_home(path));
  const std::string path = ipc::expand_home(options.report), failure = "cannot write " + path;
  const ipc::Fd file =
      path.empty()
          ? ipc::Fd()
          : ipc::Fd::checked(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666), failure.c_str());

  Signals signals;
  const SocketFolder folder;
  // Root's folder lets any user through, but shows its names to none.
  std::random_device random;
  options.settings.socket = folder.file(std::to_string(uint64_t{random()} << 16 ^ random()).substr(0, 13));
  Report report(suppressions, options.settings.seed);
  Collector collector(options.settings.socket, report);
  std::cerr << "roce: checking with --seed " + std::to_string(options.settings.seed) + '\n';
  const pid_t child = spawn([&] {
    setenv(ipc::check::kVariable, options.settings.text().c_str(), 1);
    return launch();
  });
  std::optional<int> status;
  while (!(status = reap_children(child))) {
    std::vector<int> fds = collector.fds();
    fds.push_back(signals.fd());
    await_input(fds);
    signals.pass_to(child);
    collector.collect();
  }
  collector.finish();
  report.print_summary();
  if (file && dprintf(file.get(), "%s\n", report.json().dump(2).c_str()) < 0) ipc::throw_errno(failure);
  return *status == 0 && report.has_findings() ? kStatusForFindings : *status;
}

}  // namespace roced::tools::check
