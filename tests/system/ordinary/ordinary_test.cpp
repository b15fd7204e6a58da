// Runs the cases of this folder as each kind of user, on each kind of daemon.
#include <unistd.h>

#include <csignal>

#include "tests/support/daemon.h"

namespace roced::test {
namespace {

const std::string kAsNobody = "setpriv --reuid=65534 --regid=65534 --clear-groups --pdeathsig KILL ";

// A copy of the programs that any user may run, wherever the build is.
const TemporaryDirectory& staged_build() {
  static const TemporaryDirectory directory;
  static const Output copied = shell("cd " ROCED_BUILD_DIR
                                     " && cp -P --parents tools/roce daemon/roced lib/*.so lib/*.so.1 lib/*/*.so "
                                     "lib/*/*.so.1 tests/system/ordinary/ordinary-programs " +
                                     directory / " && chmod -R a+rX " + directory / "");
  REQUIRE(copied.status == 0);
  return directory;
}

void check_cases(const std::string& filter) {
  const std::string user = GENERATE("root", "an ordinary user"), where = GENERATE("a private daemon", "the service");
  const bool is_root = geteuid() == 0, as_root = user == "root", on_service = where == "the service";
  if (!is_root && (as_root || on_service)) return skip("acting as another user needs root");
  const std::string launcher = is_root && !as_root ? kAsNobody : "";
  const std::string roce = staged_build() / "tools/roce";
  const std::string cases = staged_build() / "tests/system/ordinary/ordinary-programs roced0 0 " + filter;
  // Root's cases change user, and so need a socket that is open to all.
  std::optional<Daemon> daemon;
  if (on_service || as_root) daemon.emplace(on_service ? "--user 4001" : "");
  const Output output = shell(launcher + roce + (daemon ? " run -- " : " run --private -- ") + cases);
  std::printf("%s for %s on %s\n", output.text.substr(0, output.text.find('\n')).c_str(), user.c_str(), where.c_str());
  INFO(output.text);
  CHECK(output.status == 0);
  if (output.text.find("SKIPPED") != std::string::npos) skip(output.text);
  if (daemon) CHECK(daemon->stop(SIGTERM) == 0);
}

TEST_CASE("a program cannot tell that its memory is registered") { check_cases("-model"); }

TEST_CASE("random changes to an address space leave every byte as a NIC would") { check_cases("model"); }

}  // namespace
}  // namespace roced::test
